"""Replaces the calls in Dynamo's graph that PyTorch would trace into something other than what eager does, or worse.

They are broken down before any back end's table is asked, so they have to be caught this early.
"""

from typing import Any

import torch
from torch.fx import GraphModule
from torch.fx.node import map_aggregate
from torch.nn import functional

from lowtide.frontends.pytorch.layouts import for_each_axis
from lowtide.frontends.pytorch.private import no_python_dispatcher
from lowtide.frontends.pytorch.tracing import interpolation
from lowtide.frontends.pytorch.tracing.heads import attend


def check_classes(input: Any, num_classes: int) -> Any:
    """A traced `one_hot` gives zeros for a class that is out of range. Looking it up first makes that an error."""
    if num_classes == -1:
        return input
    classes = torch.arange(num_classes, dtype=input.dtype, device=input.device)
    return classes.index_select(0, input.flatten()).view(input.shape)


def _one_hot(input: Any, num_classes: int = -1) -> Any:
    return functional.one_hot(check_classes(input, num_classes), num_classes)


def is_traced_exactly(input: Any, scale_factor: Any, mode: str) -> bool:
    """An interpolation is not traced exactly on integers, or if a fractional scale keeps or doubles a size.

    Some of eager's kernels then ignore the scale, and which kernel runs depends on the image's size and layout.
    """
    pairs = zip(input.shape[2:], for_each_axis(scale_factor or 1, input.ndim - 2))
    is_ambiguous = any(scale != n and torch.sym_int(old * scale) == old * n for old, scale in pairs for n in (1, 2))
    is_exact = input.is_floating_point() or (input.dtype is torch.uint8 and mode.startswith("nearest"))
    return bool(is_exact and not is_ambiguous)


def _interpolate(
    input: Any,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Any:
    """Keeps the op whole, for PyTorch to run, unless it is traced exactly."""
    rest = align_corners, recompute_scale_factor, antialias
    if is_traced_exactly(input, scale_factor, mode):
        traced = functional.interpolate(input, size, scale_factor, mode, *rest)
        if antialias or not mode.endswith("linear"):
            return traced
        scales = None if recompute_scale_factor else scale_factor
        return interpolation.to_sizes(input, traced.shape[2:], bool(align_corners), scales)
    input = input.expand([*map(int, input.shape)])  # The whole op takes no symbols.
    size, scale_factor = (
        map_aggregate(size, lambda n: n and int(n)),
        map_aggregate(scale_factor, lambda x: x and float(x)),
    )
    with no_python_dispatcher():
        return functional.interpolate(input, size, scale_factor, mode, *rest)


def _upsample_bilinear(input: Any, size: Any = None, scale_factor: Any = None) -> Any:
    return _interpolate(input, size, scale_factor, "bilinear", align_corners=True)


def _assert(input: Any, assert_msg: str = "Expected Tensor with single nonzero value, but got zero") -> None:
    """Tracing drops an assertion that has no message."""
    torch._assert_async(input, assert_msg)


_REPLACEMENTS = {
    torch._assert_async: _assert,
    functional.one_hot: _one_hot,
    **dict.fromkeys((functional.interpolate, functional.upsample, functional.upsample_nearest), _interpolate),
    functional.upsample_bilinear: _upsample_bilinear,
    functional.scaled_dot_product_attention: attend,
}


def replace_calls(module: GraphModule) -> None:
    for graph in (each for each in module.modules() if isinstance(each, GraphModule)):
        found = [node for old in _REPLACEMENTS for node in graph.graph.find_nodes(op="call_function", target=old)]
        for node in found:
            node.target = _REPLACEMENTS[node.target]
        if found:
            graph.recompile()
