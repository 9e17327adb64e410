"""The passes that compile the loops of a C nest, once `optimise` has modelled, scheduled and emitted them."""

from lowtide.codegen.pipeline import LOOPS_TO_LLVM

NESTS_TO_LLVM = (*LOOPS_TO_LLVM,)
"""For the new loops, and for the gates that decide at run time whether to call them."""
