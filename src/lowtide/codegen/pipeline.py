"""The stretches of passes that the front ends share, from loops on buffers to the LLVM dialect."""

from lowtide.codegen.floats import narrow_floats
from lowtide.codegen.floats.contract import allow_contraction
from lowtide.codegen.floats.narrow_floats.conversions import expand_conversions
from lowtide.codegen.floats.vector_math import expand_math
from lowtide.codegen.matmul.buffers import lower_matmul
from lowtide.codegen.memory.arena import plan_arena
from lowtide.codegen.memory.copies import lower_copies
from lowtide.codegen.memory.memref_to_ptr import memref_to_ptr
from lowtide.codegen.to_llvm.parallel_to_llvm import parallel_to_llvm
from lowtide.codegen.to_llvm.ptr_to_llvm import ptr_to_llvm
from lowtide.codegen.vectorize import lower_simd, vectorize
from lowtide.passes.canonicalize import dce
from lowtide.passes.pipeline import CANONICALIZE, EXPAND_ARITH
from lowtide.rewrite.passes import Pass

WIDEN_ARITHMETIC = Pass("narrow-float-arith-to-f32", narrow_floats.widen_arithmetic)
STORE_AS_INTEGERS = Pass("narrow-float-buffers-to-integers", narrow_floats.store_as_integers)
EXPAND_FLOATS = (
    Pass("expand-narrow-float-conversions", expand_conversions),
    Pass("expand-math", expand_math),
    Pass("dce", dce),
)

LOOPS_TO_POINTERS = (
    Pass("plan-arena", plan_arena, removes=("memref.alloc",)),
    WIDEN_ARITHMETIC,
    STORE_AS_INTEGERS,
    Pass("allow-contraction", allow_contraction, optional=True),
    Pass("lower-matmul", lower_matmul, removes=("linalg_ext",)),
    Pass("lower-copies", lower_copies, removes=("memref.copy",)),
    Pass("memref-to-ptr", memref_to_ptr, removes=("memref",)),
    CANONICALIZE,
)
VECTORIZE = (Pass("vectorize", vectorize, optional=True), Pass("lower-simd", lower_simd, removes=("simd",)))
POINTERS_TO_LLVM = (*EXPAND_FLOATS, Pass("convert-ptr-to-llvm", ptr_to_llvm, removes=("ptr",)))

LOOPS_TO_LLVM = (
    EXPAND_ARITH,
    *LOOPS_TO_POINTERS,
    *VECTORIZE,
    Pass("parallel-to-llvm", parallel_to_llvm, removes=("rt.parallel", "rt.assert", "rt.allocate", "rt.release")),
    *POINTERS_TO_LLVM,
)
"""The passes for the loops of a whole program, which run on a team of threads."""
