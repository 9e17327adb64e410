"""Each optimisation at the edges of where it applies."""

import numpy as np
import pytest
import triton
import triton.language as tl
from ml_dtypes import bfloat16
from support import assert_same, before_unmapped_page, integers, jit_source, launch, stages

import lowtide


@pytest.mark.parametrize("dtype", [np.float32, bfloat16, np.int8])
@pytest.mark.parametrize("peeks", [False, True])
def test_a_loop_of_products_for_any_number_of_steps(dtype, peeks):
    @triton.jit
    def kernel(A, B, C, k, PEEKS: tl.constexpr):
        r, d = tl.arange(0, 128), tl.arange(0, 32)
        tile = r[:, None] * 128 + r[None, :]
        total = tl.load(C + tile)
        for start in range(0, k, 32):
            a = tl.load(A + r[:, None] * 1024 + start + d[None, :], mask=start + d[None, :] < k)
            b = tl.load(B + (start + d[:, None]) * 128 + r[None, :], mask=start + d[:, None] < k)
            total = tl.dot(a, b, total, out_dtype=total.dtype)
            if PEEKS:
                tl.store(C + 128 * 128 + tile, total)
        tl.store(C + tile, total)

    limit = 128 if dtype is np.int8 else 9
    a, b = integers(-limit, limit, 128, 1024), integers(-limit, limit, 1024, 128)
    for k in (0, 33, 128, 257, 1000):
        c = np.ones((2, 128, 128), np.int32 if dtype is np.int8 else np.float32)
        compiled = launch(kernel, 1, a.astype(dtype), b.astype(dtype), c, k, peeks)
        np.testing.assert_array_equal(c[: 1 + peeks], [1 + a[:, :k] @ b[:k]] * (1 + peeks))
    assert (" terms " in stages(compiled)[0]["defer-matmul"]) != peeks


@pytest.mark.parametrize("in_loop", [False, True])
def test_a_loop_of_products_whose_operand_is_then_updated(in_loop):
    @triton.jit
    def kernel(A, B, C, steps, IN_LOOP: tl.constexpr):
        m, n, k = tl.arange(0, 128)[:, None], tl.arange(0, 64)[None, :], tl.arange(0, 32)
        total = tl.zeros([128, 64], tl.float32)
        for step in range(steps):
            tile = A + step * 4096 + m * 32 + k[None, :]
            a = tl.load(tile)
            total += tl.dot(a, tl.load(B + step * 2048 + k[:, None] * 64 + n))
            if IN_LOOP:
                for _ in range(steps):
                    a += 1
            else:
                a = tl.dot(tl.full([128, 16], 1, tl.float32), tl.full([16, 32], steps / 16, tl.float32), a)
            tl.store(tile, a)
        tl.store(C + m * 64 + n, total)

    a, b = integers(-9, 9, 3, 128, 32).astype(np.float32), integers(-9, 9, 3, 32, 64).astype(np.float32)
    updated, c = a.copy(), np.zeros((128, 64), np.float32)
    launch(kernel, 1, updated, b, c, 3, in_loop)
    np.testing.assert_array_equal(c, (a @ b).sum(0))
    np.testing.assert_array_equal(updated, a + 3)


@pytest.mark.parametrize(
    "offset",
    [
        "(r + a) % b * 32 + c",
        "(r * 32 + c + a) // b + (r * 32 + c) % b * 7",
        "tl.minimum(r + a, b) * 32 + (31 - c)",
        "(r * a + c) % b",
        "(c + a) % b * 1073741824 + r",
    ],
)
def test_a_range_estimate_never_lets_a_stray_address_through(offset):
    kernel = jit_source(f"""
        def kernel(X, a, b):
            r, c = tl.arange(0, 8)[:, None], tl.arange(0, 32)[None, :]
            tl.store(X + ({offset}), 1)
    """)
    r, c = (each.astype(np.int32) for each in np.ogrid[:8, :32])
    for a, b in ((2, 5), (3, 19), (-3, 19), (3, -19), (2**31 - 5, 19)):
        offsets = eval(
            offset.replace("tl.", "np."), {"np": np, "r": r.view(Truncating), "c": c.view(Truncating), "a": a, "b": b}
        )
        size = min(max(int(offsets.max()), 1), 4096)
        for x in (before_unmapped_page(size + 1, np.int32), before_unmapped_page(size, np.int32)):
            if offsets.min() >= 0 and offsets.max() < len(x):
                launch(kernel, 1, x, a, b)
                assert_same(x, np.isin(np.arange(len(x)), offsets))
            else:
                with pytest.raises(lowtide.Error, match="out-of-bounds"):
                    launch(kernel, 1, x, a, b)


class Truncating(np.ndarray):
    """Divides as Triton does."""

    def __mod__(self, divisor):
        return np.fmod(self, divisor)

    def __floordiv__(self, divisor):
        return np.floor_divide(self - self % divisor, divisor)


def test_division_stays_signed_where_an_index_may_be_negative():
    @triton.jit
    def kernel(X, Out, shift):
        i = tl.program_id(0) * 64 + tl.arange(0, 64)
        wraps = tl.program_id(0) * 1073741824 * 2 + tl.arange(0, 64)
        tl.store(Out + i, tl.load(X + 50 + (i + shift) % 24) + tl.load(X + 50 + wraps % 24) + tl.load(X + i // 24))

    x, out, i = np.arange(99, dtype=np.int32), np.zeros(128, np.int32), np.arange(128)
    launch(kernel, 2, x, out, -30)
    assert_same(out, 100 + np.fmod(i - 30, 24) + np.fmod(i % 64 - i // 64 * 2**31, 24) + i // 24)


@pytest.mark.parametrize(("start", "n"), [(0, 64), (4, 50), (1, 64), (3, 2)])
def test_float_atomics_at_every_alignment(start, n):
    @triton.jit
    def kernel(X, n):
        i = tl.arange(0, 64)
        tl.atomic_add(X + i, i.to(tl.float32), mask=i < n)
        tl.atomic_add(X + i * 0, 1.0)

    x = np.zeros(80, np.float32)
    launch(kernel, 3000, x[start:], n)
    assert_same(x, np.r_[[0] * start, 64, 1:n, [0] * (80 - start - n)] * 3000)


@pytest.mark.parametrize(
    ("loaded", "stored"), [((32, 32), (32, 32)), ((19, 21), (32, 32)), ((32, 5), (20, 17)), ((0, 9), (9, 9))]
)
def test_a_transposed_load_and_store_with_different_masks(loaded, stored, path):
    @triton.jit
    def kernel(X, Out, a, b, c, d):
        r, k = tl.arange(0, 32)[:, None], tl.arange(0, 32)[None, :]
        x = tl.load(X + r * 32 + k, mask=(r < a) & (k < b), other=-1)
        tl.store(Out + r * 32 + k, tl.trans(x), mask=(r < c) & (k < d))

    x, out = integers(1, 99, 32, 32), np.zeros((32, 32), np.int32)
    launch(kernel, 1, x, out, *loaded, *stored)
    r, k = np.ogrid[:32, :32]
    padded = np.where((r < loaded[0]) & (k < loaded[1]), x, -1)
    assert_same(out, np.where((r < stored[0]) & (k < stored[1]), padded.T, 0))


def test_fetching_ahead_reads_no_index_beyond_the_last():
    @triton.jit
    def kernel(Table, Ids, Out, n):
        r, c = tl.arange(0, 64), tl.arange(0, 32)
        rows = tl.load(Ids + r, mask=r < n)[:, None]
        tl.store(Out + c, tl.sum(tl.load(Table + rows * 32 + c[None, :], mask=r[:, None] < n), 0))

    table, out = integers(0, 99, 10, 32), np.zeros(32, np.int32)
    for n in (3, 64):
        (ids := before_unmapped_page(n, np.int64))[:] = integers(0, 10, n)
        compiled = launch(kernel, 1, table, ids, out, n)
        assert_same(out, table[ids].sum(0))
    assert "rt.prefetch" in stages(compiled)[0]["insert-prefetches"]
