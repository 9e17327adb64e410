"""The `linalg` dialect, and `linalg_ext` for what it lacks."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar, cast

from xdsl.dialects.builtin import ArrayAttr, StringAttr
from xdsl.ir.affine import AffineDimExpr

from lowtide.dialects import affine, types
from lowtide.dialects.core import AffineExpr, AffineMap, Attribute, Block, Operation, Region, Value
from lowtide.dialects.properties import BOOL, I64, MAP, STRING, UNIT, array_of, keyword
from lowtide.dialects.spec import SPECS, Effect, define, operand_groups, prop

T = TypeVar("T")
_ITERATOR = keyword("linalg.iterator_type", "parallel reduction")
_ITERATORS, _WORDS = array_of(_ITERATOR), array_of(STRING)
_STRUCTURED = "inputs*: Ts, outputs*: Us -> Rs"
_OPERANDS = "attrs { ins ( $inputs : Ts ) } { outs ( $outputs : Us ) }"


def _from_words(attr: Any) -> Attribute:
    is_words = isinstance(attr, ArrayAttr) and all(isinstance(word, StringAttr) for word in attr)
    return _ITERATORS.encode(_WORDS.decode(attr)) if is_words else cast(Attribute, attr)


def _add_fill_body(op: Operation) -> None:
    block = Block(arg_types=[types.element(type) for type in op.operand_types])
    block.add_op(SPECS["linalg.yield"].cls.create(operands=block.args[:1]))
    op.add_region(Region(block))


define(
    "linalg.generic",
    _STRUCTURED,
    f"{_OPERANDS} region results",
    indexing_maps=array_of(MAP),
    iterator_types=replace(
        _ITERATORS, shorten=lambda attr: _WORDS.encode(_ITERATORS.decode(attr)), lengthen=_from_words
    ),
)
define("linalg.fill", _STRUCTURED, f"{_OPERANDS} results", regions=1, complete=_add_fill_body)
define("linalg.index", "-> T", "@dim attrs : T", effect=Effect.READ, dim=I64)
define("linalg.yield", "values*: Ts", "attrs { $values : Ts }", is_terminator=True)

# These take any associative combiner, so they have no initial value. A reduction may also reorder its operands.
define("linalg_ext.reduce", "inputs*: Ts -> Us", "$inputs axis @axis region attrs : fn", axis=I64)
define("linalg_ext.scan", "inputs*: Ts -> Ts", "$inputs axis @axis region attrs : fn", axis=I64, reverse=BOOL)

# c + a @ b over the last two axes. With `packed`, each i32 of a and b holds neighbours along k of that type.
_MATMUL = "$a , $b , $c attrs : A , B , C"
define("linalg_ext.matmul", "a: A, b: B, c: C -> C", _MATMUL, packed=STRING)
# The same on buffers, into c. With `initial`, it starts from that value and does not read c.
# With `count`, a and b have one more leading axis, and that many of their products are added.
# Each element takes its terms in order. With `unfused`, every product is rounded before it is added.
define(
    "linalg_ext.matmul_into",
    "a: A, b: B, c: C, initial?: element(C), count?: index",
    "$a , $b , $c { from $initial } { terms $count } attrs : A , B , C",
    effect=Effect.WRITE,
    packed=STRING,
    unfused=UNIT,
)
# How often each index of the result occurs among the values. Other values are left out.
define("linalg_ext.histogram", "values: S -> T", "$values attrs : S to T")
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
    names = {"Add": "arith.addi", "Mul": "arith.muli"}
    return affine.evaluate(subscript, indexing(0), loops, number, lambda kind, x, y: apply(names[kind], x, y))
