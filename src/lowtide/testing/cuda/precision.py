"""Gives PyTorch's ops on device tensors the precision that they have on CUDA.

PyTorch keeps CUDA's autocast state even without a GPU, but applies it to no CPU tensor. The CPU's autocast lowers the
same products and convolutions, so it is switched on for each call. The ops that only CUDA raises to f32 are listed.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from lowtide.testing.cuda.sides import Side, has_kernel

__tracebackhide__ = True

_IN_FLOAT32 = {
    *("acos", "asin", "cosh", "sinh", "tan", "erfinv", "exp", "expm1", "log", "log10", "log2", "log1p", "softplus"),
    *("pow", "__pow__", "__rpow__", "reciprocal", "__rdiv__", "__rtruediv__", "rsqrt"),
    *("sum", "prod", "cumsum", "cumprod", "logsumexp", "softmax", "log_softmax", "softmin"),
    *("norm", "normalize", "renorm", "layer_norm", "group_norm", "dist", "pdist", "cosine_similarity"),
    "cross_entropy",
}
_PRODUCTS = {"mm", "bmm", "addmm", "baddbmm"}
"""Only CUDA has the forms of these ops that take an `out_dtype`."""
_SUMMED_IN_FLOAT32 = {"layer_norm", "group_norm"}
"""The CPU adds up the gradients of these ops' parameters in 16 bits, which would make them poor references."""


def _widened(value: Any) -> Any:
    is_half = isinstance(value, torch.Tensor) and value.dtype in (torch.float16, torch.bfloat16)
    return value.float() if is_half else value


def _needs_wider_sums(name: str) -> bool:
    """A kernel that the user has registered for CUDA gets its arguments as they are."""
    return name in _SUMMED_IN_FLOAT32 and not any(has_kernel(f"aten::{op}", "CUDA") for op in (name, f"native_{name}"))


def _in_float32(function: Callable[..., Any], arguments: Sequence[Any], keywords: Any) -> Any:
    return function(*map(_widened, arguments), **{key: _widened(value) for key, value in keywords.items()})


def call(function: Callable[..., Any], name: str, side: Side, arguments: Sequence[Any], keywords: Any) -> Any:
    is_on, was_on = torch.is_autocast_enabled("cuda"), torch.is_autocast_enabled("cpu")
    if side == "cuda" and not is_on and arguments and _needs_wider_sums(name):
        return _in_float32(function, arguments, keywords).to(arguments[0].dtype)
    if side == "cuda" and name in _PRODUCTS and (wide := keywords.pop("out_dtype", None)):
        arguments = [each.to(wide) if isinstance(each, torch.Tensor) else each for each in arguments]
    if side == "cpu" or not (is_on or was_on):
        return function(*arguments, **keywords)
    dtype = torch.get_autocast_dtype("cpu")
    torch.set_autocast_enabled("cpu", is_on)
    torch.set_autocast_dtype("cpu", torch.get_autocast_dtype("cuda"))
    try:
        if is_on and name in _IN_FLOAT32 and keywords.get("dtype") is None and keywords.get("out") is None:
            return _in_float32(function, arguments, keywords)
        return function(*arguments, **keywords)
    finally:
        torch.set_autocast_enabled("cpu", was_on)
        torch.set_autocast_dtype("cpu", dtype)
