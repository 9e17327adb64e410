"""Decides whether Winograd's algorithm beats a direct convolution, and transforms the filters for it.

Costs are in the time of one vector multiply-add. Transformed filters are larger, by 4 for tiles of 4x4 and by 16/9 for
tiles of 2x2, so on small images the time to stream them decides.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import permutations, product
from math import prod

from lowtide.dialects import types
from lowtide.frontends.tensor.dispatch.panels import Store
from lowtide.frontends.tensor.formulas.contractions import Contraction, factors, scale_of, with_factors
from lowtide.frontends.tensor.formulas.indices import count, estimate, flatten
from lowtide.frontends.tensor.formulas.nodes import Formula, apply, constant, index, load, loop
from lowtide.frontends.tensor.formulas.reader import is_less
from lowtide.frontends.tensor.formulas.stages import Stage, TensorFormula
from lowtide.frontends.tensor.formulas.winograd import (
    ROOTS,
    TAPS,
    Convolution,
    FilterGradient,
    Transforms,
    transposed,
    weighted_sum,
)
from lowtide.target import Target

STREAM = 1.0
"""This is the cost of bringing one weight from memory."""
EXPOSED = 0.25
"""Multiplying and streaming overlap, except for this share of the shorter one."""
TRANSFORM = 7
"""This is the cost of transforming one vector at one point, on the way in or on the way out."""
GRADIENT_STEP = 1.5
"""This is the cost of one multiply-add in the gradient of the filters, with its share of the transforms."""
MARGIN = 0.85
"""Winograd's algorithm must cost at most this share of the direct one."""
DYNAMIC_SIDE = 14
"""A dynamic side of an image counts as this long. The guess is low, since a wrong choice costs most on small images."""
CHANNELS = range(16, 4097)
"""With fewer channels the transforms cannot fill their vectors, and with more the error would near 1e-5."""


@dataclass(frozen=True)
class Winograd:
    side: int
    filters: Formula | None = None
    """This loads the transformed filters, which lie as [panel, point, channel, column]. A gradient has none."""


def _tiles(convolution: Convolution, side: int) -> int:
    """Estimates the number of tiles. A dynamic number of images counts as one."""
    lengths = (each.length.static or DYNAMIC_SIDE for each in convolution.pixel)
    return (count(convolution.images).static or 1) * prod(-(-length // side) for length in lengths)


def choose_side(convolution: Convolution) -> int | None:
    """Returns the side of the quickest tile, or None for the direct way."""
    contraction, channels = convolution.contraction, convolution.source.channels
    lanes, vectors = contraction.tile.lanes, convolution.panels * contraction.tile.vectors
    tiles, stream = partial(_tiles, convolution), STREAM * lanes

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


def choose_gradient_side(gradient: FilterGradient) -> int | None:
    """Returns the side of the quickest tile for the gradient of the filters, or None for the direct way."""

    def tiled(side: int) -> float:
        return Transforms(side).points * (_tiles(gradient, side) * GRADIENT_STEP + TRANSFORM)

    side = min(ROOTS, key=tiled)
    return side if tiled(side) <= MARGIN * TAPS**2 * _tiles(gradient, 1) else None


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
    panel, within = loop(convolution.panels), loop(convolution.source.channels * contraction.tile.width)
    point = loop(transforms.span), loop(transforms.span)
    down, across = ([_looked_up(column, each) for column in transposed(transforms.of_filter)] for each in point)
    lengths = [panel.length, index(TAPS**2), within.length]
    taps = [load(packed, flatten([panel, index(tap), within], lengths)) for tap in range(TAPS**2)]
    weights = [apply("arith.mulf", types.f32, *pair) for pair in product(down, across)]
    return Winograd(side, store(TensorFormula((panel, *point, within), weighted_sum(weights, taps))).formula)


def prepare_gradient(stage: Stage, target: Target) -> tuple[Contraction, dict[Formula, Formula], Winograd] | None:
    """Returns a gradient of filters that gains by tiles as a contraction from zero, and its loops' origins.

    Small filters give the threads too few tasks. So where the images outweigh them, the contraction has a batch with
    one gradient for each image, which the caller must add up.
    """
    if len(stage.reduced) < 2:
        return None
    stage, origins = stage.refined()
    for left, right in permutations(factors(stage) or (), 2):
        rows = sorted(filter(left.uses, stage.loops), key=lambda each: each.length.static == TAPS)
        columns = [each for each in stage.loops if each not in rows]
        if len(columns) != 1 or any(map(right.uses, rows)) or left.type != types.f32 or scale_of(stage):
            continue
        arranged = replace(with_factors(stage, left, right), loops=(*rows, *columns))
        gradient = FilterGradient.of(Contraction(arranged, 1, target))
        if gradient and (side := choose_gradient_side(gradient)):
            image = _tiles(replace(gradient, images=()), 1) * gradient.slopes.channels
            if image >= estimate(count(stage.loops)) and all(map(right.uses, gradient.images)):
                arranged = replace(arranged, loops=(*gradient.images, *arranged.loops), reduced=gradient.pixel)
            return Contraction(arranged, 1, target), origins, Winograd(side)
    return None
