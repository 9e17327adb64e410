"""Looks at a tile of a mask before any key is read. Most tiles change no score, or rule out all of them."""

import math
from dataclasses import dataclass
from functools import reduce

from lowtide.codegen.attention.problem import Mask
from lowtide.codegen.matmul.product import Piece
from lowtide.dialects import types
from lowtide.dialects.core import Type, Value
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


def summarize(b: Builder, mask: Mask, type: Type, head: Value, rows: Piece, keys: Piece) -> Summary:
    word, last = types.integer(types.bits(type)), b.sub(b.add(rows.start, rows.length), 1)
    never, step = Term(b, b.constant(-math.inf, type)).bits(), mask.step or 1
    stop = b.add(last, step) if mask.step else b.add(rows.start, 1)
    height = 1 if not mask.step else min(ROWS_AT_ONCE, -(-rows.most // step) if isinstance(step, int) else rows.most)
    with b.loop(rows.start, stop, b.mul(step, height), [b.zero(word)] * 2) as loop:
        numbers = [b.min(b.add(loop.index, b.mul(step, n)), last) for n in range(height)]

        def differences(key: Value) -> list[Value]:
            bits = [Term(b, mask.element(head, row, b.add(keys.start, key))).bits() for row in numbers]
            return [reduce(lambda x, y: x | y, each).value for each in ([x ^ never for x in bits], bits)]

        found = reduce_lanes(b, keys.length, "arith.ori", differences)
        loop.next = [b.apply("arith.ori", *pair) for pair in zip(loop.carried, found)]
    return Summary(*(b.compare("ne", each, 0) for each in loop.results))
