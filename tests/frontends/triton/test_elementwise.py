import platform

import ml_dtypes
import numpy as np
import pytest
from ml_dtypes import bfloat16
from support import assert_same, elementwise, integers, randn

FLOATS = {"float16": np.float16, "bfloat16": bfloat16, "float32": np.float32, "float64": np.float64}
NARROW = {
    "float16": np.float16,
    "bfloat16": bfloat16,
    "float8e5": ml_dtypes.float8_e5m2,
    "float8e4nv": ml_dtypes.float8_e4m3fn,
    "float8e4b8": ml_dtypes.float8_e4m3fnuz,
    "float8e5b16": ml_dtypes.float8_e5m2fnuz,
}
INTEGERS = [np.int8, np.uint8, np.int16, np.int32, np.uint32, np.int64, np.uint64]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def every(dtype):
    size = np.dtype(dtype).itemsize
    return np.arange(256**size, dtype=f"u{size}").view(dtype)


def extremes(dtype, seed):
    info = np.iinfo(dtype)
    random = np.random.default_rng(seed)
    values = random.integers(info.min, info.max, 300, dtype, endpoint=True) >> random.integers(0, info.bits, 300, dtype)
    return random.permutation(np.concatenate([values, np.array([info.min, info.max, 0, 1] * 8, dtype)]))


@pytest.mark.parametrize("dtype", FLOATS.values())
def test_float_arithmetic_rounds_after_every_operation(dtype):
    x, y, z = (randn(333, dtype=dtype, seed=seed) for seed in range(3))
    assert_same(elementwise("(x * y + z) * x - y", dtype, x, y, z, enable_fp_fusion=False), (x * y + z) * x - y)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_arithmetic_wraps(dtype):
    x, y = extremes(dtype, 0), extremes(dtype, 1)
    expression = "(x * y + x - y) ^ (x & y | x >> 3) ^ tl.maximum(x, y) ^ (x << 2)"
    assert_same(elementwise(expression, dtype, x, y), (x * y + x - y) ^ (x & y | x >> 3) ^ np.maximum(x, y) ^ (x << 2))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_division_truncates(dtype, path):
    x, y = extremes(dtype, 0), extremes(dtype, 1)
    y[(y == 0) | (y + 1 == 0)] = 7
    remainder = np.fmod(x, y)
    assert_same(elementwise("x % y", dtype, x, y), remainder)
    assert_same(elementwise("x // y", dtype, x, y), (x - remainder) // y)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_shifting_by_the_width_or_more_shifts_everything_out(dtype):
    x, amount = np.array([-5, 5, -5, 5], dtype), np.array([64, 64, 1000, 1000], dtype)
    assert_same(elementwise("x << y", dtype, x, amount), [0] * 4)
    assert_same(elementwise("x >> y", dtype, x, amount), [-1, 0, -1, 0])


@pytest.mark.parametrize("dtype", [np.uint32, np.uint64])
def test_high_product(dtype):
    x, y = extremes(dtype, 0), extremes(dtype, 1)
    want = [int(a) * int(b) >> 8 * x.itemsize for a, b in zip(x, y)]
    assert elementwise("tl.umulhi(x, y)", dtype, x, y).tolist() == want


def test_bools(path):
    x, y, z = integers(0, 2, 300, dtype=bool), integers(0, 2, 300, dtype=bool, seed=1), randn(300)
    assert_same(elementwise("tl.where(z > 0, x & ~y, x ^ y)", bool, x, y, z), np.where(z > 0, x & ~y, x ^ y))
    assert_same(elementwise("x.to(tl.float32) + y.to(tl.int32)", np.float32, x, y), x * 1.0 + y)


@pytest.mark.parametrize("name", NARROW)
def test_every_narrow_float_widens_exactly(name):
    values = every(NARROW[name])
    assert_same(elementwise("x.to(tl.float32)", np.float32, values), values.astype(np.float32))


@pytest.mark.parametrize("name", NARROW)
@pytest.mark.parametrize("source", [np.float32, np.float64])
def test_narrowing_rounds_to_nearest_even(name, source):
    """At every value of the narrow type, every tie between two, and the numbers on either side of each tie."""
    exact = np.unique(every(NARROW[name]).astype(np.float64))
    exact = exact[np.isfinite(exact)]
    ties = ((exact[:-1] + exact[1:]) / 2).astype(source)
    x = np.concatenate([exact, ties, np.nextafter(ties, -np.inf), np.nextafter(ties, np.inf), [np.nan]]).astype(source)
    want = np.concatenate([exact, ties.astype(NARROW[name]).astype(np.float64), exact[:-1], exact[1:], [np.nan]])
    np.testing.assert_array_equal(elementwise(f"x.to(tl.{name})", NARROW[name], x).astype(np.float64), want)


@pytest.mark.parametrize(("name", "want"), [("float16", np.inf), ("bfloat16", np.inf), ("float8e4nv", 448)])
def test_overflow_is_infinite_but_fp8_saturates(name, want):
    x = np.array([3.4e38, -3.4e38, np.inf], np.float32)
    assert_same(elementwise(f"x.to(tl.{name})", NARROW[name], x), [want, -want, want])


@pytest.mark.parametrize(
    ("name", "source"), [("float16", np.float32), ("bfloat16", np.float32), ("float32", np.float64)]
)
def test_rounding_toward_zero(name, source):
    x = (randn(32, dtype=np.float64) * 10.0 ** np.linspace(-9, 6, 32)).astype(source)
    nearest = x.astype(FLOATS[name])
    want = np.where(abs(nearest.astype(source)) > abs(x), np.nextafter(nearest, np.zeros_like(nearest)), nearest)
    assert_same(elementwise(f"x.to(tl.{name}, fp_downcast_rounding='rtz')", FLOATS[name], x), want)


def test_f16_without_the_conversion_instructions(monkeypatch):
    monkeypatch.setenv("LOWTIDE_TARGET", "x86-64-v2" if platform.machine() == "x86_64" else "")
    x = every(np.float16)
    assert_same(elementwise("x * 3", np.float16, x), x * np.float16(3))


@pytest.mark.parametrize("name", FLOATS)
def test_casts_between_integers_and_floats(name):
    x = (randn(300) * 40).clip(-127, 127).astype(FLOATS[name])
    assert_same(elementwise("x.to(tl.int8)", np.int8, x), x.astype(np.float64).astype(np.int8))
    n = extremes(np.int16, 0)
    assert_same(elementwise(f"x.to(tl.{name})", FLOATS[name], n), n.astype(np.float64))


def test_an_integer_is_rounded_to_bf16_once():
    just_above_a_tie = np.array([2**30 + 2**22 + 1] * 2, np.int32)
    assert_same(elementwise("x.to(tl.bfloat16)", bfloat16, just_above_a_tie), [2**30 + 2**23] * 2)


def test_minimum_and_clamp_treat_nan_as_asked():
    x, y = np.array([np.nan, 1, 5], np.float32), np.array([2, np.nan, 3], np.float32)
    assert_same(elementwise("tl.minimum(x, y)", np.float32, x, y), [2, 1, 3])
    assert_same(elementwise("tl.minimum(x, y, tl.PropagateNan.ALL)", np.float32, x, y), [np.nan, np.nan, 3])
    assert_same(elementwise("tl.clamp(x, 2.0, 4.0, tl.PropagateNan.ALL)", np.float32, x), [np.nan, 2, 4])
