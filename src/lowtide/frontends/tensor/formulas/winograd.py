"""Describes Winograd's minimal filtering, which convolves a square *tile* of pixels with fewer multiplications.

    tile = A [ sum over channels of (B patch B') * (G filter G') ] A'

For a tile of 4x4, the patch that it reads is 6x6. So there are 36 *points*, each a matrix product over the channels,
where the direct way multiplies 16 * 9 times.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import permutations
from math import prod

from numpy.polynomial.polynomial import polyfromroots

from lowtide.dialects import types
from lowtide.frontends.tensor.formulas.contractions import Contraction
from lowtide.frontends.tensor.formulas.indices import count, digits, substitute
from lowtide.frontends.tensor.formulas.loops import Loops
from lowtide.frontends.tensor.formulas.nodes import (
    ZERO,
    FlatBuffer,
    Formula,
    apply,
    constant,
    guard_of,
    loop,
    number_of,
)

TAPS = 3
ROOTS = {2: (0, 1, -1), 4: (0, 0.625, -0.625, 1.5, -1.5)}
"""For each side of a tile, these are where the polynomials are evaluated, besides at infinity.

Roots that are nearly each other's inverses lose fewer digits than 1 and 2, and these keep A and B exact in f32.
"""

CHANNEL_UNIT = 16
"""The gradient of the filters is computed for a multiple of this many channels at a time."""

Coefficients = Sequence[Sequence[float]]


@dataclass(frozen=True)
class Transforms:
    """These are the matrices of the Toom-Cook algorithm for `side` neighbouring results of three taps."""

    side: int

    @property
    def span(self) -> int:
        """Returns the side of the patch that a tile reads."""
        return self.side + TAPS - 1

    @property
    def points(self) -> int:
        return self.span**2

    def _others(self, root: float) -> list[float]:
        return [each for each in ROOTS[self.side] if each != root]

    @property
    def of_patch(self) -> Coefficients:
        roots = ROOTS[self.side]
        return [*([*polyfromroots(self._others(x)).tolist(), 0] for x in roots), polyfromroots(roots).tolist()]

    @property
    def of_filter(self) -> Coefficients:
        rows = ([x**n / prod(x - y for y in self._others(x)) for n in range(TAPS)] for x in ROOTS[self.side])
        return [*rows, [0, 0, 1]]

    @property
    def of_totals(self) -> Coefficients:
        return [[*(x**n for x in ROOTS[self.side]), int(n == self.side - 1)] for n in range(self.side)]


def weighted_sum(weights: Sequence[Formula], values: Sequence[Formula]) -> Formula:
    terms = (apply("arith.mulf", types.f32, *pair) for pair in zip(weights, values, strict=True))
    return reduce(lambda x, y: apply("arith.addf", types.f32, x, y), terms)


def times(matrix: Coefficients, vector: Sequence[Formula]) -> list[Formula]:
    """Multiplies a vector by a matrix, skipping its zeros. Each sum starts at a 1, which needs no multiplication."""
    rows = (sorted((pair for pair in zip(row, vector) if pair[0]), key=lambda pair: pair[0] != 1) for row in matrix)
    return [weighted_sum([constant(float(n), types.f32) for n, _ in row], [x for _, x in row]) for row in rows]


def transposed(matrix: Coefficients) -> Coefficients:
    return [*zip(*matrix)]


@dataclass(frozen=True)
class Image:
    """This is a factor in f32 that lies in a buffer with its channels last, and may be padded with zeros."""

    buffer: FlatBuffer
    channels: int
    pixel: Loops
    start: Sequence[Formula]
    """This is the address of the channels at `pixel`, and then the test that it is no padding, if there is any."""

    @staticmethod
    def of(x: Formula, channels: Loops, pixel: Loops, taps: Loops = ()) -> "Image | None":
        """Returns the image if each tap that is given adds to its coordinate of the pixel, and does nothing else."""
        tests, channel = [], loop(count(channels))
        if (parts := guard_of(x)) and number_of(parts[2]) == 0:
            tests, x = [parts[0]], parts[1]
        if x.kind != "load" or x.type != types.f32 or not channels or not channel.length.static:
            return None
        address, *tests = substitute([x.address, *tests], digits(channel, channels))
        own = tuple(loop(each.length + (TAPS - 1 if taps else 0)) for each in pixel)
        moved = {old: new - tap for old, new, tap in zip(pixel, own, taps or (ZERO, ZERO))}
        start = substitute([address - channel, *tests], moved)
        if any(each.length.static != TAPS for each in taps) or any(y.uses(z) for y in start for z in (*taps, channel)):
            return None
        return Image(x.data, channel.length.static, own, start)


@dataclass(frozen=True)
class Convolution:
    """This is a contraction that slides 3x3 taps over its left side, a pixel at a time, and sums over the taps."""

    contraction: Contraction
    images: Loops
    pixel: Loops
    """These are the two loops along which the taps slide."""
    source: Image

    @staticmethod
    def of(contraction: Contraction) -> "Convolution | None":
        (left, right), depth = contraction.sides, contraction.stage.reduced
        if contraction.batch or contraction.scale or right.kind != "load" or not all(map(right.uses, depth)):
            return None
        for pixel in permutations(contraction.rows, 2):
            if source := Image.of(left, depth[2:], pixel, depth[:2]):
                return Convolution(contraction, tuple(x for x in contraction.rows if x not in pixel), pixel, source)
        return None

    @property
    def panels(self) -> int:
        return -(-(count(self.contraction.columns).static or 0) // self.contraction.tile.width)


@dataclass(frozen=True)
class FilterGradient(Convolution):
    """This sums over the images and pixels instead. Its rows are a channel and two taps, and its right side an image.

    gradient = G' [ sum over tiles of (B patch B') * (A' slopes A) ] G
    """

    slopes: Image

    @staticmethod
    def of(contraction: Contraction) -> "FilterGradient | None":
        (left, right), rows, depth = contraction.sides, contraction.rows, contraction.stage.reduced
        for pixel in permutations(depth, 2) if len(rows) == 3 and not contraction.scale else ():
            source, slopes = Image.of(left, rows[:1], pixel, rows[1:]), Image.of(right, contraction.columns, pixel)
            if source and slopes and source.channels % CHANNEL_UNIT == slopes.channels % contraction.tile.width == 0:
                return FilterGradient(contraction, tuple(x for x in depth if x not in pixel), pixel, source, slopes)
        return None
