"""These passes compile functions on memrefs. The result is still right with all the optional ones left out."""

from lowtide.codegen.pipeline import EXPAND_FLOATS, STORE_AS_INTEGERS, WIDEN_ARITHMETIC
from lowtide.frontends.memref.assertions import return_statuses
from lowtide.frontends.memref.bufferize import bufferize
from lowtide.frontends.memref.entry_points import add_entry_points
from lowtide.frontends.memref.llvm_to_arith import llvm_to_arith
from lowtide.frontends.memref.to_llvm import memory_to_llvm
from lowtide.frontends.memref.unranked import rank_memrefs
from lowtide.passes.linalg_to_loops import linalg_to_loops
from lowtide.passes.pipeline import EXPAND_ARITH, LOWER_AFFINE, SIMPLIFY_SCF
from lowtide.passes.pointer_folds import canonicalize_pointers
from lowtide.rewrite.passes import Pass

PROGRAM = (
    Pass("return-statuses", return_statuses),
    Pass("rank-memrefs", rank_memrefs),
    Pass("bufferize-by-copying", bufferize, removes=("tensor", "bufferization")),
    Pass("canonicalize", canonicalize_pointers, optional=True),
    SIMPLIFY_SCF,
    Pass("linalg-to-loops", linalg_to_loops, removes=("linalg",)),
    LOWER_AFFINE,
    EXPAND_ARITH,
    Pass("llvm-to-arith", llvm_to_arith),
    WIDEN_ARITHMETIC,
    STORE_AS_INTEGERS,
    Pass("add-entry-points", add_entry_points),
    Pass("memory-to-llvm", memory_to_llvm, removes=("memref", "ptr", "polygeist")),
    Pass("llvm-to-arith", llvm_to_arith),
    *EXPAND_FLOATS,
)
"""This pipeline compiles functions on memrefs, pointers or LLVM's types as they are written."""
