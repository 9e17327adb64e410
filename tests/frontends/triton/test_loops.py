"""Loops over one block merge, and stop where nothing more is read."""

import numpy as np
import pytest
from ml_dtypes import bfloat16
from support import assert_same, integers, jit_source, launch, stages

BACKWARD = """
    def kernel(Out, Sums, X, Grad, rows, n):
        i = tl.arange(0, 512)
        total = tl.zeros([512], tl.float32)
        for row in range(rows):
            x, grad = tl.load(X + row * n + i, mask=i < n), tl.load(Grad + row * n + i, mask=i < n)
            first = tl.sum(x * grad, 0) / 2
            second = tl.max(grad, 0)
            tl.store(Out + row * n + i, grad * first + second, mask=i < n)
            total += x * grad
        tl.store(Sums + i, total, mask=i < n)
"""


@pytest.mark.parametrize("in_place", [False, True])
def test_sums_and_updates_share_their_loops(in_place, path):
    x, grad = (integers(-9, 9, 5, 300, dtype=np.float32, seed=n) for n in range(2))
    want = grad * (x * grad).sum(1, keepdims=True) / 2 + grad.max(1, keepdims=True), (x * grad).sum(0)
    out, sums = grad if in_place else np.zeros_like(x), np.zeros(300, np.float32)
    compiled = launch(jit_source(BACKWARD), 1, out, sums, x, grad, 5, 300)
    np.testing.assert_array_equal(np.r_[out.ravel(), sums], np.r_[want[0].ravel(), want[1]])
    if path == "tuned":
        before, after = (stages(compiled)[0][name] for name in ("bufferize", "fuse-loops"))
        assert [(each.count("simd.reduce"), each.count("simd.map")) for each in (before, after)] == [(2, 4), (1, 3)]


def test_a_loop_that_reads_other_lanes_stays_apart(path):
    kernel = jit_source("""
        def kernel(X, Out):
            i = tl.arange(0, 64)
            tl.store(X + i, i)
            tl.store(Out + i, tl.load(X + 63 - i))
    """)
    launch(kernel, 1, np.zeros(64, np.int32), out := np.zeros(64, np.int32))
    assert_same(out, np.arange(64)[::-1])


@pytest.mark.parametrize("dtype", [np.float32, bfloat16, np.int8])
def test_a_dot_computes_only_the_rows_and_columns_that_are_stored(dtype, path):
    kernel = jit_source("""
        def kernel(C, A, B, m, n, k):
            r, c, d = tl.arange(0, 64)[:, None], tl.arange(0, 128)[None, :], tl.arange(0, 32)
            total = tl.zeros([64, 128], C.dtype.element_ty)
            for start in range(0, k, 32):
                a, b = tl.load(A + r % m * k + start + d[None, :]), tl.load(B + (start + d[:, None]) * n + c % n)
                total = tl.dot(a, b, total, out_dtype=total.dtype)
            tl.store(C + r * n + c, total + 1, mask=(r < m) & (c < n))
    """)
    for m, n in [(2, 3), (5, 64), (7, 65), (62, 128), (63, 127), (64, 17)]:
        a, b = integers(-128, 128, m, 160), integers(-128, 128, 160, n)
        out = np.zeros((m, n), np.int32 if dtype is np.int8 else np.float32)
        compiled = launch(kernel, 1, out, a.astype(dtype), b.astype(dtype), m, n, 160)
        assert_same(out, a @ b + 1)
    assert path != "tuned" or " rows %" in stages(compiled)[0]["bufferize"]


def test_a_mask_that_changes_in_a_loop_does_not_limit_what_the_loop_carries(path):
    kernel = jit_source("""
        def kernel(Out, X, steps):
            i = tl.arange(0, 512)
            total = tl.zeros([512], tl.int32)
            for step in range(steps):
                total += tl.load(X + i)
                tl.store(Out + step * 512 + i, total, mask=i < 100 * step + 50)
    """)
    launch(kernel, 1, out := np.zeros((4, 512), np.int32), x := integers(1, 9, 512), 4)
    step = np.arange(4)[:, None]
    assert_same(out, np.where(np.arange(512) < 100 * step + 50, x * (step + 1), 0))
