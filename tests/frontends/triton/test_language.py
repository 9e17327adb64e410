"""The rarer parts of the language."""

import numpy as np
import pytest
import triton
import triton.language as tl
from ml_dtypes import bfloat16, float4_e2m1fn, float8_e4m3fn
from support import assert_same, block, check, elementwise, integers, launch, randn

needs_3_9 = pytest.mark.skipif(not hasattr(tl, "atomic_poll"), reason="new in Triton 3.9")


def test_histogram_leaves_out_what_is_masked_or_fits_no_bin(path):
    x = integers(-3, 20, 256)
    check("tl.histogram(x, 16, mask=x != 5)", np.bincount(x[(x >= 0) & (x < 16) & (x != 5)], minlength=16), x)


def test_sort_top_k_and_flip(path):
    x = randn(4, 32)
    check("tl.sort(x, 1)", np.sort(x), x)
    check("tl.topk(x, 4)", np.sort(x)[:, :-5:-1], x)
    check("tl.flip(x, 1)", x[:, ::-1], x)


def test_concatenation_and_high_rank():
    x, y = integers(0, 99, 16), integers(0, 99, 16, seed=1)
    check("tl.cat(x, y)", np.r_[x, y], x, y)
    z = integers(0, 99, *[2] * 10)
    check(
        "tl.sum(tl.permute(x, (9, 0, 8, 1, 7, 2, 6, 3, 5, 4)), 4)", z.transpose(9, 0, 8, 1, 7, 2, 6, 3, 5, 4).sum(4), z
    )


@triton.jit
def steps_and_sign(x):
    if x < 0:
        return 0, -1
    steps = 0
    while x > 1:
        x //= 2
        steps += 1
    return steps, 1


@triton.jit
def add_pairs(a0, a1, b0, b1):
    return a0 + b0, a1 + b1


def test_map_elementwise(path):
    x = integers(-9, 999, 64)
    want = np.where(x < 0, 0, np.log2(np.maximum(x, 1)).astype(int))
    check(
        "tl.map_elementwise(f, x)[0] + tl.map_elementwise(f, x)[1] * 100",
        want + np.where(x < 0, -100, 100),
        x,
        f=steps_and_sign,
    )
    check("tl.map_elementwise(f, x, x * 2, pack=2)[0]", x * 3, x, f=add_pairs)


def test_random_numbers_are_philox():
    """The known answer for a key and counter of zero."""
    zeros = np.zeros(2, np.uint32)
    assert elementwise("tl.randint(0, x)", np.uint32, zeros)[0] == 0x6627E8D5
    uniform = elementwise("tl.rand(7, i)", np.float32, np.zeros(20_000))
    assert uniform.min() >= 0 and uniform.max() < 1 and abs(uniform.mean() - 0.5) < 0.01


def test_dot_scaled():
    packed, y = integers(0, 256, 16, 32, dtype=np.uint8), integers(-2, 3, 64, 16).astype(float8_e4m3fn)
    scales = integers(125, 130, 16, 2, dtype=np.uint8)
    x = np.stack([packed & 15, packed >> 4], -1).reshape(16, 64).view(float4_e2m1fn).astype(float)
    want = x * np.repeat(2.0 ** (scales - 127.0), 32, 1) @ y.astype(float)
    got = block("tl.dot_scaled(x, z, 'e2m1', y, None, 'e4m3')", want, packed, y, scales, dtype=np.float32)
    np.testing.assert_array_equal(got, want)


def test_float8e4b15():
    x = np.array([0, 1, -1.75, 0.3, 2**-17, 9], np.float32)
    assert_same(elementwise("x.to(tl.float8e4b15).to(tl.float32)", np.float32, x), [0, 1, -1.75, 0.3125, 2**-17, 1.75])


@pytest.mark.parametrize("left", [True, False])
def test_argmax_skips_nan_wherever_it_is(left, path):
    x = np.tile(np.arange(32, dtype=np.float32), (32, 1))
    np.fill_diagonal(x, np.nan)
    check(f"tl.argmax(x, 1, {left}) * 100 + tl.argmin(x, 1, {left})", np.nanargmax(x, 1) * 100 + np.nanargmin(x, 1), x)


def test_narrow_sums_are_rounded_once(path):
    x = integers(0, 9, 1024).astype(bfloat16)
    check("tl.cumsum(x, 0)", np.cumsum(x.astype(float)), x)
    check("tl.sum(x, 0)", x.astype(float).sum(), x)
    y = np.full(8, 1.25, bfloat16)
    check("tl.cumprod(x, 0)", np.cumprod(y.astype(float)), y)


def test_one_masked_value_stored_twice():
    @triton.jit
    def kernel(X, Y, Z, n):
        i = tl.arange(0, 64)
        e = tl.exp2(tl.load(X + i, mask=i < n, cache_modifier=".ca", eviction_policy="evict_last"))
        tl.store(Y + i, e, mask=i < n)
        tl.store(Z + i, e, mask=i < n, cache_modifier=".wb")

    y, z = np.zeros(3, np.float32), np.zeros(3, np.float32)
    launch(kernel, 1, np.arange(3, dtype=np.float32), y, z, 3)
    assert_same(np.r_[y, z], [1, 2, 4] * 2)


def test_device_print(capfd):
    @triton.jit
    def kernel(X):
        x = tl.load(X + tl.arange(0, 2))
        tl.device_print('100%s "%n\\')
        tl.device_print("x", x[None, :], x.to(tl.int8) - 3)
        tl.device_print("bits", tl.program_id(0) + 255, hex=True)

    launch(kernel, 1, np.array([1.5, 2], np.float16))
    assert [line.removeprefix("pid (0, 0, 0) ") for line in capfd.readouterr().out.splitlines()] == [
        ' 100%s "%n\\',
        "idx (0, 0) x: (operand 0) 1.5",
        "idx (0, 1) x: (operand 0) 2",
        "idx (0) x: (operand 1) -2",
        "idx (1) x: (operand 1) -1",
        "idx () bits: 0x000000ff",
    ]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_device_print_shows_floats_in_full(capfd, dtype):
    @triton.jit
    def kernel(X):
        tl.device_print("x", tl.load(X + tl.arange(0, 4)))

    launch(kernel, 1, x := np.array([1e-7, 1 / 3, np.finfo(dtype).max, -np.inf], dtype))
    assert_same(np.array([float(line.split()[-1]) for line in capfd.readouterr().out.splitlines()], dtype), x)


@needs_3_9
def test_atomic_load_store_and_poll():
    @triton.jit
    def kernel(Flags, Data, Seen):
        pid, i = tl.program_id(0), tl.arange(0, 4)
        tl.atomic_poll(Flags + pid, 1, sem="acquire")
        tl.atomic_store(Data + i, tl.atomic_load(Data + i, sem="relaxed") + 1, mask=i < 3, sem="relaxed")
        tl.atomic_store(Flags + pid + 1, 1, sem="release")
        tl.store(Seen, tl.atomic_poll(Flags, 7, timeout_ns=1000))

    data, seen = np.zeros(4, np.float32), np.ones(1, bool)
    launch(kernel, 100, np.r_[1, [0] * 100].astype(np.int32), data, seen)
    assert data.tolist() == [100, 100, 100, 0] and not seen[0]


def test_loop_hints_change_nothing():
    @triton.jit
    def kernel(Out, n):
        total = 0
        for i in tl.range(n, num_stages=3, loop_unroll_factor=2, disable_licm=True, flatten=True):
            total += i
        tl.store(Out, total)

    launch(kernel, 1, out := np.zeros(1, np.int32), 5)
    assert out[0] == 10
