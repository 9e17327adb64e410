"""Folds: identities that give an op's result as a constant or a value that already exists."""

import operator
from collections.abc import Callable, Mapping, Sequence

from lowtide.dialects import types
from lowtide.dialects.arith import Number, constant, constant_int, signed, unsigned
from lowtide.dialects.core import Attribute, Type, Value, producer
from lowtide.dialects.spec import SPECS

Folded = Value | Number | None


def _truncating_division(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_EVALUATE: dict[str, Callable[[int, int], int | None]] = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
    "arith.andi": operator.and_,
    "arith.ori": operator.or_,
    "arith.xori": operator.xor,
    "arith.minsi": min,
    "arith.maxsi": max,
    "arith.minui": min,
    "arith.maxui": max,
    "arith.divsi": lambda a, b: _truncating_division(a, b) if b else None,
    "arith.remsi": lambda a, b: a - b * _truncating_division(a, b) if b else None,
    "arith.divui": lambda a, b: a // b if b else None,
    "arith.remui": lambda a, b: a % b if b else None,
}
_COMMUTATIVE = frozenset(
    f"arith.{name}" for name in ("addi", "muli", "andi", "ori", "xori", "minsi", "maxsi", "minui", "maxui")
)
_NEUTRAL = {
    "arith.addi": 0,
    "arith.subi": 0,
    "arith.muli": 1,
    "arith.andi": -1,
    "arith.ori": 0,
    "arith.xori": 0,
    "arith.shli": 0,
    "arith.shrsi": 0,
    "arith.shrui": 0,
    "arith.divsi": 1,
    "arith.divui": 1,
    "arith.minui": -1,
}
"""For each op, the right identity n, such that `x op n = x`."""
_ABSORBING = {"arith.muli": 0, "arith.andi": 0, "arith.ori": -1, "arith.minui": 0}
"""For each op, the absorbing element n, such that `x op n = n`."""
_IDEMPOTENT = frozenset(f"arith.{name}" for name in ("andi", "ori", "minsi", "maxsi", "minui", "maxui"))
"""The ops for which `x op x = x`."""


def _binary(name: str, x: Value, y: Value, type: Type) -> Folded:
    a, b = constant_int(x), constant_int(y)
    if a is not None and b is not None and name in _EVALUATE:
        return _EVALUATE[name](*((unsigned(a, type), unsigned(b, type)) if name.endswith("ui") else (a, b)))
    if a is not None and name in _COMMUTATIVE:
        x, y, b = y, x, a
    if b is None:
        return None if x is not y else x if name in _IDEMPOTENT else 0 if name == "arith.subi" else None
    return x if _NEUTRAL.get(name) == b else b if _ABSORBING.get(name) == b else None


def _compare(predicate: str, x: Value, y: Value) -> Folded:
    a, b = (0, 0) if x is y else (constant_int(x), constant_int(y))
    if a is None or b is None:
        return None
    if predicate[0] == "u":
        a, b = unsigned(a, x.type), unsigned(b, x.type)
    return int(getattr(operator, predicate[-2:])(a, b))


def _select(condition: Value, yes: Value, no: Value) -> Folded:
    known = constant(condition)
    return yes if yes is no or known else None if known is None else no


def _integer_cast(name: str, x: Value, type: Type) -> Folded:
    if (number := constant_int(x)) is not None:
        return signed(unsigned(number, x.type) if name.endswith("ui") else number, type)
    inner = producer(x, "arith.index_cast", "arith.extsi", "arith.extui")
    if inner and types.same(inner.operands[0].type, type) and types.bits(x.type) >= types.bits(type):
        return inner.operands[0]
    return None


def _round_trip(name: str, x: Value, type: Type) -> Folded:
    if types.same(x.type, type):
        return x
    inner = producer(x, name)
    return (
        inner.operands[0]
        if inner and len(inner.operands) == len(inner.results) == 1 and types.same(inner.operands[0].type, type)
        else None
    )


_INTEGER_CASTS = frozenset(f"arith.{name}" for name in ("extsi", "extui", "trunci", "index_cast", "index_castui"))
_REVERSIBLE = frozenset(
    {"arith.bitcast", "builtin.unrealized_conversion_cast", "tt.bitcast", "llvm.bitcast", "memref.cast"}
)
_POINTER_SUMS = ("ptr.ptr_add", "tt.addptr")
_SPREADS = ("vector.broadcast", "tensor.splat", "tt.splat", "tt.broadcast", "tt.reshape", "tt.expand_dims")
FOLDABLE = frozenset(
    {*_EVALUATE, *_NEUTRAL, "arith.cmpi", "arith.select", *_INTEGER_CASTS, *_REVERSIBLE, *_POINTER_SUMS, *_SPREADS}
)


def fold(name: str, operands: Sequence[Value], type: Type, properties: Mapping[str, Attribute]) -> Folded:
    """Returns the constant or existing value that an op with one result equals, or None if it has to be computed."""
    if name not in FOLDABLE:
        return None
    if types.is_tensor(type) and types.DYNAMIC in types.shape(type) and name not in _REVERSIBLE:
        return None  # No constant has such a type.
    if name in _EVALUATE or name in _NEUTRAL:
        return _binary(name, operands[0], operands[1], type)
    if name == "arith.cmpi":
        return _compare(SPECS[name].properties["predicate"].decode(properties["predicate"]), *operands)
    if name == "arith.select":
        return _select(*operands)
    if name in _INTEGER_CASTS:
        return _integer_cast(name, operands[0], type)
    if name in _REVERSIBLE and len(operands) == 1:
        return _round_trip(name, operands[0], type)
    if name in _POINTER_SUMS and constant(operands[1]) == 0 and types.same(operands[0].type, type):
        return operands[0]
    if name in _SPREADS:
        return constant(operands[0])
    return None
