"""What the optimiser makes of typical kernels."""

import numpy as np
import triton
import triton.language as tl
from support import jit_source, launch, line_of, randn, stages

from lowtide import text
from lowtide.cli import demo_kernels
from lowtide.dialects.core import call_stack, walk
from lowtide.frontends.triton import pipeline
from lowtide.rewrite.passes import Context, run_passes
from lowtide.runtime import host


def attention():
    return launch(demo_kernels.attention_kernel, 1, *(randn(64, 64, seed=n) for n in range(4)), 64, 64, 64)


def test_elementwise_work_is_one_loop_with_no_buffer():
    found, context = stages(launch(demo_kernels.swish_kernel, 1, randn(1000), randn(1000), 1000, 1024))
    assert found["bufferize"].count("simd.map") == 1
    assert (context.scratch, context.remarks) == (0, [])
    assert "gather" not in found["vectorize"] and "llvm.call " not in found["expand-math"]


def test_only_what_is_dear_is_stored():
    found, context = stages(launch(demo_kernels.softmax_kernel, 1, randn(1000), randn(1000), 1000, 1024))
    assert found["bufferize"].count("math.exp") == 1
    assert context.scratch == 4096


def test_scratch_memory_is_planned_once_and_reused():
    """Nothing allocates, so nothing can leak: each dot's blocks land where the last one's were."""
    kernel = jit_source("""
        def kernel(X, DOTS: tl.constexpr):
            i = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
            for _ in tl.static_range(DOTS):
                tl.store(X + i, tl.dot(tl.load(X + i), tl.load(X + 4096 + i)))
    """)
    (found, one), (_, five) = (stages(launch(kernel, 1, np.zeros(8192, np.float32), dots)) for dots in (1, 5))
    assert "alloc" not in found["convert-ptr-to-llvm"]
    assert 0 < one.scratch == five.scratch == 3 * 64 * 64 * 4


def test_division_in_addresses_needs_no_gather_and_says_why_it_is_not_strided():
    @triton.jit
    def kernel(X, Out, n):
        i = tl.program_id(0) * 256 + tl.arange(0, 256)
        x = tl.load(X + i % n + i // n * 2)
        tl.store(Out + i, x)

    found, context = stages(launch(kernel, 1, randn(99), np.zeros(256, np.float32), 50))
    assert "gather" not in found["vectorize"]
    (remark,) = context.remarks
    assert f"{remark.position}".startswith(line_of(kernel, "tl.load")) and "comes from `%`" in remark.text


def test_locations_survive_every_pass():
    def check(finished, module):
        lost = {op.name for op in walk(module) if not call_stack(op.location)}
        assert lost <= {"arith.constant", "scf.yield"}, finished.name  # Triton gives these none.

    run_passes(pipeline.TRITON, text.parse(attention().asm["ttir"]), Context(host.target()), check)


def test_every_stage_can_be_printed_and_read_back():
    for name, printed in stages(attention())[0].items():
        assert text.show(text.parse(printed, name)) == printed
