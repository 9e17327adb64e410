"""The `linalg` dialect, and `linalg_ext` for what it lacks."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar, cast

from xdsl.dialects.builtin import ArrayAttr, StringAttr
from xdsl.ir.affine import AffineDimExpr

from lowtide.dialects import affine
from lowtide.dialects.core import AffineExpr, AffineMap, Attribute, Operation, Value
from lowtide.dialects.properties import BOOL, I64, I64_ARRAY, MAP, STRING, UNIT, array_of, keyword
from lowtide.dialects.spec import Effect, define, operand_groups, prop

T = TypeVar("T")
MAX_LOOPS = 64
_ITERATOR = keyword("linalg.iterator_type", "parallel reduction")
_ITERATORS, _WORDS = array_of(_ITERATOR), array_of(STRING)
STRUCTURED = "inputs*: Ts, outputs*: Us -> Rs"
OPERANDS = "attrs { ins ( $inputs : Ts ) } { outs ( $outputs : Us ) }"


def _from_words(attr: Any) -> Attribute:
    is_words = isinstance(attr, ArrayAttr) and all(isinstance(word, StringAttr) for word in attr)
    return _ITERATORS.encode(_WORDS.decode(attr)) if is_words else cast(Attribute, attr)


define(
    "linalg.generic",
    STRUCTURED,
    f"{OPERANDS} region results",
    indexing_maps=array_of(MAP),
    iterator_types=replace(
        _ITERATORS, shorten=lambda attr: _WORDS.encode(_ITERATORS.decode(attr)), lengthen=_from_words
    ),
)
define("linalg.index", "-> T", "@dim attrs : T", effect=Effect.READ, dim=I64)
define("linalg.yield", "values*: Ts", "attrs { $values : Ts }", is_terminator=True)
define(
    "linalg.softmax",
    "input: S, output: T -> Rs",
    "attrs dimension ( @dimension ) ins ( $input : S ) outs ( $output : T ) results",
    dimension=I64,
)
_TILES = "inner_dims_pos = @inner_dims_pos inner_tiles = #inner_tiles into $dest attrs : S -> T"
_ORDER = "{ outer_dims_perm = @outer_dims_perm }"
_TILING: dict[str, Any] = dict.fromkeys(("outer_dims_perm", "inner_dims_pos", "static_inner_tiles"), I64_ARRAY)
define(
    "linalg.pack",
    "source: S, dest: T, padding_value?: E, inner_tiles*: index -> T",
    f"$source {{ padding_value ( $padding_value : E ) }} {_ORDER} {_TILES}",
    **_TILING,
)
define("linalg.unpack", "source: S, dest: T, inner_tiles*: index -> T", f"$source {_ORDER} {_TILES}", **_TILING)

# These take any associative combiner, so they have no initial value. A reduction may also reorder its operands.
define("linalg_ext.reduce", "inputs*: Ts -> Us", "$inputs axis @axis region attrs : fn", axis=I64)
define("linalg_ext.scan", "inputs*: Ts -> Ts", "$inputs axis @axis region attrs : fn", axis=I64, reverse=BOOL)

# c + a @ b over the last two axes. With `packed`, each i32 of a and b holds neighbours along k of that type.
_MATMUL = "$a , $b , $c attrs : A , B , C"
define("linalg_ext.matmul", "a: A, b: B, c: C -> C", _MATMUL, packed=STRING)
# The same on buffers, into c. With `initial`, it starts from that value and does not read c.
# With `count`, that many products are added, whose operands lie the elements of the `shifts` in bytes after a and b.
# With `rows` or `columns`, only that many are wanted: the rest of c may stay as it is, or may get any value.
define(
    "linalg_ext.matmul_into",
    "a: A, b: B, c: C, initial?: element(C), rows?: index, columns?: index, count?: index, a_shifts?: S, b_shifts?: S",
    "$a , $b , $c { from $initial } { rows $rows } { columns $columns }"
    " { terms $count at $a_shifts , $b_shifts : S } attrs : A , B , C",
    effect=Effect.WRITE,
    packed=STRING,
)
# How often each index of the result occurs among the values. Other values are left out.
define("linalg_ext.histogram", "values: S -> T", "$values attrs : S to T")
# Neighbours along the last axis as one wider element, the first in the low bits.
define("linalg_ext.group", "source: S -> T", "$source attrs : S to T")


IN_BOUNDS = "lowtide.in_bounds"
"""Marks a generic of the compiler's own, whose subscripts need no check."""
INDEPENDENT = "lowtide.independent"
"""Marks an `scf.for` from 0 in steps of 1 that only reads and writes single elements, all in bounds, of the tensors
that it carries. No iteration touches an element that another writes, so they may run on threads or in vectors."""
SCAN = "lowtide.scan"
"""Marks an `scf.for` from 0 in steps of 1 whose last carried value is a total, which one op combines with a term at
each step. The terms may be regrouped, and no iteration reads an element that another writes."""
UNREAD = "lowtide.unread"
"""Marks a `tensor.empty` whose elements are all written before any is read, so that it needs no zeros."""
IN_PLACE = "lowtide.in_place"
"""Marks a function whose caller gives the memory for every result, with the number of leading results that
replace leading arguments.
"""
STATE = "lowtide.state"
"""Does as `IN_PLACE` does, except that the function allocates its other results of a dynamic size as usual."""
WRITTEN_AS = "lowtide.written_as"
"""The attribute that keeps the name of the op that a generic was made from, for messages."""


def mark(generic: Any, name: str, number: int | None = None) -> None:
    generic.attributes[name] = UNIT.encode(True) if number is None else I64.encode(number)


def marked(generic: Operation, name: str) -> int | None:
    attr = generic.attributes.get(name)
    return None if attr is None else int(I64.decode(attr))


def indexing(rank: int, *results: AffineExpr | int | None) -> AffineMap:
    """Returns an affine map from `rank` loop indices.

    An integer result stands for that loop's index, and None for 0.
    """
    return AffineMap(rank, 0, tuple(_expression(result) for result in results))


def _expression(result: AffineExpr | int | None) -> AffineExpr:
    if result is None:
        return AffineExpr.constant(0)
    return AffineExpr.dimension(result) if isinstance(result, int) else result


def loop_of(subscript: AffineExpr) -> int | None:
    """Returns the number of the loop if a subscript is just that loop's index, and otherwise None."""
    return subscript.position if isinstance(subscript, AffineDimExpr) else None


def is_linear(subscript: AffineExpr) -> bool:
    """Returns whether a subscript is free of divisions and remainders."""
    return affine.evaluate(
        subscript,
        indexing(0),
        [True] * MAX_LOOPS,
        lambda _: True,
        lambda kind, x, y: x and y and kind in ("Add", "Mul"),
    )


def inputs(generic: Operation) -> list[tuple[Value, tuple[AffineExpr, ...]]]:
    """Returns each input of a `linalg.generic` with its subscripts."""
    return [
        (value, map.results) for value, map in zip(operand_groups(generic)["inputs"], prop(generic, "indexing_maps"))
    ]


def evaluate(
    subscript: AffineExpr, loops: Sequence[T], number: Callable[[int], T], apply: Callable[[str, T, T], T]
) -> T:
    """Evaluates a subscript, calling `apply` with the name of the `arith` op for each sum and product."""
    names = {"Add": "arith.addi", "Mul": "arith.muli"}
    return affine.evaluate(subscript, indexing(0), loops, number, lambda kind, x, y: apply(names[kind], x, y))
