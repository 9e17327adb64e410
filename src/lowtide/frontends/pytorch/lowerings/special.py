"""Special functions. Those that Triton's libdevice has too are taken from there."""

import math

from lowtide.codegen.floats.libdevice import FUNCTIONS
from lowtide.frontends.pytorch.layouts import INTEGERS, WIDE_FLOATS
from lowtide.frontends.pytorch.lowerings.pointwise import Formula, row
from lowtide.rewrite.terms import Term, in_f64

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
"""The Bernoulli numbers of index 2, 4, 6 and so on."""
_SHIFT = 10
"""The asymptotic series of the digamma function is good to f64 from here on."""


def _digamma(x: Term) -> Term:
    """Reflects a negative argument, and steps up by the recurrence to where the series holds."""
    y = (x < 0.0).choose(1.0 - x, x)
    steps, far = sum((1.0 / (y + float(n)) for n in range(1, _SHIFT)), 1.0 / y), y + float(_SHIFT)
    series = (1.0 / (far * far)).polynomial([0.0, *(each / (2 * n) for n, each in enumerate(_BERNOULLI, 1))])
    positive = far.apply("math.log") - 0.5 / far - series - steps
    rest = x - x.apply("math.trunc")
    return (x < 0.0).choose(
        rest.equals(0.0).choose(math.nan, positive - math.pi / (rest * math.pi).apply("math.tan")), positive
    )


def _gcd(x: Term, y: Term) -> Term:
    b = x.b
    start = [abs(x).value, abs(y).value]
    return Term(
        b, b.repeat(start, lambda x, _: b.compare("ne", x, 0), lambda x, y: [b.apply("arith.remsi", y, x), x])[1]
    )


def _spherical_bessel(x: Term) -> Term:
    return abs(x).equals(math.inf).choose(0.0, x.equals(0.0).choose(1.0, x.apply("math.sin") / x))


def _finite_only(formula: Formula) -> Formula:
    """Gives NaN at the infinities, as PyTorch does."""
    return lambda x: abs(x).equals(math.inf).choose(math.nan, formula(x))


row("lgamma", FUNCTIONS["lgamma"])
row("erfinv", FUNCTIONS["erfinv"])
row("hypot", FUNCTIONS["hypot"])
row("digamma", in_f64(_digamma))
row("nextafter", FUNCTIONS["nextafter"], WIDE_FLOATS)
row("special_erfcx", FUNCTIONS["erfcx"], WIDE_FLOATS)
row("special_ndtri", FUNCTIONS["normcdfinv"], WIDE_FLOATS)
row("special_spherical_bessel_j0", _spherical_bessel, WIDE_FLOATS)
for _name in ("j0", "j1", "y0", "y1"):
    row(f"special_bessel_{_name}", _finite_only(FUNCTIONS[_name]), WIDE_FLOATS)
row("i0", _finite_only(FUNCTIONS["cyl_bessel_i0"]))
row("special_i1", _finite_only(FUNCTIONS["cyl_bessel_i1"]))
for _order in (0, 1):
    row(f"special_modified_bessel_i{_order}", _finite_only(FUNCTIONS[f"cyl_bessel_i{_order}"]), WIDE_FLOATS)
row("gcd", _gcd, INTEGERS)
row("lcm", lambda x, y: abs(x / _gcd(x, y) * y), INTEGERS)
