"""Elementary functions without branches or tables: in f32, and `exp` and `log` in f64 too.

The coefficients are minimax fits for relative error on the stated intervals, constant term first.
docs/triton.md lists each function's measured error.
"""

import math
from collections.abc import Callable

from lowtide.codegen.floats.vector_math.support import any_lane, call_libm, rounder, times_power_of_two
from lowtide.dialects import types
from lowtide.dialects.arith import to_bits
from lowtide.rewrite.terms import Term
from lowtide.target import Target

LN2_HIGH = 0.693359375
"""The leading bits of ln 2, so few that their product with an exponent is exact even without a fused multiply-add."""
LN2_LOW = -0.00021219444005469057
PI_HIGH, PI_LOW = float.fromhex("0x1.921fb54p+1"), 1.984187159361081e-09

_EXP = (1.0, 0.9999997, 0.49999142, 0.16667645, 0.04189885, 0.008290144)  # |x| <= ln(2) / 2
EXP2 = (1.0, 0.693147, 0.24022242, 0.055507336, 0.009671513, 0.0013264727)  # |x| <= 1/2
_LOG = (  # (log(1 + x) - x) / x**2, for 1 + x from sqrt(1/2) to sqrt(2)
    *(-0.49999988, 0.33333325, -0.25001583, 0.20001967, -0.16609049),
    *(0.1418195, -0.13243437, 0.12903754, -0.07619714),
)
_WIDE_EXP = tuple(1 / math.factorial(k) for k in range(14))
_WIDE_LOG = tuple(2 / k for k in range(3, 23, 2))
_ATAN = (  # (atan(x) / x - 1) / x**2 in x**2, |x| <= 1
    *(-0.33333153, 0.19993773, -0.14211056, 0.106660046),
    *(-0.07552213, 0.04321185, -0.016367922, 0.0029206907),
)
_SIN = (-0.1666666, 0.0083330665, -0.00019809595, 2.605761e-06)  # (sin(x) / x - 1) / x**2 in x**2, |x| <= pi / 2
_ERF = (  # erf(x) / x as a ratio in x**2, up to where erf rounds to 1
    (1.1283791, 0.19040728, 0.052748837, 0.0037656536, 0.00028488386, 2.050085e-06),
    (1.0, 0.5020768, 0.11410945, 0.014969289, 0.0011625449, 3.8091748e-05),
    3.92,
)
_TANH = (
    (1.0, 0.13382687, 0.0034974578, 2.0635824e-05, 1.3384292e-08),
    (1.0, 0.46716008, 0.025884362, 0.00032885175, 7.7902496e-07),
    9.02,
)


def exp(x: Term, target: Target) -> Term:
    limit, series = (128.0, _EXP) if types.bits(x.type) == 32 else (800.0, _WIDE_EXP)
    x = x.at_least(-limit).at_most(limit)
    rounded = x.mul_add(1 / math.log(2), rounder(x.type))
    n = rounded - rounder(x.type)
    rest = n.mul_add(-LN2_LOW, n.mul_add(-LN2_HIGH, x))
    return times_power_of_two(rest.polynomial(series), rounded, target)


def exp2(x: Term, target: Target) -> Term:
    x = x.at_least(-192.0).at_most(192.0)
    rounded = x + rounder(x.type)
    return times_power_of_two((x - (rounded - rounder(x.type))).polynomial(EXP2), rounded, target)


def _logarithm(x: Term, finish: Callable[[Term, Term], Term]) -> Term:
    """Splits x into m * 2**n with m near 1, and returns what `finish` makes of n and log(m)."""
    element = types.element(x.type)
    is_wide = types.bits(element) == 64
    mantissa, smallest = (52, 2.0**-1022) if is_wide else (23, 2.0**-126)
    is_subnormal = x < smallest
    bits = is_subnormal.choose(x * 2.0**mantissa, x).bits()
    exponent = (bits - to_bits(math.sqrt(0.5), element)).apply("arith.shrsi", mantissa)
    f = (bits - (exponent << mantissa)).bitcast(element) - 1.0
    n = is_subnormal.choose(exponent - mantissa, exponent).cast(types.i32).convert("arith.sitofp", element)
    if is_wide:  # log(1 + f) = 2 atanh(s) = f - s (f - s**2 (2/3 + 2/5 s**2 + ...))
        s = f / (f + 2.0)
        result = finish(n, s.mul_add((s * s).mul_add((s * s).polynomial(_WIDE_LOG), -f), f))
    else:
        result = finish(n, (f * f).mul_add(f.polynomial(_LOG), f))
    special = x.equals(0.0).choose(-math.inf, (x < 0.0).choose(math.nan, x))
    return ((x > 0.0) & (x < math.inf)).choose(result, special)


def log(x: Term, target: Target) -> Term:
    return _logarithm(x, lambda n, rest: n.mul_add(LN2_HIGH, n.mul_add(LN2_LOW, rest)))


def log2(x: Term, target: Target) -> Term:
    return _logarithm(x, lambda n, rest: rest.mul_add(1 / math.log(2), n))


def _odd_sigmoid(x: Term, numerator: tuple[float, ...], denominator: tuple[float, ...], limit: float) -> Term:
    size = abs(x)
    square = x * x
    ratio = size * square.polynomial(numerator) / square.polynomial(denominator)
    return (size > limit).choose(1.0, ratio.at_most(1.0)).apply("math.copysign", x)


def erf(x: Term, target: Target) -> Term:
    return _odd_sigmoid(x, *_ERF)


def tanh(x: Term, target: Target) -> Term:
    return _odd_sigmoid(x, *_TANH)


def _sine(x: Term, phase: float, name: str) -> Term:
    """Returns sin(x + phase * pi). The argument is reduced in f64, which is exact enough up to 2**24."""
    b, whole = x.b, rounder(types.f64)

    def inline() -> Term:
        wide = x.convert("arith.extf", types.f64)
        shifted = wide.mul_add(1 / math.pi, phase) + whole
        turns = shifted - whole - phase
        rest = turns.mul_add(-PI_LOW, turns.mul_add(-PI_HIGH, wide)).convert("arith.truncf", types.f32)
        square = rest * rest
        sine = (rest * square).mul_add(square.polynomial(_SIN), rest)
        result = (sine.bits() ^ shifted.bits().cast(types.i32) << 31).bitcast(types.f32)
        return result if phase else x.equals(0.0).choose(x, result)

    is_far, near = abs(x) > 2.0**24, inline()
    (result,) = b.branch(
        any_lane(b, is_far.value),
        lambda: [b.select(is_far.value, call_libm(b, name, [x.value], x.type), near.value)],
        lambda: [near.value],
    )
    return Term(b, result)


def sin(x: Term, target: Target) -> Term:
    return _sine(x, 0.0, "sinf")


def cos(x: Term, target: Target) -> Term:
    return _sine(x, 0.5, "cosf")


def atan2(y: Term, x: Term, target: Target) -> Term:
    is_steep = abs(y) > abs(x)
    low, high = is_steep.choose(abs(x), abs(y)), is_steep.choose(abs(y), abs(x))
    ratio = low.equals(high).choose(low.equals(0.0).choose(low, 1.0), low / high)  # Also for 0/0 and inf/inf.
    square = ratio * ratio
    angle = (ratio * square).mul_add(square.polynomial(_ATAN), ratio)
    angle = is_steep.choose(math.pi / 2 - angle, angle)
    return (x.bits() < 0).choose(math.pi - angle, angle).apply("math.copysign", y)


IN_BOTH_WIDTHS = ("math.exp", "math.log", "math.log2")
FUNCTIONS: dict[str, Callable[..., Term]] = {
    f"math.{function.__name__}": function for function in (exp, exp2, log, log2, erf, tanh, sin, cos, atan2)
}
