"""The `linalg` dialect, and `linalg_ext` for what it lacks."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from xdsl.ir.affine import AffineBinaryOpExpr, AffineConstantExpr, AffineDimExpr

from lowtide.dialects.core import AffineExpr, AffineMap, Operation, Value
from lowtide.dialects.properties import BOOL, I64, MAP, STRING, array_of, flags
from lowtide.dialects.spec import Effect, define, operand_groups, prop

T = TypeVar("T")
_FLAG = flags("linalg.iterator_type")
_ITERATOR = replace(_FLAG, encode=lambda word: _FLAG.encode((word,)), decode=lambda attr: attr.data[0])

define(
    "linalg.generic",
    "inputs*: Ts, outputs*: Us -> Us",
    indexing_maps=array_of(MAP),
    iterator_types=array_of(_ITERATOR),
)
define("linalg.index", "-> T", "@dim attrs : T", effect=Effect.READ, dim=I64)
define("linalg.yield", "values*: Ts", "{ $values : Ts } attrs", is_terminator=True)

# These take any associative combiner, so they have no initial value. A reduction may also reorder its operands.
define("linalg_ext.reduce", "inputs*: Ts -> Us", "$inputs axis @axis region attrs : fn", axis=I64)
define("linalg_ext.scan", "inputs*: Ts -> Ts", "$inputs axis @axis region attrs : fn", axis=I64, reverse=BOOL)

# c + a @ b over the last two axes. With `packed`, each i32 of a and b holds neighbours along k of that type.
_MATMUL = "$a , $b , $c attrs : A , B , C"
define("linalg_ext.matmul", "a: A, b: B, c: C -> C", _MATMUL, packed=STRING)
# The same on buffers, into c. With `initial`, it starts from that value and does not read c.
define(
    "linalg_ext.matmul_into",
    "a: A, b: B, c: C, initial?: element(C)",
    "$a , $b , $c { from $initial } attrs : A , B , C",
    effect=Effect.WRITE,
    packed=STRING,
)
# Neighbours along the last axis as one wider element, the first in the low bits.
define("linalg_ext.group", "source: S -> T", "$source attrs : S to T")


def indexing(rank: int, *results: AffineExpr | int | None) -> AffineMap:
    """A map from `rank` loop indices. An integer stands for that loop's index, and None for 0."""
    return AffineMap(rank, 0, tuple(_expression(result) for result in results))


def _expression(result: AffineExpr | int | None) -> AffineExpr:
    if result is None:
        return AffineExpr.constant(0)
    return AffineExpr.dimension(result) if isinstance(result, int) else result


def loop_of(subscript: AffineExpr) -> int | None:
    """The loop whose index a subscript is, if it is just that."""
    return subscript.position if isinstance(subscript, AffineDimExpr) else None


def inputs(generic: Operation) -> list[tuple[Value, tuple[AffineExpr, ...]]]:
    """Each input of a `linalg.generic` with its subscripts."""
    return [
        (value, map.results) for value, map in zip(operand_groups(generic)["inputs"], prop(generic, "indexing_maps"))
    ]


def evaluate(
    subscript: AffineExpr, loops: Sequence[T], number: Callable[[int], T], apply: Callable[[str, T, T], T]
) -> T:
    """A subscript in terms of `arith` ops."""
    if isinstance(subscript, AffineDimExpr):
        return loops[subscript.position]
    if isinstance(subscript, AffineConstantExpr):
        return number(subscript.value)
    assert isinstance(subscript, AffineBinaryOpExpr)
    operands = (evaluate(side, loops, number, apply) for side in (subscript.lhs, subscript.rhs))
    return apply({"Add": "arith.addi", "Mul": "arith.muli"}[subscript.kind.name], *operands)
