"""Writes the steps of Winograd's algorithm around its products: the transforms, and the finishing of results."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace

from lowtide.codegen.matmul.engine import write_product
from lowtide.codegen.matmul.instructions import FUSED
from lowtide.codegen.matmul.product import InBuffer, Matrix, Panels, Place, Product
from lowtide.dialects import types
from lowtide.dialects.core import Value
from lowtide.dialects.spec import Index
from lowtide.frontends.tensor.formulas.indices import count, digits, divide, place, substitute
from lowtide.frontends.tensor.formulas.nodes import ZERO, FlatBuffer, Formula, apply, constant, index, load, loop
from lowtide.frontends.tensor.formulas.stages import Stage
from lowtide.frontends.tensor.formulas.winograd import Coefficients, Convolution, Image, Transforms, times
from lowtide.frontends.tensor.to_loops.kernel import DispatchWriter, StripMined
from lowtide.frontends.tensor.to_loops.products import Finish
from lowtide.frontends.tensor.to_loops.reductions import write_reduction
from lowtide.target import CACHE_LINE

BLOCK = 32
"""A block has at most this many tiles, so that their transforms stay in cache."""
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


@dataclass(frozen=True)
class Transformed:
    """This holds some channels of a block's tiles, as [point, tile, channel]."""

    buffer: FlatBuffer
    channels: int
    pitch: int


class TileWriter(ABC):
    def __init__(self, k: DispatchWriter, convolution: Convolution, side: int, finish: Finish) -> None:
        self.k, self.convolution, self.finish = k, convolution, finish
        self.transforms, self.contraction = Transforms(side), convolution.contraction
        self.tiles = tuple(loop(divide(each.length + side - 1, side)[0]) for each in convolution.pixel)
        """These loops go over an image's tiles, of which the last each way may hang over the edge."""
        self.count = count([*convolution.images, *self.tiles])
        self.block, self.tile = _block_size(self.count.static), self.contraction.tile
        fitting = range(1, max(GROUP // self.tile.width, 1) + 1)
        self.panels = max(n for n in fitting if convolution.panels % n == 0)
        """This many panels make a group."""
        self.width = self.panels * self.tile.width
        self.columns = StripMined(loop(count(self.contraction.columns)), self.width)
        self.totals_pitch = self.transforms.points * self.width + PADDING
        """The totals lie as [row, point, column], with this many elements in a row."""

    @contextmanager
    def each_tile(self, first: Value, length: Index) -> Iterator[Formula]:
        """Yields the number of a tile within its block. The last block is filled up by repeating the last tile."""
        k, b, slot, loops = self.k, self.k.b, loop(self.block), (*self.convolution.images, *self.tiles)
        with b.loop(0, length) as each:
            number = k.known(b.min(b.add(first, each.index), k(self.count - 1)))
            with k.given({slot: each.index, **dict(zip(loops, k.all([*digits(number, loops).values()])))}):
                yield slot

    def transformed(self, channels: int) -> Transformed:
        pitch = -(-channels // PADDING) * PADDING + PADDING
        return Transformed(self.k.scratch(types.f32, self.transforms.points * self.block * pitch), channels, pitch)

    def _pixel(self, image: Image, offsets: Sequence[Formula], channels: int) -> FlatBuffer:
        """Returns the channels of a pixel at some offsets from the tile's corner, or zeros if it is outside."""
        k, b, places = self.k, self.k.b, [x * self.transforms.side + y for x, y in zip(self.tiles, offsets)]
        inside = [b.min(k(at), k(each.length - 1)) for at, each in zip(places, image.pixel)]
        with k.given(dict(zip(image.pixel, inside))):
            pointer, tests = k.pointer(image.buffer, image.start[0]), k.all(image.start[1:])
        for at, each, result in zip(places, image.pixel, self.convolution.pixel):
            if divide(result.length, self.transforms.side)[1] is not ZERO:
                tests.append(b.compare("ult", k(at), k(each.length)))
        buffer = FlatBuffer(types.f32, index(channels))
        k.locate(buffer, k.or_zeros(pointer, tests, channels * WORD))
        return buffer

    def transform_pixels(self, matrix: Coefficients, image: Image, into: Transformed, slot: Formula) -> None:
        """Transforms the pixels of the current tile, first down their columns and then along their rows."""
        k, span, side, pitch = self.k, len(matrix), len(matrix[0]), into.pitch
        half = k.scratch(types.f32, span * side * pitch)
        with k.each([across := loop(side)], ZERO):
            column = [self._pixel(image, [index(down), across], into.channels) for down in range(side)]
            with k.vectors(into.channels) as at:
                values = times(matrix, [load(each, at) for each in column])
                k.store([(half, (across + n * side) * pitch + at, x) for n, x in enumerate(values)])
        with k.each([down := loop(span)], ZERO), k.vectors(into.channels) as at:
            values = times(matrix, [load(half, (down * side + n) * pitch + at) for n in range(side)])
            places = (((down * span + n) * self.block + slot) * pitch + at for n in range(span))
            k.store([(into.buffer, to, x) for to, x in zip(places, values)])

    def multiply(
        self, sides: tuple[Matrix, Matrix | Panels], rows: Index, depth: int, totals: FlatBuffer, initial: Value | None
    ) -> None:
        """Writes a product for each panel of the group and each point, which are its batch."""
        k, b, width = self.k, self.k.b, self.tile.width
        most = (totals.count.static or 0) // self.totals_pitch
        heights = range(self.tile.rows, max(self.tile.rows - 3, 0), -1)  # A low last strip would waste registers.
        tile = replace(self.tile, rows=min(max(heights, key=lambda height: most % height or height), most))

        def result(at: Place) -> Value:
            offset = b.add(b.mul(at.batch[0], width), b.mul(at.batch[1], self.width))
            return b.view(k.memory[totals], offset, [most, width], [self.totals_pitch, 1])

        batch, into = [self.panels, self.transforms.points], InBuffer(result, initial)
        write_product(b, Product(types.f32, FUSED, tile, rows, width, depth, *sides, into, batch, 1, most), k.target)

    def finish_row(self, matrix: Coefficients, totals: FlatBuffer, row: Formula) -> None:
        """Transforms a row of the totals into a square of results, and runs the jobs that follow on those."""
        k, columns = self.k, self.columns
        results, outer = self._transform_totals(matrix, totals, row), self.contraction.stage.loops
        with k.b.when(self._has_nonfinite(results)):
            self._compute_directly(results)
        with self.each_result() as number, k.lanes(columns.lane, columns.live(k), columns.most):
            at = place([*outer[: -self.contraction.column_loops], columns.whole])
            stores = self.finish(at, load(results, number * self.width + columns.lane))
            k.store([(buffer, columns.rewritten([at])[0], columns.rewritten([x])[0]) for buffer, at, x in stores])

    @abstractmethod
    def each_result(self) -> AbstractContextManager[Formula]:
        """Goes over the results of a row that are wanted, and yields the number of each in its square."""

    def _transform_totals(self, matrix: Coefficients, totals: FlatBuffer, row: Formula) -> FlatBuffer:
        k, side, span, width = self.k, len(matrix), len(matrix[0]), self.width
        half, results = (k.scratch(types.f32, side * n * width) for n in (span, side))
        with k.vectors(span * width) as at:
            column = [load(totals, row * self.totals_pitch + at + n * span * width) for n in range(span)]
            k.store([(half, at + n * span * width, x) for n, x in enumerate(times(matrix, column))])
        with k.each([down := loop(side)], ZERO), k.vectors(width) as at:
            values = times(matrix, [load(half, (down * span + n) * width + at) for n in range(span)])
            k.store([(results, (down * side + n) * width + at, x) for n, x in enumerate(values)])
        return results

    def _has_nonfinite(self, results: FlatBuffer) -> Value:
        """Tests the sum of the results. A result that reads a NaN or an infinity is not finite in either algorithm."""
        k, each, (total,) = self.k, loop(results.count), self.contraction.stage.totals
        step, found = apply("arith.addf", types.f32, total, load(results, each)), k.scratch(types.f32, 1)
        write_reduction(k, Stage((), (step,), (each,), (total,), (constant(0, types.f32),)), [found], ZERO)
        return k.b.compare("uge", k.b.apply("math.absf", k(load(found, ZERO))), float("inf"))

    def _compute_directly(self, results: FlatBuffer) -> None:
        """Replaces the results by the job's own formula, since the transforms spread a NaN over the whole square."""
        k, stage, columns = self.k, self.contraction.stage, self.columns
        with self.each_result() as number:
            at = number * self.width + columns.lane
            known = digits(columns.start + columns.lane, self.contraction.columns)
            with k.lanes(columns.lane, self.width):
                k.store([(results, at, constant(0, types.f32))])
            with k.each(stage.reduced, ZERO), k.lanes(columns.lane, columns.live(k), columns.most):
                k.store([(results, at, substitute(stage.values, known | {stage.totals[0]: load(results, at)})[0])])
