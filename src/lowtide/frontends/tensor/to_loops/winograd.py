"""Writes a convolution by Winograd's algorithm, with the jobs that follow it. Only the thread's caches see the middle.

for each block of tiles, and each share of the columns if the blocks are too few, on threads:
  for each tile: transform its patch                      # patches[point, tile, channel]
  for each group of columns:
    for each point: the engine's product                  # totals[tile, point, column]
    for each tile:
      transform its totals                                # pixels[down, across, column]
      if any pixel is not finite: compute them directly   # since the transforms spread NaNs over a tile
      finish each pixel
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from lowtide.codegen.matmul.engine import write_product
from lowtide.codegen.matmul.instructions import FUSED
from lowtide.codegen.matmul.product import InBuffer, Matrix, Panels, Place, Product
from lowtide.codegen.matmul.tiles import Tile
from lowtide.dialects import types
from lowtide.dialects.core import Value
from lowtide.dialects.spec import Index
from lowtide.frontends.tensor.formulas.indices import count, digits, divide, place, substitute
from lowtide.frontends.tensor.formulas.nodes import ZERO, FlatBuffer, Formula, apply, constant, index, load, loop
from lowtide.frontends.tensor.formulas.stages import Stage
from lowtide.frontends.tensor.formulas.winograd import Convolution, Transforms, times
from lowtide.frontends.tensor.to_loops.kernel import DispatchWriter, StripMined
from lowtide.frontends.tensor.to_loops.products import Finish
from lowtide.frontends.tensor.to_loops.reductions import write_reduction
from lowtide.rewrite.builder import simplest
from lowtide.rewrite.loops import ceiling
from lowtide.target import CACHE_LINE

BLOCK = 32
"""A block has at most this many tiles. Each block streams all the filters, and its patches should stay in cache."""
GROUP = 64
"""The totals of at most this many columns are transformed together."""
WORD = types.size(types.f32)
PADDING = CACHE_LINE // WORD
"""This many elements between the rows of a buffer keep them out of each other's cache sets."""


def _block_size(tiles: int | None) -> int:
    """Returns the size of equal blocks, of which there is one or an even number."""
    if tiles is None or tiles <= BLOCK:
        return max(tiles or BLOCK, 1)
    return -(-tiles // (2 * -(-tiles // (2 * BLOCK))))


def _fitted(tile: Tile, rows: int) -> Tile:
    """Returns the register tile, a little lower if that makes the last strip of the rows higher."""
    heights = range(tile.rows, max(tile.rows - 3, 0), -1)
    return replace(tile, rows=min(max(heights, key=lambda height: rows % height or height), rows))


class WinogradWriter:
    def __init__(self, k: DispatchWriter, convolution: Convolution, side: int, filters: Value, finish: Finish) -> None:
        self.k, self.convolution, self.filters, self.finish = k, convolution, filters, finish
        self.transforms, self.contraction = Transforms(side), convolution.contraction
        self.tiles = convolution.tiles(side)
        self.count = count([*convolution.images, *self.tiles])
        self.block, self.tile = _block_size(self.count.static), self.contraction.tile
        fitting = range(1, max(GROUP // self.tile.width, 1) + 1)
        self.panels = max(n for n in fitting if convolution.panels % n == 0)
        """This many panels make a group."""
        self.width = self.panels * self.tile.width
        self.columns = StripMined(loop(count(self.contraction.columns)), self.width)
        self.patch_pitch = -(-convolution.channels // PADDING) * PADDING + PADDING
        self.totals_pitch = self.transforms.points * self.width + PADDING

    def write(self) -> None:
        k, b, points = self.k, self.k.b, self.transforms.points
        with self._each_task() as (first, groups):
            live = simplest(b.min(b.sub(k(self.count), first), self.block))
            rows = live if self.count.static is None else self.block
            patches = k.scratch(types.f32, points * self.block * self.patch_pitch)
            with self._each_tile(first, rows) as slot:
                self._transform_patch(patches, slot)
            with b.loop(*groups) as group, k.given({self.columns.piece: group.index}):
                totals = k.scratch(types.f32, self.block * self.totals_pitch)
                self._multiply(patches, totals, rows, group.index)
                with self._each_tile(first, live) as slot:
                    pixels = self._transform_totals(totals, slot)
                    with b.when(self._has_nonfinite(pixels)):
                        self._compute_directly(pixels)
                    self._finish(pixels)

    @contextmanager
    def _each_task(self) -> Iterator[tuple[Value, tuple[Value, Value]]]:
        """Yields a block's first tile and a range of groups. Tasks that share a block each transform its patches."""
        k, b, groups = self.k, self.k.b, self.convolution.panels // self.panels
        blocks = k(divide(self.count + self.block - 1, self.block)[0])
        shares = b.min(ceiling(b, b.value("rt.threads", [], types.index), b.max(blocks, 1)), groups)
        work = self.block * self.transforms.points * self.convolution.channels * groups * self.width // self.tile.lanes
        with b.parallel(b.mul(blocks, shares), b.div(work, shares)) as task:
            block, share = (b.apply(name, task, shares) for name in ("arith.divui", "arith.remui"))
            start, stop = (b.div(b.mul(b.add(share, n), groups), shares) for n in (0, 1))
            k.is_threaded = True
            yield b.mul(block, self.block), (start, stop)
            k.is_threaded = False

    @contextmanager
    def _each_tile(self, first: Value, length: Index) -> Iterator[Formula]:
        """Yields the number of a tile within its block. The last block is filled up by repeating the last tile."""
        k, b, slot, loops = self.k, self.k.b, loop(self.block), (*self.convolution.images, *self.tiles)
        with b.loop(0, length) as each:
            number = k.known(b.min(b.add(first, each.index), k(self.count - 1)))
            with k.given({slot: each.index, **dict(zip(loops, k.all([*digits(number, loops).values()])))}):
                yield slot

    def _channels_at(self, *offsets: Formula) -> FlatBuffer:
        """Returns a pixel of the tile's patch. One beyond the padded image affects no result, and repeats its edge."""
        k, convolution, side = self.k, self.convolution, self.transforms.side
        places = zip(convolution.source, self.tiles, offsets)
        with k.given({x: k.b.min(k(tile * side + offset), k(x.length - 1)) for x, tile, offset in places}):
            pointer, tests = k.pointer(convolution.buffer, convolution.start[0]), k.all(convolution.start[1:])
        buffer = FlatBuffer(types.f32, index(convolution.channels))
        k.locate(buffer, k.or_zeros(pointer, tests, convolution.channels * WORD))
        return buffer

    def _transform_patch(self, patches: FlatBuffer, slot: Formula) -> None:
        k, span, matrix, pitch = self.k, self.transforms.span, self.transforms.of_patch, self.patch_pitch
        half = k.scratch(types.f32, span * span * pitch)
        with k.each([across := loop(span)], ZERO):
            column = [self._channels_at(index(down), across) for down in range(span)]
            with k.vectors(self.convolution.channels) as at:
                values = times(matrix, [load(each, at) for each in column])
                k.store([(half, (across + n * span) * pitch + at, x) for n, x in enumerate(values)])
        with k.each([down := loop(span)], ZERO), k.vectors(self.convolution.channels) as at:
            points = [down * span + n for n in range(span)]
            values = times(matrix, [load(half, point * pitch + at) for point in points])
            k.store([(patches, (point * self.block + slot) * pitch + at, x) for point, x in zip(points, values)])

    def _multiply(self, patches: FlatBuffer, totals: FlatBuffer, rows: Index, group: Value) -> None:
        k, b, points, width = self.k, self.k.b, self.transforms.points, self.tile.width
        channels = self.convolution.channels

        def left(at: Place, _: Value) -> Value:
            offset = b.mul(at.batch[1], self.block * self.patch_pitch)
            return b.view(k.memory[patches], offset, [self.block, channels], [self.patch_pitch, 1])

        def right(at: Place) -> Value:
            panel = b.add(b.mul(group, self.panels), at.batch[0])
            return b.advance(self.filters, b.mul(b.add(b.mul(panel, points), at.batch[1]), channels * width * WORD))

        def result(at: Place) -> Value:
            offset = b.add(b.mul(at.batch[0], width), b.mul(at.batch[1], self.width))
            return b.view(k.memory[totals], offset, [self.block, width], [self.totals_pitch, 1])

        sides = Matrix(left), Panels(right), InBuffer(result, b.zero(types.f32))
        tile, batch = _fitted(self.tile, self.block), [self.panels, points]
        write_product(b, Product(types.f32, FUSED, tile, rows, width, channels, *sides, batch, 1, self.block), k.target)

    def _transform_totals(self, totals: FlatBuffer, slot: Formula) -> FlatBuffer:
        k, span, side, width = self.k, self.transforms.span, self.transforms.side, self.width
        half, pixels = (k.scratch(types.f32, side * n * width) for n in (span, side))
        with k.vectors(span * width) as at:
            column = [load(totals, slot * self.totals_pitch + at + n * span * width) for n in range(span)]
            k.store([(half, at + n * span * width, x) for n, x in enumerate(times(self.transforms.of_totals, column))])
        with k.each([down := loop(side)], ZERO), k.vectors(width) as at:
            values = times(self.transforms.of_totals, [load(half, (down * span + n) * width + at) for n in range(span)])
            k.store([(pixels, (down * side + n) * width + at, x) for n, x in enumerate(values)])
        return pixels

    def _has_nonfinite(self, pixels: FlatBuffer) -> Value:
        """Tests the sum of the pixels. Any that depends on a NaN or an infinity, by either algorithm, is not finite."""
        k, each, (total,) = self.k, loop(pixels.count), self.contraction.stage.totals
        step, found = apply("arith.addf", types.f32, total, load(pixels, each)), k.scratch(types.f32, 1)
        write_reduction(k, Stage((), (step,), (each,), (total,), (constant(0, types.f32),)), [found], ZERO)
        return k.b.compare("uge", k.b.apply("math.absf", k(load(found, ZERO))), float("inf"))

    @contextmanager
    def _each_pixel(self) -> Iterator[Formula]:
        """Goes over the tile's pixels that are inside the image, and yields where each starts among all of them."""
        k, b, side, pixel = self.k, self.k.b, self.transforms.side, self.convolution.pixel
        corner, offsets = k.all([tile * side for tile in self.tiles]), (loop(side), loop(side))
        lengths: Sequence[Index] = [
            side if divide(x.length, side)[1] is ZERO else b.min(b.sub(k(x.length), start), side)
            for x, start in zip(pixel, corner)
        ]
        with b.loops(lengths) as at, k.given(dict(zip((*offsets, *pixel), (*at, *map(b.add, corner, at))))):
            yield place(offsets) * self.width

    def _compute_directly(self, pixels: FlatBuffer) -> None:
        k, stage, columns = self.k, self.contraction.stage, self.columns
        with self._each_pixel() as start:
            at = start + columns.lane
            known = digits(columns.start + columns.lane, self.contraction.columns) | {stage.totals[0]: load(pixels, at)}
            with k.lanes(columns.lane, self.width):
                k.store([(pixels, at, constant(0, types.f32))])
            with k.each(stage.reduced, ZERO), k.lanes(columns.lane, columns.live(k), columns.most):
                k.store([(pixels, at, *substitute(stage.values, known))])

    def _finish(self, pixels: FlatBuffer) -> None:
        k, columns = self.k, self.columns
        with self._each_pixel() as start, k.lanes(columns.lane, columns.live(k), columns.most):
            stores = self.finish(place([*self.contraction.rows, columns.whole]), load(pixels, start + columns.lane))
            k.store([(buffer, *columns.rewritten([at]), *columns.rewritten([x])) for buffer, at, x in stores])
