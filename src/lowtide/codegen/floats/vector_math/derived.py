"""f32 functions that follow from the elementary ones. Where the textbook formula cancels, it runs in f64."""

import math
from collections.abc import Callable

from lowtide.codegen.floats.vector_math.elementary import atan2, cos, exp, log, sin
from lowtide.rewrite.terms import Term, in_f64
from lowtide.target import Target

Formula = Callable[..., Term]


def _like_identity(formula: Formula) -> Formula:
    """Wraps a formula for f(x) = x + O(x**2) to run in f64, and to return x itself where x is tiny."""
    return lambda x, target: (abs(x) < 2.0**-25).choose(x, in_f64(formula)(x, target))


def _log1p(x: Term, target: Target) -> Term:
    total = x + 1.0
    plain = log(total, target)
    corrected = plain + (x - (total - 1.0)) / total
    return x.equals(0.0).choose(x, (abs(plain) < math.inf).choose(corrected, plain))


def _hyperbolic(x: Term, target: Target, sign: float) -> Term:
    grown = exp(abs(x), target)
    return (grown + sign / grown) * 0.5


def _power(x: Term, y: Term, target: Target) -> Term:
    size = (abs(x).equals(1.0) | y.equals(0.0)).choose(1.0, exp(y * log(abs(x), target), target))
    is_whole = y.apply("math.floor").equals(y)
    is_odd = is_whole & (y * 0.5).apply("math.floor").compare("one", y * 0.5)
    has_no_value = (x < 0.0) & (x > -math.inf) & (is_whole ^ 1)
    return has_no_value.choose(math.nan, is_odd.choose(size.apply("math.copysign", x), size))


def _other_side(x: Term) -> Term:
    return ((1.0 - x) * (1.0 + x)).apply("math.sqrt")


FUNCTIONS: dict[str, Formula] = {
    "math.log1p": _log1p,
    "math.log10": in_f64(lambda x, t: log(x, t) * (1 / math.log(10))),
    "math.expm1": _like_identity(lambda x, t: exp(x, t) - 1.0),
    "math.powf": in_f64(_power),
    "math.cbrt": in_f64(lambda x, t: exp(log(abs(x), t) * (1 / 3), t).apply("math.copysign", x)),
    "math.tan": lambda x, t: sin(x, t) / cos(x, t),
    "math.atan": lambda x, t: atan2(x, x.constant(1.0), t),
    "math.asin": lambda x, t: atan2(x, _other_side(x), t),
    "math.acos": lambda x, t: atan2(_other_side(x), x, t),
    "math.sinh": _like_identity(lambda x, t: _hyperbolic(x, t, -1.0).apply("math.copysign", x)),
    "math.cosh": in_f64(lambda x, t: _hyperbolic(x, t, 1.0)),
    "math.asinh": _like_identity(
        lambda x, t: log(abs(x) + (x * x + 1.0).apply("math.sqrt"), t).apply("math.copysign", x)
    ),
    "math.acosh": in_f64(lambda x, t: log(x + (x - 1.0).apply("math.sqrt") * (x + 1.0).apply("math.sqrt"), t)),
    "math.atanh": _like_identity(lambda x, t: log((1.0 + x) / (1.0 - x), t) * 0.5),
}
