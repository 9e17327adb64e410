"""Writes the gradient of a convolution's filters by Winograd's algorithm.

for each piece of the channels and each group of columns, on threads:
  for each block of tiles:
    for each tile: transform its patch and its slopes     # [point, tile, channel] and [point, tile, column]
    for each point: add the engine's product              # totals[channel, point, column]
  for each channel: transform its totals, and finish its taps
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from lowtide.codegen.matmul.product import Matrix, Place
from lowtide.dialects import types
from lowtide.dialects.core import Value
from lowtide.frontends.tensor.formulas.indices import place
from lowtide.frontends.tensor.formulas.nodes import ZERO, Formula, constant, loop
from lowtide.frontends.tensor.formulas.reader import is_less
from lowtide.frontends.tensor.formulas.winograd import CHANNEL_UNIT, Image, transposed
from lowtide.frontends.tensor.to_loops.kernel import StripMined
from lowtide.frontends.tensor.to_loops.winograd.tiles import TileWriter, Transformed

CHANNELS = 32
"""A task takes this many channels if it can. With more, its totals would push the transforms out of the cache."""


def _from(image: Image, channel: Formula, *tests: Formula) -> Image:
    """Returns the image from one of its channels on, with zeros wherever a test fails."""
    return replace(image, start=[image.start[0] + channel, *image.start[1:], *tests])


class GradientWriter(TileWriter):
    def write(self, slopes: Image) -> None:
        k, b, t, source = self.k, self.k.b, self.transforms, self.convolution.source
        channels = StripMined(self.contraction.rows[0], CHANNEL_UNIT if source.channels % CHANNELS else CHANNELS)
        work = self.count * (t.points * channels.most * self.panels * self.tile.vectors)
        with k.each([*self.contraction.batch, self.columns.piece, channels.piece], work):
            totals = k.scratch(types.f32, channels.most * self.totals_pitch)
            with k.vectors(channels.most * self.totals_pitch) as at:
                k.store([(totals, at, constant(0, types.f32))])
            with b.loop(0, k(self.count), self.block) as first:
                patches, outputs = self.transformed(channels.most), self.transformed(self.width)
                with self.each_tile(first.index, self.block) as slot:
                    is_live = is_less(k.known(first.index) + slot, self.count)
                    self.transform_pixels(t.of_patch, _from(source, channels.start), patches, slot)
                    own = _from(slopes, self.columns.start, is_live)
                    self.transform_pixels(transposed(t.of_totals), own, outputs, slot)
                self.multiply(self._sides(patches, outputs), channels.most, self.block, totals, None)
            with k.each([row := loop(channels.most)], ZERO), k.given({channels.whole: k(channels.start + row)}):
                self.finish_row(transposed(t.of_filter), totals, row)

    def _sides(self, patches: Transformed, outputs: Transformed) -> tuple[Matrix, Matrix]:
        k, b, width = self.k, self.k.b, self.tile.width

        def left(at: Place, _: Value) -> Value:
            offset = b.mul(at.batch[1], self.block * patches.pitch)
            return b.view(k.memory[patches.buffer], offset, [patches.channels, self.block], [1, patches.pitch])

        def right(at: Place, _: Value) -> Value:
            offset = b.add(b.mul(at.batch[1], self.block * outputs.pitch), b.mul(at.batch[0], width))
            return b.view(k.memory[outputs.buffer], offset, [self.block, width], [outputs.pitch, 1])

        return Matrix(left), Matrix(right)

    @contextmanager
    def each_result(self) -> Iterator[Formula]:
        with self.k.each(taps := self.contraction.rows[1:], ZERO):
            yield place(taps)
