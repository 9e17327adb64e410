"""Decomposes linear `interpolate` as eager's kernel computes it.

PyTorch's own decomposition adds a share of the difference of two pixels, which is NaN if they are infinite, as the
logits under a mask are. Here each pixel has a weight.
"""

from collections.abc import Sequence
from itertools import product
from typing import Any

import torch

from lowtide.frontends.pytorch.layouts import for_each_axis
from lowtide.frontends.pytorch.private import suggest_memory_format

aten = torch.ops.aten
OPS = (aten.upsample_linear1d.vec, aten.upsample_bilinear2d.vec, aten.upsample_trilinear3d.vec)


def interpolate(x: Any, sizes: Sequence[Any] | None, aligns_corners: bool, scales: Sequence[Any] | None) -> Any:
    """Takes the arguments of the `OPS`. One of those checks them and gives the shape, and is then dead code."""
    return to_sizes(x, OPS[x.ndim - 3](x, sizes, aligns_corners, scales).shape[2:], aligns_corners, scales)


def to_sizes(x: Any, sizes: Sequence[Any], aligns_corners: bool, scales: Any) -> Any:
    """Interpolates with checked arguments. Without `scales`, the sizes give them."""
    rank, wide = x.ndim - 2, torch.promote_types(x.dtype, torch.float32)
    pixels, shares = [], []
    for axis, (old, new, scale) in enumerate(zip(x.shape[2:], sizes, for_each_axis(scales, rank))):
        places = torch.arange(new).to(wide).reshape(new, *[1] * (rank - 1 - axis))
        if aligns_corners:
            at = places * ((old - 1) / torch.sym_max(new - 1, 1))
        else:
            at = ((places + 0.5) * (1 / scale if scale else old / new) - 0.5).clamp(min=0)
        first = at.long().clamp(max=old - 1)
        # Along an axis that keeps its size, both taps are the pixel itself.
        pixels.append((first, (first + torch.sym_min(abs(new - old), 1)).clamp(max=old - 1)))
        shares.append((at - first).clamp(0, 1))
    widened = x.to(wide)
    values = [aten._unsafe_index(widened, [None, None, *corner]) for corner in product(*pixels)]
    for share in reversed(shares):
        values = [low * (1 - share) + high * share for low, high in zip(values[::2], values[1::2])]
    return values[0].to(x.dtype).contiguous(memory_format=suggest_memory_format(x))
