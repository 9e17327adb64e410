"""Builds a contraction around the micro-kernel.

    for each block of the result, on threads:      # it stays in the second-level cache
      copy it in
      for each slab of terms:
        pack the operands: compute them, and lay them out as the kernel reads them
        for each tile of the block that has an element to update: the micro-kernel
      copy it out

Tiles are always whole. What lies outside the iterations is computed on zeros, and is not copied out; that is how
triangles work. Each element takes its terms in the order of the source.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import product

from lowtide.codegen.matmul.tiles import Tile, block_tile
from lowtide.codegen.matmul.windows import window
from lowtide.dialects import types
from lowtide.dialects.core import Type, Value
from lowtide.dialects.spec import Index as Size
from lowtide.frontends.c.emit.values import Evaluator, ceiling
from lowtide.frontends.c.model import costs, sets
from lowtide.frontends.c.model.model import Expr, Symbol, same
from lowtide.frontends.c.schedule.plan import MatmulNode, variable
from lowtide.rewrite.loops import each_lane
from lowtide.target import Target

ROWS, COLUMNS, TERMS = 192, 192, 128
"""A block has at most this many rows, columns and terms."""
_TOP, _BOTTOM, _LEFT, _RIGHT = map(Symbol, ("top", "bottom", "left", "right"))


def emit_product(e: Evaluator, node: MatmulNode, target: Target) -> None:
    _MatmulEmitter(e, node, target).emit()


class _MatmulEmitter:
    def __init__(self, e: Evaluator, node: MatmulNode, target: Target) -> None:
        self.e, self.b, self.node, self.form = e, e.b, node, node.contraction
        (self.result,), form = node.statement.targets, node.contraction
        self.tile = tile = block_tile(target, ROWS, 64, self.result.type)
        if len(form.rights) > 1 and tile.vectors > 1:  # The operands need registers too.
            self.tile = tile = Tile(tile.rows, tile.vectors // 2, tile.lanes)
        self.height, self.width = tile.rows, tile.width
        self.rows, self.columns, self.terms = (
            e.ends(sets.axis(node.points, n)) for n in (form.row, form.column, form.term)
        )

    def count(self, ends: tuple[Value, Value]) -> Value:
        return self.b.add(self.b.sub(ends[1], ends[0]), 1)

    def emit(self) -> None:
        b = self.b
        height, down = self.share(self.rows, ROWS, self.height, 2 if self.node.has_threads else 1)
        width, across = self.share(self.columns, COLUMNS, self.width, 1)
        blocks, work = b.mul(down, across), b.div(b.mul(b.mul(height, width), self.count(self.terms)), self.tile.lanes)
        with self.each_block(blocks, work) as n:
            top = b.add(self.rows[0], b.mul(b.div(n, across), height))
            left = b.add(self.columns[0], b.mul(b.apply("arith.remsi", n, across), width))
            height, width = (
                b.min(size, self.count((first, ends[1])))
                for size, first, ends in ((height, top, self.rows), (width, left, self.columns))
            )
            with b.when(self.has_elements(top, height, left, width)):
                self.block(top, height, left, width)

    def share(self, ends: tuple[Value, Value], most: int, unit: int, multiple: int) -> tuple[Value, Value]:
        """Returns the size and number of the blocks along an axis. They are about equal, and hold whole tiles."""
        b, count = self.b, self.count(ends)
        size = b.mul(ceiling(b, count, b.mul(ceiling(b, count, most * multiple), multiple * unit)), unit)
        return size, ceiling(b, count, size)

    @contextmanager
    def each_block(self, count: Value, work: Value) -> Iterator[Value]:
        if self.node.has_threads:
            with self.b.parallel(count, work) as n:
                yield n
        else:
            with self.b.loop(0, count) as loop:
                yield loop.index

    def has_elements(self, top: Value, height: Size, left: Value, width: Size) -> Value:
        b, e, form = self.b, self.e, self.form
        if sets.is_box_along(self.node.points, form.row):
            return b.constant(1, types.i1)
        corners = {_TOP: top, _BOTTOM: b.sub(b.add(top, height), 1), _LEFT: left, _RIGHT: b.sub(b.add(left, width), 1)}
        e.frame.symbols |= {symbol.name: value for symbol, value in corners.items()}
        inside = f"{_TOP} <= i{form.row} <= {_BOTTOM} and {_LEFT} <= i{form.column} <= {_RIGHT}"
        return e.holds(sets.where(self.node.points, inside, *corners).params())

    def buffer(self, element: Type, *shape: int) -> Value:
        return self.b.value("memref.alloc", [], types.memref(shape, element, types.row_major(shape)))

    def block(self, top: Value, height: Value, left: Value, width: Value) -> None:
        b, form = self.b, self.form
        strips, panels = ceiling(b, height, self.height), ceiling(b, width, self.width)
        totals = self.buffer(self.result.type, ROWS, COLUMNS + self.tile.lanes)
        lefts = [self.buffer(each.type, ROWS, TERMS + self.tile.lanes) for each in form.lefts]
        rights = [self.buffer(each.type, COLUMNS // self.width, TERMS, self.width) for each in form.rights]
        self.clear(totals, [b.mul(strips, self.height), b.mul(panels, self.width)])
        self.copy(totals, top, height, left, width, is_inward=True)
        with b.loop(self.terms[0], b.add(self.terms[1], 1), TERMS) as slab:
            first, depth = slab.index, b.min(TERMS, self.count((slab.index, self.terms[1])))
            for operand, packed in zip(form.lefts, lefts):
                self.pack_left(operand, packed, top, height, first, depth)
            for operand, packed in zip(form.rights, rights):
                self.pack_right(operand, packed, left, width, first, depth)
            with b.loops([panels, strips]) as (panel, strip):
                row, column = b.mul(strip, self.height), b.mul(panel, self.width)
                with b.when(self.has_elements(b.add(top, row), self.height, b.add(left, column), self.width)):
                    place = window(b, totals, [row, column], {0: self.height, 1: self.width})
                    (self.multiply if form.is_product else self.update)(lefts, row, rights, panel, place, depth)
        self.copy(totals, top, height, left, width, is_inward=False)

    # Copying and packing

    def clear(self, buffer: Value, sizes: Sequence[Value], corner: Sequence[Size] = (0, 0)) -> None:
        """Fills part of a buffer with zeros, since scratch memory could hold subnormal numbers, which are slow."""
        b = self.b
        with b.loop(0, sizes[0]) as loop, each_lane(b, sizes[1]) as lane:
            indices = [*map(b.index, corner[:-2]), b.add(corner[-2], loop.index), b.add(corner[-1], lane)]
            b.store(b.zero(types.element(buffer.type)), buffer, indices)

    @contextmanager
    def along(self, axis: int, first: Value, count: Value, is_vector: bool = False) -> Iterator[Value]:
        """Builds a loop over an axis, and yields the distance from its first value."""
        with each_lane(self.b, count) if is_vector else self.b.loops([count]) as found:
            n = found if isinstance(found, Value) else found[0]
            self.e.frame.bind(axis, self.b.add(first, n))
            self.e.loaded = {}
            yield n

    def copy(self, totals: Value, top: Value, height: Value, left: Value, width: Value, is_inward: bool) -> None:
        b, e, form = self.b, self.e, self.form
        row = sets.where(self.node.points, f"i{form.row} = {variable(form.row)}", variable(form.row))
        line = sets.axis(row, form.column)
        with self.along(form.row, top, height) as i, e.assuming(line.params()):
            low, high = e.ends(line)
            low, stop = b.max(low, left), b.min(b.add(high, 1), b.add(left, width))
            count, is_vector = b.max(b.sub(stop, low), 0), costs.step(self.result, form.column) == 1
            with self.along(form.column, low, count, is_vector) as j:
                with e.assuming(sets.contains(sets.filled(line), variable(form.column))):
                    is_element = e.holds(sets.contains(line, variable(form.column)))
                with b.when(is_element):
                    at = [i, b.add(b.sub(low, left), j)]
                    if is_inward:
                        b.store(e.value(self.result), totals, at)
                    else:
                        e.store([self.result], [b.load(totals, at)])

    def runs_along(self, operand: Expr, axis: int) -> bool:
        return all(costs.step(each, axis) in (0, 1, -1) for each in operand.reads)

    def pack_left(self, operand: Expr, packed: Value, top: Value, height: Value, first: Value, depth: Value) -> None:
        b, form = self.b, self.form
        padding = b.sub(b.mul(ceiling(b, height, self.height), self.height), height)
        self.clear(packed, [padding, depth], [height, 0])
        if self.runs_along(operand, form.term):
            with self.along(form.row, top, height) as i, self.along(form.term, first, depth, True) as k:
                b.store(self.e.value(operand), packed, [i, k])
        else:
            with self.along(form.term, first, depth) as k, self.along(form.row, top, height) as i:
                b.store(self.e.value(operand), packed, [i, k])

    def pack_right(self, operand: Expr, packed: Value, left: Value, width: Value, first: Value, depth: Value) -> None:
        b, form = self.b, self.form
        with b.loop(0, width, self.width) as loop:
            panel, start = b.div(loop.index, self.width), b.add(left, loop.index)
            count = b.min(b.sub(width, loop.index), self.width)
            with b.when(b.compare("slt", count, self.width)):
                self.clear(packed, [depth, b.index(self.width)], [panel, 0, 0])
            if self.runs_along(operand, form.column):
                with self.along(form.term, first, depth) as k, self.along(form.column, start, count, True) as j:
                    b.store(self.e.value(operand), packed, [panel, k, j])
            else:
                with self.along(form.column, start, count) as j, self.along(form.term, first, depth) as k:
                    b.store(self.e.value(operand), packed, [panel, k, j])

    # One tile

    def multiply(
        self, lefts: Sequence[Value], row: Value, rights: Sequence[Value], panel: Value, place: Value, depth: Value
    ) -> None:
        """Adds `depth` outer products of a column and a row to one tile, with the micro-kernel."""
        b, stride = self.b, types.shape(lefts[0].type)[1]
        columns = b.view(lefts[0], b.mul(row, stride), [TERMS, self.height, 1], [1, stride, 1])
        rows = b.view(rights[0], b.mul(panel, TERMS * self.width), [TERMS, 1, self.width], [self.width, self.width, 1])
        b.op("linalg_ext.matmul_into", [columns, rows, place, None, depth], unfused=not self.form.is_fused or None)

    def update(
        self, lefts: Sequence[Value], row: Value, rights: Sequence[Value], panel: Value, place: Value, depth: Value
    ) -> None:
        """Runs any other update, such as a distance's, by evaluating the statement on a tile in registers."""
        b, lanes, form = self.b, self.tile.lanes, self.form
        spots = [*product(range(self.height), range(0, self.width, lanes))]

        def vector(buffer: Value, *indices: Size) -> Value:
            return b.value(
                "vector.load", [buffer, [*map(b.index, indices)]], types.vector(lanes, types.element(buffer.type))
            )

        with b.loop(0, depth, 1, [vector(place, *spot) for spot in spots]) as loop:
            xs = [[b.load(each, [b.add(row, i), loop.index]) for each in lefts] for i in range(self.height)]
            ys = {j: [vector(each, panel, loop.index, j) for each in rights] for j in range(0, self.width, lanes)}
            for (i, j), total in zip(spots, loop.carried):
                known = [*zip((self.result, *form.lefts, *form.rights), (total, *xs[i], *ys[j]))]

                def given(part: Expr, known: Sequence[tuple[Expr, Value]] = known) -> Value | None:
                    return next((value for each, value in known if same(each, part)), None)

                loop.next = [*loop.next, *self.e.values(self.node.statement.values, given)]
        for spot, total in zip(spots, loop.results):
            b.op("vector.store", [total, place, [*map(b.index, spot)]])
