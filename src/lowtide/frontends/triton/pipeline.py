"""These passes compile a Triton kernel. The result is still right with all the optional ones left out."""

from lowtide.codegen.pipeline import LOOPS_TO_POINTERS, POINTERS_TO_LLVM, VECTORIZE
from lowtide.codegen.updates import lower_updates
from lowtide.frontends.triton.addresses.assume import assume
from lowtide.frontends.triton.addresses.block_pointers import expand_block_pointers
from lowtide.frontends.triton.addresses.bounds_checks import insert_bounds_checks
from lowtide.frontends.triton.addresses.carry_steps import carry_steps
from lowtide.frontends.triton.addresses.coarse_checks import coarse_checks
from lowtide.frontends.triton.addresses.structured_to_memref import structured_to_memref
from lowtide.frontends.triton.addresses.triton_to_structured import triton_to_structured
from lowtide.frontends.triton.check_blocks import check_blocks
from lowtide.frontends.triton.sharing.turns import share_main_loop
from lowtide.frontends.triton.to_linalg.argmax import split_argmax
from lowtide.frontends.triton.to_linalg.ptx import expand_inline_ptx
from lowtide.frontends.triton.to_linalg.triton_to_linalg import triton_to_linalg
from lowtide.frontends.triton.to_llvm.atomics_to_llvm import atomics_to_llvm, vector_atomics_to_llvm
from lowtide.frontends.triton.to_llvm.grid_order import order_grid
from lowtide.frontends.triton.to_llvm.polls import insert_polls
from lowtide.frontends.triton.to_llvm.prefetch import insert_prefetches
from lowtide.frontends.triton.to_llvm.rt_to_llvm import describe_kernel, rt_to_llvm
from lowtide.frontends.triton.to_llvm.split_kernel import split_kernel
from lowtide.frontends.triton.to_loops.accumulators import unlock_accumulators
from lowtide.frontends.triton.to_loops.bufferize import bufferize
from lowtide.frontends.triton.to_loops.defer_matmul import defer_matmul
from lowtide.frontends.triton.to_loops.fuse_loops import fuse_loops
from lowtide.frontends.triton.to_loops.pack_matmul import pack_matmul
from lowtide.frontends.triton.to_loops.reuse_operands import reuse_operands
from lowtide.passes.pipeline import CANONICALIZE, INLINE, LIFT_BRANCHES
from lowtide.rewrite.passes import Pass

TRITON_TO_TENSORS = (
    LIFT_BRANCHES,
    INLINE,
    Pass("expand-inline-ptx", expand_inline_ptx, removes=("tt.elementwise_inline_asm",)),
    Pass("expand-block-pointers", expand_block_pointers, removes=("tt.make_tensor_ptr", "tt.advance")),
    CANONICALIZE,
    Pass("split-argmax", split_argmax, optional=True),
    Pass("carry-steps", carry_steps, optional=True),
    CANONICALIZE,
    Pass("assume", assume, optional=True),
    Pass("insert-bounds-checks", insert_bounds_checks),
    Pass("triton-to-structured", triton_to_structured, optional=True),
    Pass("coarse-checks", coarse_checks, optional=True),
    CANONICALIZE,
    Pass("share-main-loop", share_main_loop, optional=True),
    Pass("structured-to-memref", structured_to_memref, removes=("tts",)),
    Pass("triton-to-linalg", triton_to_linalg, removes=("tt",)),
)

TENSORS_TO_LOOPS = (
    Pass("pack-matmul", pack_matmul),
    CANONICALIZE,
    Pass("bufferize", bufferize, removes=("tensor", "bufferization", "linalg", "ptr.gather", "ptr.scatter")),
    CANONICALIZE,
    Pass("defer-matmul", defer_matmul, optional=True),
    Pass("reuse-operands", reuse_operands, optional=True),
    Pass("fuse-loops", fuse_loops, optional=True),
    Pass("unlock-accumulators", unlock_accumulators, optional=True),
    Pass("describe-kernel", describe_kernel),
    Pass("atomics-to-llvm", atomics_to_llvm, removes=("rt.atomic_cas",)),
)


TRITON = (
    Pass("check-blocks", check_blocks),
    *TRITON_TO_TENSORS,
    *TENSORS_TO_LOOPS,
    *LOOPS_TO_POINTERS,
    Pass("order-grid", order_grid, optional=True),
    Pass("insert-prefetches", insert_prefetches, optional=True),
    *VECTORIZE,
    Pass("lower-updates", lower_updates, removes=("rt.update",)),
    Pass("vector-atomics-to-llvm", vector_atomics_to_llvm, removes=("rt.atomic_rmw",)),
    Pass("rt-to-llvm", rt_to_llvm, removes=("rt.check_access", "rt.assert", "rt.program_id")),
    Pass("insert-polls", insert_polls),
    *POINTERS_TO_LLVM,
    Pass("split-kernel", split_kernel, optional=True),
)
