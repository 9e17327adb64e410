import numpy as np
import pytest
import triton
import triton.language as tl

import lowtide
from lowtide.frontends.triton.plugin import patches


def kernel(X, Out, ROWS: tl.constexpr, N: tl.constexpr, HOW: tl.constexpr, DOWN: tl.constexpr):
    x = tl.load(X + tl.reshape(tl.arange(0, ROWS * N), [ROWS, N]))
    if HOW == "sort":
        y = tl.sort(x, descending=DOWN)
    elif HOW == "merge":
        y = tl.bitonic_merge(x, descending=DOWN)
    else:
        y = tl.topk(x, HOW) if DOWN else tl.standard.sort_impl(x, HOW)
    tl.store(Out + tl.arange(0, y.numel), tl.reshape(y, [y.numel]))


def run(x, how, down):
    out = np.zeros_like(x)
    compiled = triton.jit(kernel)[(1,)](lowtide.buffer(x), lowtide.buffer(out), *x.shape, how, down)
    return out, compiled.asm["ttir"]


@pytest.mark.parametrize(
    ("shape", "how", "down"),
    [
        ((2, 8), "sort", False),
        ((1, 8), "sort", True),
        ((4, 1), "sort", True),
        ((2, 8), "merge", True),
        ((2, 16), 4, True),
        ((1, 8), 8, False),
    ],
)
def test_the_loops_give_the_bits_of_the_unrolled_network(shape, how, down, monkeypatch):
    x = np.random.default_rng(0).choice(np.float32([np.nan, 0.0, -0.0, 1, 2, -3, np.inf, 5]), shape)
    looped, _ = run(x, how, down)
    monkeypatch.setattr(patches, "_is_for_cpu", lambda generator: False)
    monkeypatch.setattr(triton.knobs.compilation, "always_compile", True)
    unrolled, ttir = run(x, how, down)
    assert "tt.gather" not in ttir
    assert looped.tobytes() == unrolled.tobytes()


@pytest.mark.parametrize("dtype", [np.int64, np.uint8, np.float16])
def test_a_long_sort_is_no_more_code_than_a_short_one(dtype):
    x = np.random.default_rng(0).integers(0, 256, (2, 2048)).astype(dtype)
    out, ttir = run(x, "sort", False)
    np.testing.assert_array_equal(out, np.sort(x))
    assert ttir.count("tt.gather") == 1
