"""Every pipeline, as a table. A program is still right with all its optional passes left out."""

from functools import partial

from lowtide.conversions.affine_to_scf import lower_affine
from lowtide.conversions.atomics_to_llvm import atomics_to_llvm, vector_atomics_to_llvm
from lowtide.conversions.block_pointers import expand_block_pointers
from lowtide.conversions.cf_to_scf import cf_to_scf
from lowtide.conversions.entry_points import add_entry_points
from lowtide.conversions.flow_to_memory import flow_to_memory
from lowtide.conversions.llvm_to_arith import llvm_to_arith
from lowtide.conversions.memref_to_ptr import memref_to_ptr
from lowtide.conversions.parallel_to_llvm import parallel_to_llvm
from lowtide.conversions.polls import insert_polls
from lowtide.conversions.ptr_to_llvm import ptr_to_llvm
from lowtide.conversions.rt_to_llvm import describe_kernel, rt_to_llvm
from lowtide.conversions.simplify_scf import simplify_scf
from lowtide.conversions.structured_to_memref import structured_to_memref
from lowtide.conversions.tensor_to_flow import convert_linalg_tensor_ops
from lowtide.conversions.to_llvm import memory_to_llvm
from lowtide.conversions.triton_to_linalg import triton_to_linalg
from lowtide.conversions.triton_to_structured import triton_to_structured
from lowtide.rewrite.passes import Pass
from lowtide.transforms import narrow_floats
from lowtide.transforms.arena import plan_arena
from lowtide.transforms.assume import assume
from lowtide.transforms.bounds_checks import insert_bounds_checks
from lowtide.transforms.bufferize import bufferize
from lowtide.transforms.canonicalize import canonicalize, cse, dce
from lowtide.transforms.carry_steps import carry_steps
from lowtide.transforms.check_shapes import check_shapes, tie_shapes
from lowtide.transforms.check_types import check_blocks, check_types
from lowtide.transforms.coarse_checks import coarse_checks
from lowtide.transforms.contract import allow_contraction
from lowtide.transforms.copies import lower_copies
from lowtide.transforms.defer_matmul import defer_matmul
from lowtide.transforms.dispatches import form_dispatches
from lowtide.transforms.expand_arith import expand_arith
from lowtide.transforms.generalize import generalize
from lowtide.transforms.generalize.structured import linalg_to_loops
from lowtide.transforms.hoist_constants import constants_to_arguments, hoist_constants
from lowtide.transforms.inline import inline
from lowtide.transforms.microkernel import lower_matmul
from lowtide.transforms.narrow_floats.conversions import expand_conversions
from lowtide.transforms.outline_dispatches import outline_dispatches
from lowtide.transforms.pack_matmul import pack_matmul
from lowtide.transforms.pointer_folds import canonicalize_pointers
from lowtide.transforms.prefetch import insert_prefetches
from lowtide.transforms.vector_math import expand_math
from lowtide.transforms.vectorize import lower_simd, vectorize

CANONICALIZE = Pass("canonicalize", canonicalize, optional=True)
LIFT_BRANCHES = Pass("lift-cf-to-scf", cf_to_scf, removes=("cf.br", "cf.cond_br"))
INLINE = Pass("inline", inline, removes=("tt.call", "func.call"))
SIMPLIFY_SCF = Pass("simplify-scf", simplify_scf, removes=("scf.forall", "scf.parallel", "scf.index_switch"))
LOWER_AFFINE = Pass("lower-affine", lower_affine, removes=("affine",))
EXPAND_ARITH = Pass("expand-arith", expand_arith)
WIDEN_ARITHMETIC = Pass("narrow-float-arith-to-f32", narrow_floats.widen_arithmetic)
STORE_AS_INTEGERS = Pass("narrow-float-buffers-to-integers", narrow_floats.store_as_integers)
EXPAND_FLOATS = (
    Pass("expand-narrow-float-conversions", expand_conversions),
    Pass("expand-math", expand_math),
    Pass("dce", dce),
)

TRITON_TO_TENSORS = (
    LIFT_BRANCHES,
    INLINE,
    Pass("expand-block-pointers", expand_block_pointers, removes=("tt.make_tensor_ptr", "tt.advance")),
    CANONICALIZE,
    Pass("carry-steps", carry_steps, optional=True),
    CANONICALIZE,
    Pass("assume", assume, optional=True),
    Pass("insert-bounds-checks", insert_bounds_checks),
    Pass("triton-to-structured", triton_to_structured, optional=True),
    Pass("coarse-checks", coarse_checks, optional=True),
    CANONICALIZE,
    Pass("structured-to-memref", structured_to_memref, removes=("tts",)),
    Pass("triton-to-linalg", triton_to_linalg, removes=("tt",)),
)

TENSORS_TO_LOOPS = (
    Pass("pack-matmul", pack_matmul),
    CANONICALIZE,
    Pass("bufferize", bufferize, removes=("tensor", "bufferization", "linalg", "ptr.gather", "ptr.scatter")),
    Pass("describe-kernel", describe_kernel),
    Pass("defer-matmul", defer_matmul, optional=True),
    Pass("atomics-to-llvm", atomics_to_llvm, removes=("rt.atomic_cas",)),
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

TRITON = (
    Pass("check-blocks", check_blocks),
    *TRITON_TO_TENSORS,
    *TENSORS_TO_LOOPS,
    *LOOPS_TO_POINTERS,
    Pass("insert-prefetches", insert_prefetches, optional=True),
    *VECTORIZE,
    Pass("vector-atomics-to-llvm", vector_atomics_to_llvm, removes=("rt.atomic_rmw",)),
    Pass("rt-to-llvm", rt_to_llvm, removes=("rt.check_access", "rt.assert", "rt.program_id")),
    Pass("insert-polls", insert_polls),
    *POINTERS_TO_LLVM,
)

LOOPS_TO_LLVM = (
    EXPAND_ARITH,
    *LOOPS_TO_POINTERS,
    *VECTORIZE,
    Pass("parallel-to-llvm", parallel_to_llvm, removes=("rt.parallel", "rt.assert", "rt.allocate", "rt.release")),
    *POINTERS_TO_LLVM,
)
"""For the loops of a whole program, which run on a team of threads."""

_TO_FLOW = "iree-flow-convert-linalg-tensor-ops"
TENSORS_TO_FLOW = (
    LIFT_BRANCHES,
    INLINE,
    Pass("check-types", check_types),
    SIMPLIFY_SCF,
    LOWER_AFFINE,
    Pass(
        "generalize",
        generalize,
        removes=("tm_tensor", "linalg_ext", "tensor.pad", "tensor.extract_slice", "linalg.matmul"),
    ),
    LOWER_AFFINE,
    Pass(_TO_FLOW, partial(convert_linalg_tensor_ops, run_before_dispatch_region_formation=True)),
    Pass("constants-to-arguments", constants_to_arguments),
    CANONICALIZE,
    Pass("tie-shapes", tie_shapes),
    Pass("check-shapes", check_shapes),
    EXPAND_ARITH,
    Pass("cse", cse),
    Pass("form-dispatches", form_dispatches, optional=True),
    Pass("form-plain-dispatches", partial(form_dispatches, fuse=False)),
    Pass(_TO_FLOW, partial(convert_linalg_tensor_ops, run_before_dispatch_region_formation=False)),
    Pass("outline-dispatches", outline_dispatches, removes=("flow.dispatch.workgroups",)),
    Pass("hoist-constants", hoist_constants),
)
FLOW_TO_LLVM = (
    Pass("flow-to-memory", flow_to_memory, removes=("flow", "linalg", "tensor", "util", "cf")),
    *LOOPS_TO_LLVM,
)
"""For each of the two functions that `TENSORS_TO_FLOW` leaves."""

PROGRAM = (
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
"""For functions on memrefs, pointers or LLVM's types, which run as they are written."""
