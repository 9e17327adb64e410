"""Decides whether Winograd's algorithm beats a direct convolution, and transforms the filters for it.

Costs are in the time of one vector multiply-add. Transformed filters are larger, by 4 for tiles of 4x4 and by 16/9 for
tiles of 2x2, so on small images the time to stream them decides.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from math import prod

from lowtide.dialects import types
from lowtide.frontends.tensor.dispatch.panels import Store
from lowtide.frontends.tensor.formulas.contractions import Contraction
from lowtide.frontends.tensor.formulas.indices import count, flatten
from lowtide.frontends.tensor.formulas.nodes import Formula, apply, constant, index, load, loop
from lowtide.frontends.tensor.formulas.reader import is_less
from lowtide.frontends.tensor.formulas.stages import TensorFormula
from lowtide.frontends.tensor.formulas.winograd import ROOTS, TAPS, Convolution, Transforms, weighted_sum

STREAM = 1.0
"""This is the cost of bringing one weight from memory."""
EXPOSED = 0.25
"""Multiplying and streaming overlap, except for this share of the shorter one."""
TRANSFORM = 7
"""This is the cost of transforming one vector at one point, on the way in or on the way out."""
MARGIN = 0.85
"""Winograd's algorithm must cost at most this share of the direct one."""
DYNAMIC_SIDE = 14
"""A dynamic side of an image counts as this long. The guess is low, since a wrong choice costs most on small images."""
CHANNELS = range(16, 4097)
"""With fewer channels the transforms cannot fill their vectors, and with more the error would near 1e-5."""


@dataclass(frozen=True)
class Winograd:
    side: int
    filters: Formula
    """This is a load of the transformed filters, which lie as [panel, point, channel, column in the panel]."""


def choose_side(convolution: Convolution) -> int | None:
    """Returns the side of the quickest tile, or None for the direct way. A dynamic number of images counts as one."""
    contraction, channels = convolution.contraction, convolution.channels
    lanes, vectors = contraction.tile.lanes, convolution.panels * contraction.tile.vectors
    lengths, stream = [each.length.static or DYNAMIC_SIDE for each in convolution.pixel], STREAM * lanes

    def tiles(side: int) -> int:
        return (count(convolution.images).static or 1) * prod(-(-length // side) for length in lengths)

    def products(points: int, rows: int) -> float:
        return points * channels * vectors * (max(rows, stream) + EXPOSED * min(rows, stream))

    def tiled(side: int) -> float:
        points = Transforms(side).points
        cost = products(points, tiles(side)) + points * tiles(side) * TRANSFORM * (channels / lanes + vectors)
        if contraction.sides[1].data.is_constant:
            return cost
        filters = points * channels * vectors
        is_cached = filters * lanes * types.size(types.f32) <= contraction.target.caches[1]
        return cost + filters * (TAPS**2 + (0 if is_cached else 2 * stream))

    side = min(ROOTS, key=tiled)
    return side if channels in CHANNELS and tiled(side) <= MARGIN * products(TAPS**2, tiles(1)) else None


def _looked_up(numbers: Sequence[float], at: Formula) -> Formula:
    found = constant(float(numbers[-1]), types.f32)
    for n in reversed(range(len(numbers) - 1)):
        found = apply(
            "arith.select", types.f32, is_less(at, index(n + 1)), constant(float(numbers[n]), types.f32), found
        )
    return found


def prepare(contraction: Contraction, store: Store) -> Winograd | None:
    """Stores the transformed filters of a contraction whose right side is packed, if it gains by them."""
    if (convolution := Convolution.of(contraction)) is None or (side := choose_side(convolution)) is None:
        return None
    transforms, packed = Transforms(side), contraction.sides[1].data
    panel, within = loop(convolution.panels), loop(convolution.channels * contraction.tile.width)
    point = loop(transforms.span), loop(transforms.span)
    down, across = ([_looked_up(column, each) for column in zip(*transforms.of_filter)] for each in point)
    lengths = [panel.length, index(TAPS**2), within.length]
    taps = [load(packed, flatten([panel, index(tap), within], lengths)) for tap in range(TAPS**2)]
    weights = [apply("arith.mulf", types.f32, *pair) for pair in product(down, across)]
    return Winograd(side, store(TensorFormula((panel, *point, within), weighted_sum(weights, taps))).formula)
