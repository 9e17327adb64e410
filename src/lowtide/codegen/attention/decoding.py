"""Writes attention for fewer rows than would fill a vector, as in a step of decoding.

Here the lanes run along a key for its scores, and then along the keys for the softmax. Keys and values are read once,
where they lie, for all the rows that share them.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce

from lowtide.codegen.attention.forward import ForwardWriter
from lowtide.codegen.attention.problem import Attention
from lowtide.codegen.attention.softmax import shift, weight
from lowtide.codegen.attention.tiles import round_up
from lowtide.codegen.matmul.packing import fill, scratch
from lowtide.codegen.matmul.tiles import choose_tile
from lowtide.dialects import ptr, types
from lowtide.dialects.core import Value
from lowtide.rewrite.builder import Builder, simplest
from lowtide.rewrite.loops import ceiling, each_lane, reduce_lanes
from lowtide.rewrite.terms import Term
from lowtide.target import Target

KEYS = 128
"""A block has this many keys."""
LEAST_PART, ENOUGH_TASKS = 128, 16
"""With fewer heads than `ENOUGH_TASKS`, threads share a head's keys, in parts of at least `LEAST_PART`.

The parts take the blocks in turn, so they stay equal when a mask rules out the end of a cache.
"""
AT_ONCE = 4
"""The scores of this many keys share their reduction across the lanes."""
KEYS_AHEAD = 8
"""Keys are prefetched this many rows ahead."""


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
    def write(self) -> None:
        """Writes a task for each part of each head's keys, and then a loop that merges the parts' states."""
        b, rows, width = self.b, self.row_blocks.most, self.value.width
        heads = b.mul(self.a.heads, self.row_blocks.count)
        parts = simplest(b.max(b.min(b.div(self.a.keys, LEAST_PART), ceiling(b, ENOUGH_TASKS, b.max(heads, 1))), 1))
        if parts == 1:
            return super().write()
        pitch, self.rows = width + 2, self.row_blocks.piece(b, b.index(0))
        memory = b.value("rt.allocate", [b.mul(b.mul(heads, parts), rows * pitch * types.size(self.type))], ptr.POINTER)

        def state(task: Value) -> Value:
            """Each row has its sums, and then its top and its total."""
            return b.view(b.buffer_at(memory, self.type), b.mul(task, rows * pitch), [rows, pitch], [pitch, 1])

        with b.parallel(b.mul(heads, parts), b.div(self.work(rows), parts)) as task:
            self.head, saved = b.apply("arith.divui", task, parts), state(task)
            self.start()
            self.attend(b.apply("arith.remui", task, parts), parts)
            fill(b, saved, [self.rows.length, width], lambda *at: b.load(self.sums, at))
            with b.loops([self.rows.length]) as (row,):
                for column, buffer in enumerate((self.tops, self.totals), width):
                    b.store(b.load(buffer, [row]), saved, [row, b.index(column)])
        with b.parallel(heads, b.mul(parts, rows * pitch // self.lanes)) as self.head:
            self.start()
            with b.loops([parts, self.rows.length]) as (part, row):
                self.merge(state(b.add(b.mul(self.head, parts), part)), row)
            self.finish()
        b.op("rt.release", [memory])

    def merge(self, saved: Value, row: Value) -> None:
        b, width = self.b, self.value.width
        top, total = (Term(b, b.load(saved, [row, b.index(column)])) for column in (width, width + 1))
        offset, decay = self.raise_top(row, top)
        share = weight(top - offset)
        b.store((decay * Term(b, b.load(self.totals, [row])) + share * total).value, self.totals, [row])
        with each_lane(b, width) as column:
            own, other = (Term(b, b.load(each, [row, column])) for each in (self.sums, saved))
            b.store((decay * own + share * other).value, self.sums, [row, column])

    def raise_top(self, row: Value, score: Term) -> tuple[Term, Term]:
        """Returns what is now subtracted from the row's scores, and the factor for what it has summed before."""
        old = Term(self.b, self.b.load(self.tops, [row]))
        top = old.at_least(score)
        self.b.store(top.value, self.tops, [row])
        return shift(top), weight(old - shift(top))

    def packed_queries(self) -> Value:
        return self.packed(self.query, self.rows)

    @contextmanager
    def each_few_keys(self) -> Iterator[Value]:
        """Yields the first of `AT_ONCE` keys in the block, after asking for their values and for later keys."""
        b, last = self.b, self.b.sub(self.a.keys, 1)
        with b.loop(0, self.keys.length, AT_ONCE) as loop:
            for n in range(AT_ONCE):
                for operand, ahead in ((self.value, n), (self.key, n + KEYS_AHEAD)):
                    operand.prefetch(b, self.head, b.min(b.add(b.add(self.keys.start, loop.index), ahead), last))
            yield loop.index

    def weights(self) -> Value:
        b, keys, depth = self.b, self.keys, self.key.width
        scores = scratch(b, self.type, self.rows.most, round_up(keys.most, AT_ONCE))
        source, lanes = self.in_place(self.key), max(math.gcd(self.lanes, depth), AT_ONCE)
        with self.each_few_keys() as first, b.loops([self.rows.length]) as (row,):
            query = [self.read(self.queries, [row, at], lanes) for at in range(0, depth, lanes)]

            def products(key: Value) -> Value:
                parts = [self.read(source, [key, at], lanes).value for at in range(0, depth, lanes)]
                return reduce(b.add, (b.mul(x.value, b.resize(y, self.type)) for x, y in zip(query, parts)))

            numbers = [b.min(b.add(first, n), b.sub(keys.length, 1)) for n in range(AT_ONCE)]
            self.put(Term(b, _sums(b, [*map(products, numbers)])), scores, [row, first])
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

        offset, decay = self.raise_top(row, Term(b, *reduce_lanes(b, keys.length, "arith.maxnumf", score)))
        added = Term(b, *reduce_lanes(b, keys.length, "arith.addf", power))
        b.store((decay * Term(b, b.load(self.totals, [row])) + added).value, self.totals, [row])
        b.store(decay.value, self.decays, [row])

    def add_values(self, weights: Value) -> None:
        b, value = self.b, self.value

        def widening(total: Value, xs: Sequence[Value], ys: Sequence[Value]) -> Value:
            return b.apply("llvm.intr.fmuladd", xs[0], b.resize(ys[0], self.type), total)

        tile = choose_tile(self.target, self.type, self.rows.most, value.width, pads=False)
        sums = b.corner(self.sums, [self.rows.most, value.width])
        self.multiply(
            [weights, self.in_place(value), sums], self.rows, self.keys.length, tile, adds=True, update=widening
        )
