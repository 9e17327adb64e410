import math

import numpy as np
import pytest
from support import elementwise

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


@pytest.mark.parametrize("expression", FUNCTIONS)
def test_error_bounds_and_edge_values(expression, path):
    reference, bound = FUNCTIONS[expression]
    x = samples()
    got, exact = elementwise(expression, np.float32, x), reference(x.astype(np.float64))
    rounded = exact.astype(np.float32)
    is_special = ~np.isfinite(rounded) | (exact == 0)
    np.testing.assert_array_equal(got[is_special], rounded[is_special])
    np.testing.assert_array_equal(np.signbit(got[exact == 0]), np.signbit(exact[exact == 0]))
    assert (abs(got - exact) / np.spacing(abs(rounded)))[~is_special].max() <= bound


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
