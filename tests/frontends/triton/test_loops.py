"""Loops over one block merge, and stop where nothing more is read."""

import numpy as np
import pytest
from ml_dtypes import bfloat16
from support import assert_same, block, integers, jit_source, launch, stages

import lowtide
from lowtide.frontends.triton.addresses import triton_to_structured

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


TILES = """
    def kernel(C, A, B, n, k):
        i, j = tl.program_id(0) // tl.cdiv(n, 128), tl.program_id(0) % tl.cdiv(n, 128)
        r, c, d = i * {0} + tl.arange(0, {0})[:, None], j * 128 + tl.arange(0, 128)[None, :], tl.arange(0, 64)
        total = tl.zeros([{0}, 128], tl.float32)
        for start in range(0, k, 64):
            a = tl.load(A + r * k + start + d[None, :], mask=start + d[None, :] < k)
            b = tl.load(B + (start + d[:, None]) * n + c, mask=(start + d[:, None] < k) & (c < n))
            total = tl.dot(a, b, total)
        tl.store(C + r * n + c, total, mask=c < n)
"""


@pytest.mark.parametrize(("rows", "dtype"), [(16, np.float32), (64, np.float32), (64, bfloat16)])
def test_operands_that_programs_share_are_packed_for_one_launch_only(rows, dtype):
    """The second size has more tiles than a thread keeps."""
    kernel = jit_source(TILES.format(rows))
    for m, n, k in [(512, 600, 200), (512, 1100, 4200)]:
        a, b, out = np.zeros((m, k), dtype), np.zeros((k, n), dtype), np.zeros((m, n), np.float32)
        for seed in range(2):
            a[:], b[:] = integers(-3, 4, m, k, seed=seed), integers(-3, 4, k, n, seed=seed)
            compiled = launch(kernel, m // rows * -(-n // 128), out, a, b, n, k)
            np.testing.assert_array_equal(out, a.astype(np.float32) @ b.astype(np.float32))
    assert "lowtide.kept" in stages(compiled)[0]["reuse-operands"]


def test_an_operand_that_the_kernel_writes_is_packed_each_time():
    kernel = jit_source("""
        def kernel(C, A):
            i = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
            for step in range(4):
                a = tl.load(A + tl.program_id(0) // 8 * 1024 + i)
                tl.store(C + tl.program_id(0) * 4096 + step * 1024 + i, tl.dot(a, tl.full([32, 32], 1, tl.float32)))
                tl.store(A + tl.program_id(0) // 8 * 1024 + i, a + 1)
    """)
    launch(kernel, 1, out := np.zeros((4, 1024), np.float32), np.zeros(1024, np.float32))
    assert_same(out, np.arange(4)[:, None].repeat(1024, 1) * 32)


@pytest.mark.parametrize("axis", [0, 1])
def test_argmax_gives_the_first_best_and_skips_nan(axis, path):
    x = integers(-3, 3, 32, 64, dtype=np.float32)
    x[::3, ::2], x[5], x[:, 7], x[9, 8:] = np.nan, np.nan, np.nan, -np.inf
    with np.errstate(invalid="ignore"):
        for name, best in (("argmax", np.fmax), ("argmin", np.fmin)):
            want = (x == best.reduce(x, axis, keepdims=True)).argmax(axis)
            got = block(f"tl.{name}(x, {axis})", want, x, dtype=np.int32)
            has_number = ~np.isnan(x).all(axis)
            assert_same(got[has_number], want[has_number])
            assert (got >= 0).all() and (got < x.shape[axis]).all()


def test_a_combiner_that_prefers_the_last_best_keeps_its_meaning():
    last = jit_source("""
        def kernel(x, i, y, j):
            is_better = (x > y) | ((x == y) & (i > j))
            return tl.where(is_better, x, y), tl.where(is_better, i, j)
    """)
    got = block("tl.reduce((x, tl.arange(0, 64)), 0, last)[1]", 0, np.ones(64, np.float32), dtype=np.int32, last=last)
    assert got == 63


def test_only_the_chosen_arm_of_a_concatenation_is_computed(path):
    kernel = jit_source("""
        def kernel(Out, A, B, left, right):
            i = tl.arange(0, 1024)
            row, j = i // (left + right), i % (left + right)
            a, b = tl.load(A + row * left + j, mask=j < left), tl.load(B + row * right + j - left, mask=j >= left)
            tl.store(Out + i, tl.where(j < left, a, tl.sqrt(b)))
    """)
    a, b = integers(0, 9, 4, 156, dtype=np.float32), integers(0, 9, 4, 100, dtype=np.float32)
    launch(kernel, 1, out := np.zeros((4, 256), np.float32), a, b * b, 156, 100)
    assert_same(out, np.c_[a, b])


def test_tiles_run_along_their_rows_and_keep_their_ids():
    kernel = jit_source("""
        def kernel(Out, n):
            r, c = tl.program_id(0) * 8 + tl.arange(0, 8), tl.program_id(2) * 32 + tl.arange(0, 32)
            ids = (tl.program_id(0) * tl.num_programs(1) + tl.program_id(1)) * tl.num_programs(2) + tl.program_id(2)
            tl.store(Out + tl.program_id(1) * 24 * n + r[:, None] * n + c[None, :], ids)
    """)
    compiled = launch(kernel, (3, 2, 5), out := np.zeros((2, 24, 160), np.int32), 160)
    assert_same(out, np.arange(30).reshape(3, 2, 5).swapaxes(0, 1).repeat(8, 1).repeat(32, 2))
    assert stages(compiled)[1].fastest_axis == 2
    with pytest.raises(lowtide.Error, match=r"in program \(2, 1, 4\)"):
        launch(kernel, (3, 2, 5), np.zeros(out.size - 1, np.int32), 160)


@pytest.mark.parametrize(
    ("start", "axis"),
    [("(t * heads + h) * size", 1), ("t * 80 + h * 16", 1), ("(h * 3 + t) * size", 0), ("t * row + h * size", 0)],
)
def test_short_rows_run_along_the_axis_whose_step_divides_the_others(start, axis):
    kernel = jit_source(f"""
        def kernel(Out, heads, size, row):
            t, h = tl.program_id(0), tl.program_id(1)
            tl.store(Out + {start} + tl.arange(0, 16), t * 10 + h)
    """)
    compiled = launch(kernel, (3, 5), out := np.zeros((15, 16), np.int32), 5, 16, 80)
    ids = np.add.outer([0, 10, 20], np.arange(5))
    assert_same(out, (ids.T if start.startswith("(h") else ids).reshape(15, 1).repeat(16, 1))
    assert stages(compiled)[1].fastest_axis == axis


@pytest.mark.parametrize("source", "XY")
def test_a_wrapped_block_is_read_before_a_store_overwrites_it(source, monkeypatch):
    monkeypatch.setattr(triton_to_structured, "views_pay_off", lambda *_: True)
    kernel = jit_source(f"""
        def kernel(X, Y, n):
            r, c = tl.arange(0, 32)[:, None], tl.arange(0, 32)[None, :]
            tl.store(Y + (c ^ 5) * 32 + r, tl.load({source} + 90 + (r * 2 + 9) % n * -3 + c, r < n, 5), c < n)
    """)
    x, want, (r, c) = np.arange(1024, dtype=np.int32), np.arange(1024), np.ogrid[:32, :23]
    want[(c ^ 5) * 32 + r] = np.where(r < 23, 90 + (r * 2 + 9) % 23 * -3 + c, 5)
    launch(kernel, 1, x if source == "X" else x.copy(), x, 23)
    assert_same(x, want.astype(np.int32))
