"""Writes attention for fewer rows than would fill a vector, as in a step of decoding.

Here the lanes run along a key for its scores, and then along the keys for the softmax. Keys and values are read once,
where they lie, for all the rows that share them.
"""

import math
from collections.abc import Sequence
from functools import reduce

from lowtide.codegen.attention.forward import ForwardWriter
from lowtide.codegen.attention.problem import Attention
from lowtide.codegen.attention.softmax import shift, weight
from lowtide.codegen.attention.tiles import round_up
from lowtide.codegen.matmul.packing import scratch
from lowtide.codegen.matmul.tiles import choose_tile
from lowtide.dialects import types
from lowtide.dialects.core import Value
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.loops import reduce_lanes
from lowtide.rewrite.terms import Term
from lowtide.target import Target

KEYS = 128
"""A block has this many keys."""
AT_ONCE = 4
"""The scores of this many keys share their reduction across the lanes."""


def write_forward(b: Builder, a: Attention, target: Target) -> None:
    """Writes the form that suits the number of rows, or both forms if that is dynamic."""
    few = target.lanes // 2 if a.operands["key"].width % AT_ONCE == 0 else 0

    def write(writer: ForwardWriter) -> list[Value]:
        writer.write()
        return []

    b.branch(
        b.compare("sle", a.rows, few) if few else b.negate(b.all()),
        lambda: write(_DecodingWriter(b, a, target, few, KEYS)),
        lambda: write(ForwardWriter(b, a, target)),
    )


def _sums(b: Builder, vectors: Sequence[Value]) -> Value:
    """Returns a vector with the sum of each of some vectors, which are a power of two in number."""

    def neighbours(x: Value, y: Value, lanes: int) -> Value:
        return b.add(*(b.shuffle(x, y, range(start, lanes, 2)) for start in (0, 1)))

    count, lanes = len(vectors), types.count(vectors[0].type)
    while len(vectors) > 1:
        vectors = [neighbours(x, y, 2 * lanes) for x, y in zip(vectors[::2], vectors[1::2])]
    (sums,) = vectors
    while (lanes := types.count(sums.type)) > count:
        sums = neighbours(sums, sums, lanes)
    return sums


class _DecodingWriter(ForwardWriter):
    def packed_queries(self) -> Value:
        return self.packed(self.query, self.rows)

    def weights(self) -> Value:
        b, keys, depth = self.b, self.keys, self.key.width
        scores, lanes = scratch(b, self.type, self.rows.most, round_up(keys.most, AT_ONCE)), math.gcd(self.lanes, depth)
        source, lanes = self.in_place(self.key), max(lanes, AT_ONCE)
        with b.loop(0, keys.length, AT_ONCE) as loop, b.loops([self.rows.length]) as (row,):
            query = [self.read(self.queries, [row, at], lanes) for at in range(0, depth, lanes)]

            def products(key: Value) -> Value:
                parts = [self.read(source, [key, at], lanes).value for at in range(0, depth, lanes)]
                return reduce(b.add, (b.mul(x.value, b.resize(y, self.type)) for x, y in zip(query, parts)))

            numbers = [b.min(b.add(loop.index, n), b.sub(keys.length, 1)) for n in range(AT_ONCE)]
            self.put(Term(b, _sums(b, [*map(products, numbers)])), scores, [row, loop.index])
        with b.loops([self.rows.length]) as (row,):
            self.soften_row(scores, row)
        return scores

    def soften_row(self, scores: Value, row: Value) -> None:
        b, a, keys, number = self.b, self.a, self.keys, self.b.add(self.rows.start, row)

        def score(key: Value) -> list[Value]:
            x = Term(b, b.load(scores, [row, key])) * a.scale
            if a.mask:
                x += Term(b, a.mask.element(self.head, number, b.add(keys.start, key)))
            if a.is_causal:
                x = (Term(b, b.add(keys.start, key)) <= Term(b, self.token(number))).choose(x, -math.inf)
            b.store(x.value, scores, [row, key])
            return [x.value]

        def power(key: Value) -> list[Value]:
            x = weight(Term(b, b.load(scores, [row, key])) - offset)
            b.store(x.value, scores, [row, key])
            return [x.value]

        old = Term(b, b.load(self.tops, [row]))
        top = old.at_least(Term(b, *reduce_lanes(b, keys.length, "arith.maxnumf", score)))
        offset = shift(top)
        decay, added = weight(old - offset), Term(b, *reduce_lanes(b, keys.length, "arith.addf", power))
        total = Term(b, b.load(self.totals, [row])).mul_add(decay, added)
        for x, buffer in ((top, self.tops), (decay, self.decays), (total, self.totals)):
            b.store(x.value, buffer, [row])

    def add_values(self, weights: Value) -> None:
        b, value = self.b, self.value

        def widening(total: Value, xs: Sequence[Value], ys: Sequence[Value]) -> Value:
            return b.apply("llvm.intr.fmuladd", xs[0], b.resize(ys[0], self.type), total)

        tile = choose_tile(self.target, self.type, self.rows.most, value.width, pads=False)
        sums = b.corner(self.sums, [self.rows.most, value.width])
        self.multiply(
            [weights, self.in_place(value), sums], self.rows, self.keys.length, tile, adds=True, update=widening
        )
