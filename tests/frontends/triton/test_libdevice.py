"""Every function of libdevice, against mpmath or exact fractions."""

import inspect
import math
import re
from fractions import Fraction

import mpmath as mp
import numpy as np
import pytest
from support import assert_same, elementwise, integers
from triton.language.extra.cuda import libdevice

from lowtide.frontends.triton.to_linalg.libdevice import find

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
RANDOM = np.random.default_rng(0)
WIDE = np.r_[RANDOM.uniform(-9, 9, 150), RANDOM.choice([-1, 1], 60) * 10 ** RANDOM.uniform(-12, 1.4, 60)]
UNIT = np.r_[RANDOM.uniform(-1, 1, 150), 1 - 10 ** RANDOM.uniform(-7, 0, 30), 10 ** RANDOM.uniform(-20, 0, 30)]
TAIL = np.r_[RANDOM.uniform(0, 1, 60), 10 ** RANDOM.uniform(-30, 0, 30)]


def erfcinv(q):
    with mp.workdps(70):
        return mp.erfinv(1 - q)


# The reference, the inputs, and the largest error in ULP for f32 and f64.
SPECIAL = {
    "sinpi": (mp.sinpi, WIDE, 1, 2),
    "cospi": (mp.cospi, WIDE, 1, 2),
    "exp10": (lambda x: 10**x, WIDE, 1, 1),
    "erfc": (mp.erfc, WIDE, 3, 5),
    "erfcx": (lambda x: mp.exp(x * x) * mp.erfc(x), np.r_[WIDE[abs(WIDE) < 9], 26.5, 40, 1e5], 1, 5),
    "erfinv": (mp.erfinv, UNIT, 1, 5),
    "erfcinv": (erfcinv, np.r_[TAIL, 1 + TAIL[:30]], 1, 5),
    "normcdf": (mp.ncdf, WIDE, 1, 5),
    "normcdfinv": (lambda p: -mp.sqrt(2) * erfcinv(2 * p), TAIL, 1, 6),
    "cyl_bessel_i0": (lambda x: mp.besseli(0, x), WIDE * 3, 1, 8),
    "cyl_bessel_i1": (lambda x: mp.besseli(1, x), WIDE * 3, 1, 8),
    "rcbrt": (lambda x: 1 / mp.cbrt(x), abs(WIDE), 2, 5),
    "tgamma": (mp.gamma, abs(WIDE), 5, 5),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", SPECIAL)
def test_special_functions(name, dtype):
    reference, x, *bounds = SPECIAL[name]
    x = x.astype(dtype)
    got = elementwise(f"libdevice.{name}(x)", dtype, x)
    with mp.workdps(30):
        exact = [reference(mp.mpf(float(each))) for each in x]
        errors = [abs(float(g) - e) / float(np.spacing(abs(dtype(e)))) for g, e in zip(got, exact)]
    assert all(error <= bounds[dtype is np.float64] for error in errors), max(errors)


@pytest.mark.parametrize(
    ("expression", "x", "want"),
    [
        ("erfinv(x)", [-1, 1, 0, 2, np.nan], [-np.inf, np.inf, 0, np.nan, np.nan]),
        ("erfcinv(x)", [0, 1, 2, -1], [np.inf, 0, -np.inf, np.nan]),
        ("normcdf(x)", [-np.inf, np.inf, 0], [0, 1, 0.5]),
        ("erfcx(x)", [-np.inf, np.inf, 0], [np.inf, 0, 1]),
        ("cyl_bessel_i1(x)", [-np.inf, 0], [-np.inf, 0]),
        ("saturatef(x)", [-1, 0.5, 2, np.nan], [0, 0.5, 1, 0]),
        ("hypot(x * 3, x * 4) + libdevice.norm3d(x, x * 2, x * 2)", [1, 2.0**100], [8, 2.0**103]),
        ("fdim(x, 1.0) + libdevice.remainder(x, 2.0) + libdevice.fmod(x, 2.0)", [-3, 5], [0, 6]),
        ("ldexp(x, libdevice.ilogb(x)) + libdevice.pow(x, 2)", [3, 8], [15, 128]),
        ("llround(x) * 10 + libdevice.llrint(x)", [2.5, -0.5], [32, -10]),
        ("isnan(x) + libdevice.isinf(x) * 2 + libdevice.signbit(x) * 4", [np.nan, -np.inf, 1], [1, 6, 0]),
        ("float2int_rd(x) + libdevice.float2uint_ru(x)", [-1.5, 1.5, np.nan], [-2, 3, 0]),
        ("float2int_rn(x)", [1e20, -1e20], [2**31, -(2**31)]),
        ("fast_tanhf(x) + libdevice.fast_expf(x) + libdevice.fast_dividef(x, 2.0)", [0, np.inf], [1, np.inf]),
    ],
)
def test_exact_values(expression, x, want):
    assert_same(elementwise(f"libdevice.{expression}", np.float32, np.array(x, np.float32)), want)


def test_integer_functions():
    x, y = (integers(-(2**31), 2**31, 99, seed=n) >> integers(0, 32, 99, seed=n + 2) for n in (0, 1))
    wanted = {
        "clz(x)": lambda a, b: 32 - (a % 2**32).bit_length(),
        "popc(x)": lambda a, b: (a % 2**32).bit_count(),
        "ffs(x)": lambda a, b: (a & -a).bit_length(),
        "brev(x)": lambda a, b: int(f"{a % 2**32:032b}"[::-1], 2),
        "mulhi(x, y)": lambda a, b: a * b >> 32,
        "mulhi(x.to(tl.int64) << 31, y.to(tl.int64) << 20)": lambda a, b: a * b >> 13,
        "mul24(x, y)": lambda a, b: ((a + 2**23) % 2**24 - 2**23) * ((b + 2**23) % 2**24 - 2**23),
        "hadd(x, y) + libdevice.rhadd(x, y)": lambda a, b: a + b,
        "sad(x, y, x.to(tl.uint32))": lambda a, b: abs(a - b) + a,
        "byte_perm(x, y, 0x5410)": lambda a, b: a % 2**16 + (b << 16),
    }
    for expression, reference in wanted.items():
        want = [reference(int(a), int(b)) % 2**32 for a, b in zip(x, y)]
        assert elementwise(f"libdevice.{expression}", np.uint32, x, y).tolist() == want, expression


def rounded(exact, mode, dtype):
    largest = Fraction(float(np.finfo(dtype).max))
    nearest = dtype(max(-largest, min(largest, exact)))
    up = mode == "u" or (mode == "z" and exact < 0)
    is_off = Fraction(float(nearest)) < exact if up else Fraction(float(nearest)) > exact
    return np.nextafter(nearest, dtype(np.inf if up else -np.inf)) if is_off else nearest


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("mode", "zdu")
def test_directed_rounding(mode, dtype):
    info, random = np.finfo(dtype), np.random.default_rng(1)
    exponents = np.c_[random.integers(-3, 3, (3, 100)), random.integers(info.minexp - 20, info.maxexp, (3, 200))]
    x, y, z = np.ldexp(random.uniform(0.5, 1, (3, 300)) * random.choice([-1, 1], (3, 300)), exponents).astype(dtype)
    operations = {
        "add_r?(x, y)": lambda a, b, c: a + b,
        "sub_r?(x, y)": lambda a, b, c: a - b,
        "mul_r?(x, y)": lambda a, b, c: a * b,
        "div_r?(x, y)": lambda a, b, c: a / b,
        "sqrt_r?(tl.abs(x))": lambda a, b, c: Fraction(math.isqrt(int(abs(a) * 4**1200)), 2**1200),
        "fma_r?(x, y, z)": lambda a, b, c: a * b + c,
    }
    for expression, reference in operations.items():
        arrays = [each[:100] if "fma" in expression and dtype is np.float64 else each for each in (x, y, z)]
        want = [rounded(reference(*(Fraction(float(v)) for v in row)), mode, dtype) for row in zip(*arrays)]
        np.testing.assert_array_equal(
            elementwise("libdevice." + expression.replace("?", mode), dtype, *arrays), want, expression
        )
    n = random.integers(-(2**63), 2**63, 99) >> random.integers(0, 50, 99)
    name = "float" if dtype is np.float32 else "double"
    assert_same(
        elementwise(f"libdevice.ll2{name}_r{mode}(x)", dtype, n), [rounded(Fraction(int(v)), mode, dtype) for v in n]
    )


def test_rounding_to_nearest_is_never_fused():
    x = np.full(2, 1 + 2**-13, np.float32)
    assert_same(elementwise("libdevice.mul_rn(x, x) - 1", np.float32, x), [2**-12] * 2)


def test_every_symbol_is_known():
    symbols = re.findall(r'"(__nv_\w+)"', inspect.getsource(libdevice))
    assert len(symbols) > 300 and [symbol for symbol in symbols if find(symbol) is None] == []
