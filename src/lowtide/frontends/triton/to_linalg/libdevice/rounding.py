"""Implements libdevice's rounding modes: `_rn` to nearest, `_rz` toward zero, `_rd` down and `_ru` up.

The CPU stays in its default mode. A result is rounded to nearest, the sign of its error is found
exactly, and it is then moved to its neighbour if it fell on the wrong side. f32 goes through f64.
"""

import math
import re
from collections.abc import Callable
from functools import partial

from lowtide.codegen.floats.libdevice import to_integer
from lowtide.dialects import types
from lowtide.rewrite.terms import Term

TINY, SCALE = 2.0**-800, 2.0**200
"""Below TINY an error term could underflow, so it is computed at a larger scale."""

Rounded = tuple[Term, Term]
"""A rounded result is the nearest f64, and a number with the sign of the exact result minus that f64."""


def _exact(name: str, x: Term, y: Term) -> Term:
    """Builds an op that must not be fused with its neighbours."""
    return Term(x.b, x.b.apply(name, x.value, y.value, fastmath=("none",)))


def _sum(x: Term, y: Term) -> Rounded:
    add, subtract = partial(_exact, "arith.addf"), partial(_exact, "arith.subf")
    x_leads = abs(x) > abs(y)
    total = add(x, y)
    return total, subtract(x_leads.choose(y, x), subtract(total, x_leads.choose(x, y)))


def _product(x: Term, y: Term) -> Rounded:
    product, x_leads = _exact("arith.mulf", x, y), abs(x) > abs(y)
    scale = (abs(product) < TINY).choose(x.constant(SCALE), 1.0)
    error = x_leads.choose(x, y).apply("math.fma", x_leads.choose(y, x) * scale, -product * scale)
    vanished = product.equals(0.0) & x.compare("one", 0.0) & y.compare("one", 0.0)
    return product, vanished.choose(x.constant(1.0).apply("math.copysign", product), error)


def _quotient(x: Term, y: Term) -> Rounded:
    quotient, scale = x / y, (abs(x) < TINY).choose(x.constant(SCALE), 1.0)
    rest = (-quotient * scale).apply("math.fma", y, x * scale)
    return quotient, (y < 0.0).choose(-rest, rest)


def _root(x: Term) -> Rounded:
    root, scale = x.apply("math.sqrt"), (x < TINY).choose(x.constant(SCALE), 1.0)
    return root, (-root * scale).apply("math.fma", root * scale, x * scale * scale)


def _fused(x: Term, y: Term, z: Term) -> Rounded:
    """Computes an fma by Boldo and Muller's method, which is exact unless the product overflows or underflows."""
    result, high = x.apply("math.fma", y, z), _exact("arith.mulf", x, y)
    small, smallest = _sum(z, x.apply("math.fma", y, -high))
    large, middle = _sum(high, small)
    overflowed = abs(result).equals(math.inf) & (abs(x) < math.inf) & (abs(y) < math.inf) & (abs(z) < math.inf)
    return result, overflowed.choose(-result, large - result + middle + smallest)


def _directed(mode: str, nearest: Term, error: Term) -> Term:
    if mode == "n":
        return nearest
    bits = nearest.bits()
    is_negative = bits < 0
    is_short = is_negative.choose(error < 0.0, error > 0.0)
    is_long = is_negative.choose(error > 0.0, error < 0.0)
    inward = is_long.choose(bits - 1, bits)
    if mode != "z":
        outward = is_short.choose(bits + 1, bits)
        inward = is_negative.choose(*((outward, inward) if mode == "d" else (inward, outward)))
    return inward.bitcast(types.element(nearest.type))


def _narrow(mode: str, x: Term) -> Term:
    nearest = x.convert("arith.truncf", types.f32)
    return _directed(mode, nearest, x - nearest.convert("arith.extf", types.f64))


_OPERATIONS: dict[str, Callable[..., Rounded]] = {
    "add": _sum,
    "sub": lambda x, y: _sum(x, -y),
    "mul": _product,
    "div": _quotient,
    "rcp": lambda x: _quotient(x.constant(1.0), x),
    "sqrt": _root,
    "fma": _fused,
}


_NEAREST: dict[str, Callable[..., Term]] = {
    **{name: partial(_exact, f"arith.{name}f") for name in ("add", "sub", "mul", "div")},
    "rcp": lambda x: 1.0 / x,
    "sqrt": lambda x: x.apply("math.sqrt"),
    "fma": lambda x, y, z: x.apply("math.fma", y, z),
}


def _compute(operation: str, mode: str, *operands: Term) -> Term:
    if mode == "n":
        return _NEAREST[operation](*operands)
    if types.bits(operands[0].type) == 32:
        return _narrow(mode, _compute(operation, mode, *(x.convert("arith.extf", types.f64) for x in operands)))
    if mode == "d" and operation in ("add", "sub", "fma"):  # This way round, an exact zero comes out negative.
        negated = [x if (operation, n) == ("fma", 1) else -x for n, x in enumerate(operands)]
        return -_compute(operation, "u", *negated)
    return _directed(mode, *_OPERATIONS[operation](*operands))


_INTEGERS = {"int": types.i32, "uint": types.i32, "ll": types.i64, "ull": types.i64}
_TO_WHOLE = {"n": "math.roundeven", "z": "math.trunc", "d": "math.floor", "u": "math.ceil"}


def _convert(source: str, target: str, mode: str, x: Term) -> Term:
    if target in _INTEGERS:
        return to_integer(x.apply(_TO_WHOLE[mode]), _INTEGERS[target], signed=target[0] != "u")
    if source in _INTEGERS:
        cast = "arith.uitofp" if source[0] == "u" else "arith.sitofp"
        if mode == "n":
            return x.convert(cast, types.f32 if target == "float" else types.f64)
        whole = x.cast(types.i64, signed=source[0] != "u")
        x = _directed(
            mode, *_sum((whole & -(1 << 32)).convert(cast, types.f64), (whole & 0xFFFFFFFF).convert(cast, types.f64))
        )
    return _narrow(mode, x) if target == "float" else x


def find(name: str) -> Callable[..., Term] | None:
    if match := re.fullmatch(r"(?:[fd](add|sub|mul|div|rcp|sqrt)|(fma)f?)_r([nzdu])", name):
        return partial(_compute, match[1] or match[2], match[3])
    if match := re.fullmatch(r"([a-z]+)2([a-z]+)_r([nzdu])", name):
        return partial(_convert, match[1], match[2], match[3])
    return None
