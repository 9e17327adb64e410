"""Describes Winograd's minimal filtering, which convolves a square *tile* of pixels with fewer multiplications.

    tile = A [ sum over channels of (B patch B') * (G filter G') ] A'

For a tile of 4x4, the patch that it reads is 6x6. So there are 36 *points*, each a matrix product over the channels,
where the direct way multiplies 16 * 9 times.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product
from math import prod

from numpy.polynomial.polynomial import polyfromroots

from lowtide.dialects import types
from lowtide.frontends.tensor.formulas.contractions import Contraction
from lowtide.frontends.tensor.formulas.indices import count, digits, divide, stride, substitute
from lowtide.frontends.tensor.formulas.loops import Loops
from lowtide.frontends.tensor.formulas.nodes import ONE, FlatBuffer, Formula, apply, constant, loop

TAPS = 3
ROOTS = {2: (0, 1, -1), 4: (0, 0.625, -0.625, 1.5, -1.5)}
"""For each side of a tile, these are where the polynomials are evaluated, besides at infinity.

Roots that are nearly each other's inverses lose fewer digits than 1 and 2, and these keep A and B exact in f32.
"""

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


@dataclass(frozen=True)
class Convolution:
    """This is a contraction in f32 that slides 3x3 taps over images, a pixel at a time, with their channels last."""

    contraction: Contraction
    images: Loops
    pixel: Loops
    """These are the two loops of the result along which the taps slide."""
    source: Loops
    """These two loops go over the padded image, which is two pixels longer each way."""
    buffer: FlatBuffer
    start: Sequence[Formula]
    """This is the address of the channels at `source`, and then the test that it is no padding, if there is any."""

    @staticmethod
    def of(contraction: Contraction) -> "Convolution | None":
        runs, taps, depth = contraction.runs, contraction.stage.reduced[:2], contraction.stage.reduced[2:]
        if not runs or not depth or contraction.batch or any(each.length.static != TAPS for each in taps):
            return None
        if any(x.type != types.f32 for x in contraction.sides) or contraction.scale:
            return None
        if (filters := contraction.sides[1]).kind != "load" or not all(map(filters.uses, (*taps, *depth))):
            return None
        channel = loop(count(depth))
        read = substitute(
            [runs.load.address, runs.guard] if runs.guard else [runs.load.address], digits(channel, depth)
        )
        if stride(read[0], channel) is not ONE or any(guard.uses(channel) for guard in read[1:]):
            return None
        for pixel in product(contraction.rows, repeat=2):
            source = tuple(loop(each.length + TAPS - 1) for each in pixel)
            start = substitute([read[0] - channel, *read[1:]], {x: y - tap for x, y, tap in zip(pixel, source, taps)})
            if pixel[0] is not pixel[1] and not any(x.uses(tap) for x in start for tap in taps):
                images = tuple(each for each in contraction.rows if each not in pixel)
                return Convolution(contraction, images, pixel, source, runs.load.data, start)
        return None

    @property
    def channels(self) -> int:
        return count(self.contraction.stage.reduced[2:]).static or 0

    @property
    def panels(self) -> int:
        return -(-(count(self.contraction.columns).static or 0) // self.contraction.tile.width)

    def tiles(self, side: int) -> Loops:
        """Returns new loops over an image's tiles, of which the last each way may hang over the edge."""
        return tuple(loop(divide(each.length + side - 1, side)[0]) for each in self.pixel)
