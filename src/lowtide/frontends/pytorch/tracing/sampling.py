"""Decomposes `grid_sample` of images as eager's kernel computes it.

PyTorch's own decomposition multiplies the first pixel by zero for a tap outside the image, which spreads that pixel
if it is not finite. Here such a tap is zero, and a coordinate that is NaN is clipped to 0.
"""

from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any

import torch

BILINEAR, NEAREST, BICUBIC = range(3)
ZEROS, BORDER, REFLECTION = range(3)
CUBIC_SLOPE = -0.75


@dataclass(frozen=True)
class _Axis:
    size: Any
    padding: int
    aligns_corners: bool

    def taps(self, coordinates: Any, mode: int) -> list[tuple[Any, Any]]:
        """Returns the pixel and the weight of each tap, for coordinates that span the image from -1 to 1."""
        at = (coordinates + 1) * ((self.size - 1) / 2 if self.aligns_corners else self.size / 2)
        at = at if self.aligns_corners else at - 0.5
        if mode == BICUBIC:
            first = at.floor()
            return [(self._padded(first + n), weight) for n, weight in enumerate(_cubic_weights(at - first), -1)]
        at = self._padded(at)
        if mode == NEAREST:
            return [(at.round(), 1)]
        first = at.floor()
        return [(first, 1 - (at - first)), (first + 1, at - first)]

    def _padded(self, at: Any) -> Any:
        if self.padding == REFLECTION:
            edge, period = (0, 2 * (self.size - 1)) if self.aligns_corners else (-0.5, 2 * self.size)
            distance = (at - edge).abs()
            rest = distance - (distance / period).trunc() * period
            at = torch.minimum(rest, period - rest) + edge
        return at if self.padding == ZEROS else torch.where(at > 0, at, 0).clamp(max=self.size - 1)

    def contains(self, at: Any) -> Any:
        return (at >= 0) & (at < self.size)


def _cubic_weights(offset: Any) -> list[Any]:
    def near(x: Any) -> Any:
        return ((CUBIC_SLOPE + 2) * x - (CUBIC_SLOPE + 3)) * x * x + 1

    def far(x: Any) -> Any:
        return ((CUBIC_SLOPE * x - 5 * CUBIC_SLOPE) * x + 8 * CUBIC_SLOPE) * x - 4 * CUBIC_SLOPE

    return [far(offset + 1), near(offset), near(1 - offset), far(2 - offset)]


def grid_sample(x: Any, grid: Any, mode: int, padding: int, aligns_corners: bool) -> Any:
    if x.dtype is not grid.dtype or not {mode, padding} <= {0, 1, 2} or not grid.numel():
        return NotImplemented
    rows, columns = (_Axis(size, padding, aligns_corners) for size in x.shape[2:])
    wide = torch.promote_types(x.dtype, torch.float32)
    pixels, points = x.flatten(2), grid.flatten(1, 2).unsqueeze(1).to(wide)

    def pixel(row: Any, column: Any) -> Any:
        is_inside = rows.contains(row) & columns.contains(column)
        row, column = (torch.where(is_inside, each, 0).int() for each in (row, column))
        places = (row.long() * columns.size + column).expand(-1, x.shape[1], -1)
        return torch.where(is_inside, pixels.gather(2, places).to(wide), 0)

    across, down = columns.taps(points[..., 0], mode), rows.taps(points[..., 1], mode)
    if mode == BICUBIC:
        terms = [v * reduce(add, (u * pixel(row, column) for column, u in across)) for row, v in down]
    else:
        terms = [pixel(row, column) * (v * u) for row, v in down for column, u in across]
    return reduce(add, terms).to(x.dtype).unflatten(2, grid.shape[1:3]).contiguous()
