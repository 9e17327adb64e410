"""The passes that compile a C nest, from the importer's function to the LLVM dialect.

A nest that the model cannot read keeps its original loops, so the program is right without any optional pass.
"""

from lowtide.codegen.pipeline import LOOPS_TO_LLVM
from lowtide.dialects.core import ModuleOp
from lowtide.frontends.c.importer.byte_views import view_byte_offsets
from lowtide.frontends.c.importer.chosen_loads import split_chosen_loads
from lowtide.frontends.c.importer.pointer_offsets import pointers_to_offsets
from lowtide.passes.pointer_folds import canonicalize_pointers
from lowtide.rewrite.passes import Context, Pass


def _optimise_nests(module: ModuleOp, context: Context) -> None:
    """Imports the optimiser late, so that this table can be listed without the extra `c`, which brings isl."""
    from lowtide.frontends.c.optimise import optimise_nests

    optimise_nests(module, context)


POINTERS_TO_SUBSCRIPTS = (
    Pass("pointers-to-offsets", pointers_to_offsets, optional=True),
    Pass("split-chosen-loads", split_chosen_loads, optional=True),
    Pass("fold-pointers", canonicalize_pointers, optional=True),
    Pass("view-byte-offsets", view_byte_offsets, optional=True),
)
"""These raise each access to a subscript of a memref whose base the nest does not change. The model reads no other."""
OPTIMISE_NESTS = (Pass("optimise-nests", _optimise_nests),)
"""This models and schedules each nest, and adds functions for its new loops and for its gate."""
NESTS_TO_LLVM = (*LOOPS_TO_LLVM,)
"""These lower the new loops, and the gates that decide at run time whether to call them."""
