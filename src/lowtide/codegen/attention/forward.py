"""Writes attention with an online softmax.

for each head and block of rows, on threads:
  pack the queries
  for each block of keys that the masks leave:
    for each panel of the rows:
      scores = keys . queries
      raise the tops, and turn the scores into weights
    sums = sums * decay + weights . values
  result = sums / totals
"""

import math
from collections.abc import Callable

from lowtide.codegen.attention.problem import Attention
from lowtide.codegen.attention.softmax import shift, weight
from lowtide.codegen.attention.tiles import KEYS, ROWS, Scores, TileWriter
from lowtide.codegen.matmul.instructions import FUSED, Instruction, dot_instruction
from lowtide.codegen.matmul.packing import clear, fill, scratch
from lowtide.dialects import types
from lowtide.dialects.core import Value
from lowtide.dialects.spec import Index
from lowtide.rewrite.builder import Builder, simplest
from lowtide.rewrite.loops import ceiling, each_lane
from lowtide.rewrite.terms import Term
from lowtide.target import Target


class ForwardWriter(TileWriter):
    def __init__(self, b: Builder, a: Attention, target: Target, rows: int = ROWS, keys: int = KEYS) -> None:
        super().__init__(b, a, target, rows, keys)
        has_pairs = isinstance(self.key.pitch, int) and self.key.pitch % 2 == self.key.width % 2 == 0
        self.instruction: Instruction = FUSED
        if has_pairs:
            self.instruction = dot_instruction(target, self.key.element, self.value.element, self.type)

    def write(self) -> None:
        b, blocks = self.b, self.row_blocks
        with b.parallel(b.mul(self.a.heads, blocks.count), self.work(blocks.size)) as task:
            self.head = b.apply("arith.divui", task, blocks.count)
            self.rows = blocks.piece(b, b.apply("arith.remui", task, blocks.count))
            self.start()
            self.attend()
            self.finish()

    def start(self) -> None:
        """Sets up the state of the current rows, as it is before they have seen a key."""
        b = self.b
        self.tops, self.totals, self.decays = (scratch(b, self.type, self.height) for _ in range(3))
        with each_lane(b, self.height) as row:
            b.store(b.constant(-math.inf, self.type), self.tops, [row])
            b.store(b.zero(self.type), self.totals, [row])
        self.sums = self.matrix_like(self.value, self.row_blocks.most)
        clear(b, self.sums, [self.rows.length, types.shape(self.sums.type)[1]])

    def attend(self, first: Index = 0, step: Index = 1) -> None:
        self.queries = self.packed_queries()
        with self.each_tile(first, step):
            weights = self.weights()
            self.decay_sums()
            self.add_values(weights)

    def packed_queries(self) -> Value:
        return self.by_lanes(self.packed(self.query, self.rows, self.instruction))

    def weights(self) -> Value:
        """Returns the current tile's weights, and updates the tops and totals."""
        b, instruction = self.b, self.instruction
        scores = scratch(b, self.type, self.keys.most, self.height)
        matrices, mask = [self.as_left(self.key, instruction), self.queries, scores], self.mask_by_lanes()
        for first, tile in self.panels():
            self.multiply_panel(
                matrices, self.key.width // instruction.members, first, tile, instruction, self.fetch_values
            )
            self.soften(scores, mask, first, tile.width)
        return scores

    def soften(self, scores: Value, mask: Value | None, first: Value, width: int) -> None:
        b, old = self.b, self.read(self.tops, [first], width)

        def greatest(score: Scores) -> list[Value]:
            with b.loop(0, self.keys.length, 1, [old.value]) as loop:
                self.put(x := score(loop.index), scores, [loop.index, first])
                loop.next = [Term(b, loop.carried[0]).at_least(x).value]  # A NaN reaches the row through its total.
            return [*loop.results]

        top = Term(b, *self.with_scores(scores, mask, first, width, greatest))
        offset = shift(top)
        decay = weight(old - offset)
        self.put(top, self.tops, [first])
        self.put(decay, self.decays, [first])
        with b.loop(0, self.keys.length, 1, [b.zero(top.type)]) as loop:
            self.put(x := weight(self.read(scores, [loop.index, first], width) - offset), scores, [loop.index, first])
            loop.next = [b.add(loop.carried[0], x.value)]
        self.put(self.read(self.totals, [first], width).mul_add(decay, Term(b, *loop.results)), self.totals, [first])

    def decay_sums(self) -> None:
        b, sums = self.b, self.sums
        with b.when(b.compare("ne", self.keys.start, 0)):
            sizes = [self.rows.length, types.shape(sums.type)[1]]
            fill(b, sums, sizes, lambda row, column: b.mul(b.load(sums, [row, column]), b.load(self.decays, [row])))

    def add_values(self, weights: Value) -> None:
        b, value, steps = self.b, self.value, self.keys.length
        if self.instruction.member:
            pairs, source, steps = -(-self.keys.most // 2), self.in_place(value), simplest(ceiling(b, steps, 2))
            values = self.interleaved(
                lambda *at: b.load(source, at), value.width, self.matrix_like(value, pairs, types.i32)
            )
            wide, words = weights, scratch(b, types.i32, pairs, self.height)
            weights = self.interleaved(lambda *at: b.load(wide, at), self.padded_rows(), words)
        else:
            values = self.as_right(value)
        matrices = [self.transposed(weights), values, self.sums]
        self.multiply(
            matrices, self.rows, steps, self.tile_for(value), self.instruction, adds=True, before_row=self.fetch_next()
        )

    def fetch_values(self, key: Value) -> None:
        self.value.prefetch(self.b, self.head, self.b.add(self.keys.start, key))

    def fetch_next(self) -> Callable[[Value], None]:
        """Returns what asks for one row of each operand that comes after the current tile.

        That is the next block of keys. After the last, it is this task's results and what the next task starts with.
        """
        b, a, rows, keys = self.b, self.a, self.rows, self.keys
        key, row = b.add(keys.start, keys.length), b.add(rows.start, rows.length)
        is_last = b.compare("uge", key, self.seen)
        ends_head = b.all(is_last, b.compare("uge", row, a.rows))
        head = b.select(ends_head, b.min(b.add(self.head, 1), b.sub(a.heads, 1)), self.head)
        key, row = b.select(is_last, 0, key), b.select(ends_head, 0, row)

        def fetch(number: Value) -> None:
            self.key.prefetch(b, head, b.min(b.add(key, number), b.sub(a.keys, 1)))
            with b.when(is_last):
                self.query.prefetch(b, head, b.min(b.add(row, number), b.sub(a.rows, 1)))
                if result := a.operands.get("result"):
                    result.prefetch(b, self.head, b.add(rows.start, number))

        return fetch

    def finish(self) -> None:
        """Divides by the totals. A row that saw no key has a total of zero, and gives zeros."""
        b, outputs, lanes = self.b, self.a.operands, self.lanes
        with b.loop(0, self.rows.length, lanes) as loop:
            at = [loop.index]
            total = self.read(self.totals, at, lanes)
            total = total.equals(0.0).choose(1.0, total)
            self.put(1.0 / total, self.totals, at)
            if "logarithm" in outputs:
                self.put(shift(self.read(self.tops, at, lanes)) + total.apply("math.log"), self.tops, at)
        if result := outputs.get("result"):
            self.write_rows(result, self.rows, lambda *at: b.mul(b.load(self.sums, at), b.load(self.totals, at[:1])))
        if logarithm := outputs.get("logarithm"):
            self.write_rows(logarithm, self.rows, lambda row, _: b.load(self.tops, [row]))
