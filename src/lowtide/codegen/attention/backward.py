"""Writes the gradients of attention. Each tile's weights are computed again, from the logarithms of the rows' totals.

    for each head, on threads:
      for each block of rows:
        means = the sum along each row of result * its gradient
        for each block of keys that the masks leave:
          weights = exp(scores - logarithm)
          slopes = weights * (values . result's gradient - means) * scale
          values' gradient += weights . result's gradient
          keys' gradient += slopes . queries
          queries' gradient += slopes . keys

One thread has all rows of a head, so the sums over them need no locks and are the same on every run.
"""

from lowtide.codegen.attention.problem import Attention, Matrices
from lowtide.codegen.attention.softmax import weight
from lowtide.codegen.attention.tiles import Scores, TileWriter
from lowtide.codegen.matmul.packing import clear, scratch
from lowtide.codegen.matmul.product import Piece
from lowtide.dialects import types
from lowtide.dialects.core import Value
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.loops import each_lane, reduce_lanes
from lowtide.target import Target


def write_backward(b: Builder, a: Attention, target: Target) -> None:
    """The gradients of the keys and values are summed where they lie, so they must have the working type."""
    _BackwardWriter(b, a, target).write()


class _BackwardWriter(TileWriter):
    def write(self) -> None:
        b, a = self.b, self.a
        with b.parallel(a.heads, b.mul(self.work(a.rows), 3)) as self.head:
            for x in filter(None, map(a.operands.get, ("key_gradient", "value_gradient"))):
                self.write_rows(x, Piece(b.index(0), b.index(0), a.keys, 0), lambda *_: b.zero(self.type))
            with b.loops([self.row_blocks.count]) as (number,):
                self.rows = self.row_blocks.piece(b, number)
                self.block()

    def block(self) -> None:
        b, rows, wanted = self.b, self.rows, self.a.operands.get
        queries, gradients = (self.packed(self.a.operands[name], rows) for name in ("query", "result_gradient"))
        self.queries, self.gradients = self.by_lanes(queries), self.by_lanes(gradients)
        self.read_statistics(gradients)
        sums = self.matrix_like(self.query, rows.most)
        clear(b, sums, [rows.length, types.shape(sums.type)[1]])
        with self.each_tile():
            weights, slopes = self.weights_and_slopes()
            if x := wanted("value_gradient"):
                self.add_to_keys(x, weights, gradients)
            if x := wanted("key_gradient"):
                self.add_to_keys(x, slopes, queries)
            if x := wanted("query_gradient"):
                matrices = [self.transposed(slopes), self.as_right(self.key), sums]
                self.multiply(matrices, rows, self.keys.length, self.tile_for(x), adds=True)
        if x := wanted("query_gradient"):
            self.write_rows(x, rows, lambda *at: b.load(sums, at))

    def read_statistics(self, gradients: Value) -> None:
        """Finds the two numbers that each of the current rows needs: its logarithm, and its mean."""
        b, operands = self.b, self.a.operands
        self.logarithms, self.means = (scratch(b, self.type, self.height) for _ in range(2))
        with each_lane(b, self.height) as row:
            for buffer in (self.logarithms, self.means):
                b.store(b.zero(self.type), buffer, [row])
        with b.loops([self.rows.length]) as (row,):
            number = b.add(self.rows.start, row)
            result, logarithm = (operands[x].row(b, self.head, number) for x in ("result", "logarithm"))

            def product(column: Value) -> list[Value]:
                return [b.mul(b.resize(b.load(result, [column]), self.type), b.load(gradients, [row, column]))]

            b.store(reduce_lanes(b, self.value.width, "arith.addf", product)[0], self.means, [row])
            b.store(b.resize(b.load(logarithm, [b.index(0)]), self.type), self.logarithms, [row])

    def weights_and_slopes(self) -> tuple[Value, Value]:
        """Returns the current tile's weights, and the gradient of its products of keys and queries."""
        weights, slopes = (scratch(self.b, self.type, self.keys.most, self.height) for _ in range(2))
        keys, values, mask = self.as_left(self.key), self.as_left(self.value), self.mask_by_lanes()
        for first, tile in self.panels():
            self.multiply_panel([keys, self.queries, weights], self.key.width, first, tile)
            self.multiply_panel([values, self.gradients, slopes], self.value.width, first, tile)
            self.differentiate(weights, slopes, mask, first, tile.width)
        return weights, slopes

    def differentiate(self, weights: Value, slopes: Value, mask: Value | None, first: Value, width: int) -> None:
        logarithm, mean = (self.read(each, [first], width) for each in (self.logarithms, self.means))

        def each_key(score: Scores) -> list[Value]:
            with self.b.loop(0, self.keys.length) as loop:
                at = [loop.index, first]
                self.put(x := weight((score(loop.index) - logarithm).at_most(0.0)), weights, at)
                self.put(x * (self.read(slopes, at, width) - mean) * self.a.scale, slopes, at)
            return []

        self.with_scores(weights, mask, first, width, each_key)

    def add_to_keys(self, x: Matrices, left: Value, right: Value) -> None:
        """Adds a product, which sums over the current rows, to the current keys' rows of a gradient."""
        b, tile, into = self.b, self.tile_for(x), self.in_place(x)
        if x.width % tile.width == 0:
            self.multiply([left, right, into], self.keys, self.rows.length, tile, adds=True)
            return
        product = self.matrix_like(x, self.keys.most)
        self.multiply([left, right, product], self.keys, self.rows.length, tile)
        self.write_rows(x, self.keys, lambda *at: b.add(b.load(into, at), b.load(product, at)))
