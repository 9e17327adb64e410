import math

import numpy as np
import pytest
from support import assert_same, elementwise

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

# The expression, its reference in f64, and the largest error in ULP that the docs promise.
FUNCTIONS = {
    "tl.exp(x)": (np.exp, 3),
    "tl.exp2(x)": (np.exp2, 3),
    "tl.log(x)": (np.log, 1),
    "tl.log2(x)": (np.log2, 2),
    "tl.sin(x)": (np.sin, 3),
    "tl.cos(x)": (np.cos, 3),
    "tl.erf(x)": (np.vectorize(math.erf), 7),
    "libdevice.tanh(x)": (np.tanh, 7),
    "libdevice.tan(x)": (np.tan, 4),
    "libdevice.atan(x)": (np.arctan, 2),
    "libdevice.asin(x)": (np.arcsin, 4),
    "libdevice.acos(x)": (np.arccos, 4),
    "libdevice.log1p(x)": (np.log1p, 2),
    "libdevice.log10(x)": (np.log10, 1),
    "libdevice.expm1(x)": (np.expm1, 1),
    "libdevice.cbrt(x)": (np.cbrt, 1),
    "libdevice.sinh(x)": (np.sinh, 1),
    "libdevice.cosh(x)": (np.cosh, 1),
    "libdevice.asinh(x)": (np.arcsinh, 1),
    "libdevice.acosh(x)": (np.arccosh, 1),
    "libdevice.atanh(x)": (np.arctanh, 1),
    "tl.sqrt(x)": (np.sqrt, 0.5),
    "tl.rsqrt(x)": (lambda x: 1 / np.sqrt(x), 1.5),
}


def samples():
    random = np.random.default_rng(0)
    any_bits = random.integers(0, 2**32, 60_000, np.uint32).view(np.float32)
    ordinary = [random.uniform(-limit, limit, 30_000) for limit in (2, 10, 150)]
    edges = [
        0.0,
        -0.0,
        np.inf,
        -np.inf,
        np.nan,
        1,
        -1,
        1e-45,
        88.72,
        88.73,
        -87.4,
        -103.9,
        -104,
        127.99,
        128,
        -149,
        2**24,
    ]
    return np.concatenate([any_bits, *ordinary, np.arange(1, 3000) * np.pi / 2, edges]).astype(np.float32)


def assert_within(got, exact, bound):
    rounded = exact.astype(got.dtype)
    is_special = ~np.isfinite(rounded) | (exact == 0)
    assert_same(got[is_special], rounded[is_special])
    assert (abs(got - exact) / np.spacing(abs(rounded)))[~is_special].max() <= bound


@pytest.mark.parametrize("expression", FUNCTIONS)
def test_error_bounds_and_edge_values(expression, path):
    (reference, bound), x = FUNCTIONS[expression], samples()
    assert_within(elementwise(expression, np.float32, x), reference(x.astype(np.float64)), bound)


def test_results_that_should_be_exact_are():
    n = np.arange(-149, 128, dtype=np.float32)
    powers = np.ldexp(np.float32(1), n.astype(int))
    np.testing.assert_array_equal(elementwise("tl.exp2(x)", np.float32, n), powers)
    np.testing.assert_array_equal(elementwise("tl.log2(x)", np.float32, powers), n)
    assert elementwise("tl.exp(x)", np.float32, np.zeros(2, np.float32))[0] == 1


@pytest.mark.parametrize("expression", FUNCTIONS)
def test_f64(expression):
    x = np.linspace(0.01, 9, 100)
    np.testing.assert_allclose(elementwise(expression, np.float64, x), FUNCTIONS[expression][0](x), rtol=1e-15)


@pytest.mark.parametrize(("name", "reference", "bound"), [("pow", np.power, 1), ("atan2", np.arctan2, 3)])
def test_functions_of_two_arguments(name, reference, bound):
    edges = np.array([0, 0.5, 1, 2, 3, 2.5, 1e30, np.inf, np.nan], np.float32)
    x, y = (
        np.r_[each.ravel(), noise]
        for each, noise in zip(np.meshgrid(*[np.r_[edges, -edges]] * 2), samples()[60_000:120_000].reshape(2, -1))
    )
    assert_within(
        elementwise(f"libdevice.{name}(x, y)", np.float32, x, y), reference(x.astype(float), y.astype(float)), bound
    )


@pytest.mark.parametrize(("name", "bound"), [("exp", 2), ("log", 2), ("log2", 2)])
def test_inlined_f64(name, bound, path):
    random = np.random.default_rng(0)
    x = np.r_[
        random.integers(0, 2**64, 9000, np.uint64).view(float),
        random.uniform(-750, 750, 9000),
        samples()[60_000:70_000],
        0,
        1,
    ]
    assert_within(elementwise(f"tl.{name}(x)", float, x), getattr(np, name)(x.astype(np.longdouble)), bound)
