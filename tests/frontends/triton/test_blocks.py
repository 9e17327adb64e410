"""Reductions, scans, dots and rearrangements."""

import numpy as np
import pytest
import triton
import triton.language as tl
from ml_dtypes import bfloat16
from support import assert_same, block, check, integers, jit_source, launch, randn, stages


@triton.jit
def compose(a, b, c, d):
    """Affine maps, one after the other: associative but not commutative."""
    return a * c, b * c + d


@triton.jit
def larger_in_size(a, b):
    if tl.abs(a) > tl.abs(b):
        return a
    return b


SHAPES = [((256,), 0), ((2,), 0), ((8, 64), 0), ((8, 64), 1), ((64, 2), 1), ((4, 1, 8), 1), ((2, 16, 8), 1)]


@pytest.mark.parametrize(("shape", "axis"), SHAPES)
def test_reductions(shape, axis, path):
    x = np.random.default_rng(0).permutation(np.prod(shape)).reshape(shape).astype(np.float32) - 40.25
    expression = f"tl.sum(x, {axis}) + tl.min(x, {axis}) * 2 + tl.argmax(x, {axis}) * 3"
    check(expression, x.sum(axis) + x.min(axis) * 2 + x.argmax(axis) * 3, x)
    want = np.take_along_axis(x, abs(x).argmax(axis, keepdims=True), axis).squeeze(axis)
    check(f"tl.reduce(x, {axis}, combine)", want, x, combine=larger_in_size)


@pytest.mark.parametrize(("shape", "axis"), SHAPES)
@pytest.mark.parametrize("reverse", [False, True])
def test_scans(shape, axis, reverse, path):
    a, b = integers(0, 3, *shape) * 2 - 1, integers(-9, 9, *shape, seed=1)
    order = slice(None, None, -1 if reverse else 1)
    want, total, value = np.zeros_like(b), 0, 0
    for a_k, b_k, want_k in zip(*(np.moveaxis(each[..., None], axis, 0)[order] for each in (a, b, want))):
        total, value = total + b_k, value * a_k + b_k
        want_k[...] = total + value
    expression = f"tl.cumsum(y, {axis}, {reverse}) + tl.associative_scan((x, y), {axis}, combine, {reverse})[1]"
    check(expression, want, a, b, combine=compose)


def test_reductions_of_a_whole_block(path):
    x = integers(-999, 999, 4, 8, 32)
    check("tl.sum(x) + tl.max(x * 3)", x.sum() + x.max() * 3, x)


def test_padding_counts_in_reductions_and_scans(path):
    @triton.jit
    def kernel(X, Out, n):
        i = tl.arange(0, 512)
        x = tl.load(X + i, mask=i < n, other=3)
        tl.store(Out + i, tl.cumsum(x * x, 0) + tl.sum(x + 1, 0) + tl.argmax(x, 0))

    for n in (0, 77, 256, 512):
        x, out = integers(0, 3, 512), np.zeros(512, np.int32)
        launch(kernel, 1, x, out, n)
        x[n:] = 3
        assert_same(out, np.cumsum(x * x) + (x + 1).sum() + x.argmax())


def test_nan_in_reductions(path):
    check("tl.max(x, 0)", 8, np.array([np.nan, 6, 8, 1], np.float32))
    check("tl.max(x, 0)", np.nan, np.full(128, np.nan, np.float32))
    check("tl.sum(x, 0)", np.nan, np.where(np.arange(64) == 37, np.nan, 1).astype(bfloat16))


@pytest.mark.parametrize(
    ("dtype", "total"),
    [
        (bfloat16, np.float32),
        (np.float16, np.float32),
        (np.float32, np.float32),
        (np.float64, np.float64),
        (np.int8, np.int32),
    ],
)
@pytest.mark.parametrize(("m", "n", "k"), [(16, 16, 16), (32, 128, 64), (1, 64, 32), (8, 2, 4)])
def test_dot_of_small_integers_is_exact(dtype, total, m, n, k, path):
    a, b, c = integers(-2, 3, m, k), integers(-2, 3, k, n, seed=1), integers(-2, 3, n, k, seed=2)
    operands = (each.astype(dtype) for each in (a, b, c))
    got = block("tl.dot(x, y) + 2 * tl.dot(x, tl.trans(z))", a @ b, *operands, dtype=total)
    np.testing.assert_array_equal(got, a @ b + 2 * a @ c.T)


def test_batched_dot_and_a_dot_of_its_own_accumulator(path):
    a, b = integers(-2, 3, 2, 16, 16, dtype=np.float32), integers(1, 3, 2, 16, 16, dtype=np.float32, seed=1)
    kernel = "again(tl.dot(x, y), y)"
    again = jit_source("""
        def kernel(total, y):
            for _ in range(2):
                total = tl.dot(total, y, total)
            return total
    """)
    step = b + np.eye(16)
    np.testing.assert_array_equal(block(kernel, a, a, b, again=again), a @ b @ step @ step)


@pytest.mark.parametrize(("m", "n", "k"), [(1, 1, 32), (15, 160, 1024), (495, 5333, 71)])
@pytest.mark.parametrize("order", ["C", "F"])
def test_matmul_with_wrapped_rows_and_columns(m, n, k, order):
    @triton.jit
    def kernel(A, B, C, m, n, k, b_k, b_n):
        rows, columns = tl.program_id(0) * 32 + tl.arange(0, 32), tl.program_id(1) * 32 + tl.arange(0, 32)
        depth = tl.arange(0, 32)
        a = A + (rows % m)[:, None] * k + depth[None, :]
        b = B + depth[:, None] * b_k + (columns % n)[None, :] * b_n
        total = tl.zeros([32, 32], tl.float32)
        for done in range(0, k, 32):
            total += tl.dot(tl.load(a, mask=depth[None, :] < k - done), tl.load(b, mask=depth[:, None] < k - done))
            a += 32
            b += 32 * b_k
        tl.store(C + rows[:, None] * n + columns[None, :], total, mask=(rows[:, None] < m) & (columns[None, :] < n))

    a, b, c = randn(m, k), np.asarray(randn(k, n), order=order), np.zeros((m, n), np.float32)
    launch(kernel, (triton.cdiv(m, 32), triton.cdiv(n, 32)), a, b, c, m, n, k, *(s // 4 for s in b.strides))
    np.testing.assert_allclose(c, a.astype(float) @ b, atol=3e-4)


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float32, np.int64])
def test_transposes_with_ragged_edges(dtype, path):
    @triton.jit
    def kernel(X, Out, m, n):
        r, c = tl.program_id(0) * 32 + tl.arange(0, 32)[:, None], tl.program_id(1) * 64 + tl.arange(0, 64)[None, :]
        tl.store(Out + c * m + r, tl.load(X + r * n + c, mask=(r < m) & (c < n)), mask=(r < m) & (c < n))

    x, out = integers(0, 100, 51, 83, dtype=dtype), np.zeros((83, 51), dtype)
    launch(kernel, (2, 2), x, out, 51, 83)
    assert_same(out, x.T)


def test_rearrangements(path):
    x, y = randn(4, 8, 16), randn(4, 8, 16, seed=1)
    check(
        "tl.permute(x, (2, 0, 1)).reshape(32, 16) + y.reshape(32, 16)",
        x.transpose(2, 0, 1).reshape(32, 16) + y.reshape(32, 16),
        x,
        y,
    )
    check("tl.join(x, y)", np.stack([x, y], -1), x, y)
    check("tl.split(x.reshape(4, 64, 2))[1]", x.reshape(4, 64, 2)[..., 1], x)
    check("x + tl.trans(y)", x[0, :, :8] + y[0, :, :8].T, x[0, :, :8].copy(), y[0, :, :8].copy())
    indices = integers(0, 8, 4, 2, 16)
    check("tl.gather(x, y, 1)", np.take_along_axis(x, indices, 1), x, indices)


def test_code_size_does_not_grow_with_the_block():
    @triton.jit
    def permute(X, Out, a, b, N: tl.constexpr):
        r, c = tl.arange(0, N)[:, None], tl.arange(0, N)[None, :]
        tl.store(Out + r + c * b, tl.exp2(tl.load(X + r * a + c)))

    sizes = {}
    for n in (16, 128, 1024):
        x, out = integers(0, 9, n, n + 3, dtype=np.float32), np.zeros((n, n), np.float32)
        sizes[n] = stages(launch(permute, 1, x, out, n + 3, n, n))[0]["convert-ptr-to-llvm"].count("\n")
        assert_same(out, np.exp2(x[:, :n].T))
    assert sizes[1024] <= sizes[128] * 1.05 <= sizes[16] * 1.4


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize(("name", "rest"), [("max", -1), ("min", 1)])
def test_an_extreme_zero_has_the_sign_of_the_one_at_its_index(name, rest, dtype):
    kernel = jit_source(f"""
        def kernel(Values, Indices, X):
            rows = tl.arange(0, 4)
            x = tl.load(X + rows[:, None] * 32 + tl.arange(0, 32)[None, :])
            values, indices = tl.{name}(x, 1, return_indices=True)
            tl.store(Values + rows, values)
            tl.store(Indices + rows, indices)
    """)
    x = np.full((4, 32), rest, dtype)
    x[:3, 3], x[:3, 9] = [-0.0, 0.0, -2 * rest], [0.0, -0.0, 0.0]
    launch(kernel, 1, values := np.ones(4, dtype), indices := np.ones(4, np.int32), x)
    assert indices.tolist() == [3, 3, 3, 0]
    assert values.tobytes() == x[range(4), indices].tobytes()
