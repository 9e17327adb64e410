"""Writes a convolution by Winograd's algorithm, with the jobs that follow it.

    for each block of tiles, and each share of the columns if the blocks are too few, on threads:
      for each tile: transform its patch                      # patches[point, tile, channel]
      for each group of columns:
        for each point: the engine's product                  # totals[tile, point, column]
        for each tile: transform its totals, and finish its pixels

Each block streams all the transformed filters, which the engine prefetches.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from lowtide.codegen.matmul.product import Matrix, Panels, Place
from lowtide.dialects import types
from lowtide.dialects.core import Value
from lowtide.dialects.spec import Index
from lowtide.frontends.tensor.formulas.indices import divide, place
from lowtide.frontends.tensor.formulas.nodes import ZERO, Formula, loop
from lowtide.frontends.tensor.to_loops.winograd.tiles import WORD, TileWriter, Transformed
from lowtide.rewrite.builder import simplest
from lowtide.rewrite.loops import ceiling


class ConvolutionWriter(TileWriter):
    def write(self, filters: Value) -> None:
        k, b, source = self.k, self.k.b, self.convolution.source
        with self._each_task() as (first, groups):
            live = simplest(b.min(b.sub(k(self.count), first), self.block))
            rows, patches = live if self.count.static is None else self.block, self.transformed(source.channels)
            with self.each_tile(first, rows) as slot:
                self.transform_pixels(self.transforms.of_patch, source, patches, slot)
            with b.loop(*groups) as group, k.given({self.columns.piece: group.index}):
                totals = k.scratch(types.f32, self.block * self.totals_pitch)
                sides = self._sides(patches, filters, group.index)
                self.multiply(sides, rows, source.channels, totals, b.zero(types.f32))
                with self.each_tile(first, live) as slot:
                    self.finish_row(self.transforms.of_totals, totals, slot)

    @contextmanager
    def _each_task(self) -> Iterator[tuple[Value, tuple[Value, Value]]]:
        """Yields a block's first tile and a range of groups. Tasks that share a block each transform its patches."""
        k, b, groups = self.k, self.k.b, self.convolution.panels // self.panels
        blocks = k(divide(self.count + self.block - 1, self.block)[0])
        shares = b.min(ceiling(b, b.value("rt.threads", [], types.index), b.max(blocks, 1)), groups)
        vectors = self.convolution.panels * self.tile.vectors
        work = self.block * self.transforms.points * self.convolution.source.channels * vectors
        with b.parallel(b.mul(blocks, shares), b.div(work, shares)) as task:
            block, share = (b.apply(name, task, shares) for name in ("arith.divui", "arith.remui"))
            start, stop = (b.div(b.mul(b.add(share, n), groups), shares) for n in (0, 1))
            k.is_threaded = True
            yield b.mul(block, self.block), (start, stop)
            k.is_threaded = False

    def _sides(self, patches: Transformed, filters: Value, group: Value) -> tuple[Matrix, Panels]:
        k, b = self.k, self.k.b

        def left(at: Place, _: Value) -> Value:
            offset = b.mul(at.batch[1], self.block * patches.pitch)
            return b.view(k.memory[patches.buffer], offset, [self.block, patches.channels], [patches.pitch, 1])

        def right(at: Place) -> Value:
            slab = b.add(b.mul(b.add(b.mul(group, self.panels), at.batch[0]), self.transforms.points), at.batch[1])
            return b.advance(filters, b.mul(slab, patches.channels * self.tile.width * WORD))

        return Matrix(left), Panels(right)

    @contextmanager
    def each_result(self) -> Iterator[Formula]:
        k, b, side, pixel = self.k, self.k.b, self.transforms.side, self.convolution.pixel
        corner, offsets = k.all([tile * side for tile in self.tiles]), (loop(side), loop(side))
        lengths: Sequence[Index] = [
            side if divide(x.length, side)[1] is ZERO else b.min(b.sub(k(x.length), start), side)
            for x, start in zip(pixel, corner)
        ]
        with b.loops(lengths) as at, k.given(dict(zip((*offsets, *pixel), (*at, *map(b.add, corner, at))))):
            yield place(offsets)
