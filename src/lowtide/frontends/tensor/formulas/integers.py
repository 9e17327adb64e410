"""Finds the values that an integer formula can take, and computes it in another width."""

from collections.abc import Callable, Mapping

from lowtide.dialects import types
from lowtide.dialects.core import Type
from lowtide.frontends.tensor.formulas.nodes import Formula, apply, constant, in_order
from lowtide.intervals import Interval

_CASTS = ("arith.extsi", "arith.extui", "arith.trunci")
_MODULAR = ("arith.addi", "arith.subi", "arith.xori", "arith.andi")
"""The low bits of these ops' results depend only on the low bits of their operands."""


def _masked(x: Interval, y: Interval) -> Interval | None:
    highs = [each.high for each in (x, y) if each.low >= 0]
    return Interval(0, min(highs)) if highs else None


def _shifted(x: Interval, y: Interval) -> Interval | None:
    return Interval(0, x.high >> max(y.low, 0)) if x.low >= 0 else None


_RULES: Mapping[str, Callable[..., Interval | None]] = {
    "arith.extsi": lambda x: x,
    "arith.trunci": lambda x: x,
    "arith.extui": lambda x: x,
    "arith.addi": lambda x, y: Interval(x.low + y.low, x.high + y.high),
    "arith.subi": lambda x, y: Interval(x.low - y.high, x.high - y.low),
    "arith.minsi": lambda x, y: Interval(min(x.low, y.low), min(x.high, y.high)),
    "arith.maxsi": lambda x, y: Interval(max(x.low, y.low), max(x.high, y.high)),
    "arith.select": lambda _, x, y: Interval(min(x.low, y.low), max(x.high, y.high)),
    "arith.andi": _masked,
    "arith.shrsi": _shifted,
    "arith.shrui": _shifted,
}


def interval_of(root: Formula) -> Interval:
    """Returns an interval that holds every value of an integer formula, read as signed."""
    known: dict[Formula, Interval] = {}

    def interval(x: Formula) -> Interval:
        return known.get(x) or (Interval(x.data, x.data) if x.kind == "constant" else _whole(x))

    for x in in_order([root], lambda x: x.kind in _RULES and not types.is_index(x.type)):
        found = _RULES[x.kind](*map(interval, x.operands))
        if x.kind == "arith.extui" and interval(x.operands[0]).low < 0:
            found = Interval.unsigned(types.bits(x.operands[0].type))
        known[x] = found if found and found.within(_whole(x)) else _whole(x)  # Otherwise it may have wrapped.
    return interval(root)


def _whole(x: Formula) -> Interval:
    return Interval.signed(types.bits(x.type))


def resized(x: Formula, type: Type, *, signed: bool = True) -> Formula:
    """Extends an integer, or truncates it by computing its sums in the narrower type."""
    if types.bits(x.type) <= types.bits(type):
        return x if x.type == type else apply("arith.extsi" if signed else "arith.extui", type, x)
    narrow: dict[Formula, Formula] = {}
    for each in in_order([x], lambda y: y.type == x.type and y.kind in _MODULAR):
        narrow[each] = apply(each.kind, type, *(narrow.get(y) or _truncated(y, type) for y in each.operands))
    return narrow.get(x) or _truncated(x, type)


def _truncated(x: Formula, type: Type) -> Formula:
    if x.kind == "constant":
        return constant(x.data, type)
    if x.kind in _CASTS:
        return resized(x.operands[0], type, signed=x.kind == "arith.extsi")
    return apply("arith.trunci", type, x)
