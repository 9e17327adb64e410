"""libdevice's functions on floats, by the name of the f64 version. That of the f32 version ends in `f`."""

import math
from collections.abc import Callable
from functools import partial, reduce

from lowtide.codegen.floats import special
from lowtide.dialects import types
from lowtide.dialects.core import Type
from lowtide.rewrite.terms import Term, in_f64

Formula = Callable[..., Term]

_MATH = (
    "acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh erf erfc exp exp2 expm1 floor fma log log10 "
    "log1p log2 round rsqrt sin sinh sqrt tan tanh trunc"
)
_RENAMED = {
    "fabs": "math.absf",
    "pow": "math.powf",
    "rint": "math.roundeven",
    "nearbyint": "math.roundeven",
    "fmod": "arith.remf",
    "fdivide": "arith.divf",
}
_C_LIBRARY = "j0 j1 jn y0 y1 yn lgamma tgamma nextafter remainder ldexp scalbn logb"


def _op(name: str) -> Formula:
    return lambda x, *rest: x.apply(name, *rest)


def _libm(name: str, *operands: Term, result: Type | None = None) -> Term:
    b, type = operands[0].b, next(x.type for x in operands if types.is_float(x.type))
    callee = f"{name}f" if types.bits(type) == 32 else name
    return Term(
        b,
        b.value(
            "rt.libm", [[x.value for x in operands]], types.like(type, result or types.element(type)), callee=callee
        ),
    )


def to_integer(x: Term, type: Type, *, signed: bool = True) -> Term:
    """Converts a float to an integer by truncating and saturating. NaN gives 0."""
    limit = 1 << types.bits(type) - signed
    whole = x.convert("arith.fptosi" if signed else "arith.fptoui", type)
    clamped = (x >= float(limit)).choose(limit - 1, (x <= float(-limit * signed)).choose(-limit * signed, whole))
    return x.is_nan().choose(0, clamped)


def _test(condition: Callable[[Term], Term], *names: str) -> dict[str, Formula]:
    return dict.fromkeys(names, lambda x: condition(x).cast(types.i32, signed=False))


def _norm(*sides: Term) -> Term:
    if types.bits(sides[0].type) == 64:
        return reduce(partial(_libm, "hypot"), sides)
    length = in_f64(lambda *wide: reduce(Term.__add__, (x * x for x in wide)).apply("math.sqrt"))(*sides)
    return reduce(lambda x, y: x | y, (abs(x).equals(math.inf) for x in sides)).choose(math.inf, length)


def _exp10(x: Term) -> Term:
    if types.bits(x.type) == 64:
        return x.constant(10.0).apply("math.powf", x)
    return in_f64(lambda wide: (wide * math.log(10)).apply("math.exp"))(x)


FUNCTIONS: dict[str, Formula] = {
    **{name: _op(f"math.{name}") for name in _MATH.split()},
    **{name: _op(op) for name, op in _RENAMED.items()},
    **{name: partial(_libm, name) for name in _C_LIBRARY.split()},
    **{name: in_f64(getattr(special, name)) for name in ("sinpi", "cospi", "erfcx", "erfinv", "erfcinv", "normcdf")},
    **{f"cyl_bessel_i{order}": in_f64(partial(special.bessel_i, order)) for order in (0, 1)},
    **dict.fromkeys(("hypot", "norm3d", "norm4d"), _norm),
    **dict.fromkeys(("rhypot", "rnorm3d", "rnorm4d"), in_f64(lambda *sides: 1.0 / _norm(*sides))),
    **_test(Term.is_nan, "isnan", "isnand"),
    **_test(lambda x: abs(x).equals(math.inf), "isinf", "isinfd"),
    **_test(lambda x: abs(x) < math.inf, "finite", "isfinited"),
    **_test(lambda x: x.bits() < 0, "signbit", "signbitd"),
    "exp10": _exp10,
    "fdim": lambda x, y: (x <= y).choose(0.0, x - y),
    "frsqrt_rn": in_f64(_op("math.rsqrt")),
    "ilogb": partial(_libm, "ilogb", result=types.i32),
    "llrint": lambda x: to_integer(x.apply("math.roundeven"), types.i64),
    "llround": lambda x: to_integer(x.apply("math.round"), types.i64),
    "normcdfinv": in_f64(lambda p: special.erfcinv(p * 2.0) * -math.sqrt(2) + 0.0),
    "powi": in_f64(lambda x, n: x.apply("math.powf", n.convert("arith.sitofp", types.f64))),
    "rcbrt": lambda x: 1.0 / x.apply("math.cbrt"),
    "rcp64h": lambda x: 1.0 / x,
    "saturate": lambda x: (x > 0.0).choose(x.at_most(1.0), 0.0),
}
