"""ATen ops in terms of those that torch-mlir lowers, and lowers to the same values as PyTorch gives."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch._decomp import get_decompositions
from torch_mlir.extras.fx_decomp_util import get_decomposition_table

from lowtide.frontends.pytorch import attention, corrections
from lowtide.frontends.pytorch.promotion import promoting, wide

aten = torch.ops.aten


def _var_mean(
    x: Any, dim: Sequence[int] | None = None, *, correction: float | None = None, keepdim: bool = False
) -> Any:
    """torch-mlir's own would work in f64."""
    axes = list(dim or range(x.dim()))
    if not x.dim():
        return NotImplemented
    count, mean = math.prod(x.shape[axis] for axis in axes), wide(x).mean(axes, keepdim=True)
    deviation = wide(x) - mean
    variance = (deviation * deviation).sum(axes, keepdim) / max(count - (1 if correction is None else correction), 0)
    return variance.to(x.dtype), mean.reshape(variance.shape).to(x.dtype)


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    return promoting(
        {
            **get_decomposition_table(),
            **get_decompositions([aten.gelu, aten.silu]),
            **attention.DECOMPOSITIONS,
            **corrections.DECOMPOSITIONS,
            aten.var_mean.correction: _var_mean,
            aten.var.correction: lambda *given, **options: (
                both if (both := _var_mean(*given, **options)) is NotImplemented else both[0]
            ),
        }
    )
