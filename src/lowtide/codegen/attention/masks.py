"""Finds out what a tile of a mask does. Most tiles change no score, or rule out all of them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce

from lowtide.codegen.attention.problem import Mask, Matrices
from lowtide.codegen.matmul.product import Piece
from lowtide.dialects.core import Type, Value
from lowtide.dialects.spec import Index
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.loops import reduce_lanes
from lowtide.rewrite.terms import Term

ROWS_AT_ONCE = 8
"""This many rows share one reduction across the lanes."""


@dataclass(frozen=True)
class Summary:
    is_live: Value
    """Whether any element of the tile is not minus infinity."""
    has_effect: Value
    """Whether any element of the tile is not zero."""


def _totals(
    b: Builder,
    rows: Piece,
    step: Index,
    width: Index,
    name: str,
    zeros: Sequence[Value],
    terms: Callable[[Value, Value], Sequence[Value]],
) -> Sequence[Value]:
    """Combines the terms at each column of every `step`th row and of the last, which may count several times."""
    last, combine = b.sub(b.add(rows.start, rows.length), 1), partial(b.apply, name)
    height = min(ROWS_AT_ONCE, -(-rows.most // step) if isinstance(step, int) else rows.most)
    with b.loop(rows.start, b.add(last, step), b.mul(step, height), zeros) as loop:
        numbers = [b.min(b.add(loop.index, b.mul(step, n)), last) for n in range(height)]

        def column(at: Value) -> list[Value]:
            return [reduce(combine, each) for each in zip(*(terms(row, at) for row in numbers))]

        loop.next = [*map(combine, loop.carried, reduce_lanes(b, width, name, column))]
    return loop.results


def summarize(b: Builder, mask: Mask, type: Type, head: Value, rows: Piece, keys: Piece) -> Summary:
    never = Term(b, b.constant(-math.inf, type)).bits()

    def differences(row: Value, key: Value) -> list[Value]:
        bits = Term(b, mask.element(head, row, b.add(keys.start, key))).bits()
        return [(bits ^ never).value, bits.value]

    rows = rows if mask.step else Piece(rows.number, rows.start, 1, 1)
    found = _totals(b, rows, mask.step or 1, keys.length, "arith.ori", [b.zero(never.type)] * 2, differences)
    return Summary(*(b.compare("ne", each, 0) for each in found))


def is_bounded(b: Builder, x: Matrices, type: Type, head: Value, rows: Piece) -> Value:
    """Tests that the squares of some rows have a finite sum. The product of any two such rows is then finite."""

    def square(row: Value, column: Value) -> list[Value]:
        element = b.resize(b.load(x.row(b, head, row), [column]), type)
        return [b.mul(element, element)]

    (total,) = _totals(b, rows, 1, x.width, "arith.addf", [b.zero(type)], square)
    return b.compare("olt", total, math.inf)
