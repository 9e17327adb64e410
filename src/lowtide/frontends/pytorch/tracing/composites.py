"""Lowtide's own decompositions, for ops that PyTorch has none for, or one that differs from eager."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from lowtide.frontends.pytorch.layouts import Layout
from lowtide.frontends.pytorch.private import get_decompositions, overloads
from lowtide.frontends.pytorch.tracing.sampling import grid_sample

aten = torch.ops.aten


def _dropout(x: Any, p: float, train: bool | None) -> Any:
    """Takes the steps of eager's kernel, so that the same seed gives the same mask. The draw needs nothing of `x`."""
    if train is False or not 0 < p < 1:
        return NotImplemented
    order = Layout.of(torch.empty_like(x, device="meta")).permutation  # The elements are drawn in the order of memory.
    drawn = aten.bernoulli.p(torch.empty([x.shape[axis] for axis in order], dtype=torch.bool, device=x.device), 1 - p)
    mask = drawn.permute([*map(order.index, range(x.dim()))])
    return x * mask * (1 / (1 - p)), mask


def _cross_entropy(x: Any, target: Any, *settings: Any) -> Any:
    """Adds the checks that eager makes and PyTorch's decomposition leaves out."""
    for name, each in (("input", x), ("target", target)):
        aten._assert_async(((each >= 0) & (each <= 1)).all(), f"all elements of {name} should be between 0 and 1")
    (decompose,) = get_decompositions([aten.binary_cross_entropy.default]).values()
    return decompose(x, target, *settings)


def _ranked(x: Any, rank: Callable[[Any, int], Any], dim: int, keepdim: bool) -> Any:
    """Picks an element of each sorted row. `rank` gets the number of NaNs in each row, and its length."""
    if not x.numel() or x.dtype is torch.bool:
        return NotImplemented
    row = x if x.dim() else x[None]
    place = rank(row.isnan().sum(dim, keepdim=True), row.shape[dim])
    found = [each.gather(dim, place) for each in row.sort(dim=dim, stable=True)]
    return tuple(each if keepdim and x.dim() else each.squeeze(dim) for each in found)


def _kth_value(x: Any, k: int, dim: int = -1, keepdim: bool = False) -> Any:
    return _ranked(x, lambda nans, _: torch.full_like(nans, k - 1), dim, keepdim)


def _median(x: Any, dim: int, keepdim: bool = False) -> Any:
    return _ranked(x, lambda nans, n: torch.where(nans > 0, n - nans, (n - 1) // 2), dim, keepdim)


def _nan_median(x: Any, dim: int, keepdim: bool = False) -> Any:
    return _ranked(x, lambda nans, n: (n - nans - 1).clamp(min=0) >> 1, dim, keepdim)


def _of_all(median: Callable[..., Any], x: Any) -> Any:
    found = median(x.flatten(), 0)
    return found if found is NotImplemented else found[0]


def _put(x: Any, index: Any, source: Any, accumulate: bool = False) -> Any:
    if index.dtype is not torch.int64 or index.numel() != source.numel() or not x.numel():
        return NotImplemented
    return aten.copy(x, x.flatten().index_put([index.flatten()], source.flatten(), accumulate).view(x.shape))


def _masked_scatter(x: Any, mask: Any, source: Any) -> Any:
    """If the source is too short, an index is out of bounds."""
    if mask.dtype is not torch.bool or source.dtype is not x.dtype or not source.numel():
        return NotImplemented
    x, mask = torch.broadcast_tensors(x, mask)
    places = (mask.flatten().cumsum(0) - 1).clamp(min=0)
    return torch.where(mask, source.flatten().index_select(0, places).view(x.shape), x).contiguous()


def _distances(x: Any, y: Any, p: float, compute_mode: int | None) -> Any:
    if x.dtype is not y.dtype or x.dtype.itemsize < 4 or not x.numel() or not y.numel():
        return NotImplemented
    return torch.linalg.vector_norm(x.unsqueeze(-2) - y.unsqueeze(-3), p, -1).contiguous()


def _pairwise_distances(x: Any, p: float = 2) -> Any:
    if x.dtype.itemsize < 4 or not x.numel():
        return NotImplemented
    first, second = torch.triu_indices(len(x), len(x), 1, device=x.device)
    return torch.linalg.vector_norm(x[first] - x[second], p, -1)


def _edge_padding_backward(slope: Any, x: Any, padding: Sequence[int]) -> Any:
    for n, before in enumerate(padding[::2], 1):
        sources = (torch.arange(slope.shape[-n], device=x.device) - before).clamp(0, x.shape[-n] - 1)
        slope = slope.new_zeros(slope.shape[:-n] + x.shape[-n:]).index_add(-n, sources, slope)
    return slope


def _trilinear(*arguments: Any) -> Any:
    """Computes the sum of products of three tensors that `bilinear` and its gradients are made of."""
    factors, summed = list(arguments[:3]), arguments[6]
    for n, axes in enumerate(arguments[3:6]):
        for axis in sorted(axes):
            factors[n] = factors[n].unsqueeze(axis)
    first, second, third = factors
    early, pair = [axis for axis in summed if axis in arguments[5]], first * second
    pair = pair.sum(early, keepdim=True, dtype=first.dtype) if early else pair
    return (pair * third).sum(summed, dtype=first.dtype).contiguous()


def _for_each(op: Any, *arguments: Any, **options: Any) -> list[Any]:
    """Applies an op to each tensor of some lists, as optimizers ask for."""
    length = next(len(each) for each in arguments if isinstance(each, Sequence))
    rows = ([each[n] if isinstance(each, Sequence) else each for each in arguments] for n in range(length))
    return [op(*row, **options) for row in rows]


def _with_value(op: Any, x: Any, y: Any, z: Any, value: Any = 1) -> Any:
    return op(x, y, z, value=value)


_ON_LISTS = {
    torch.add: "add.List add.Scalar add.Tensor",
    torch.sub: "sub.List sub.Scalar",
    torch.mul: "mul.List mul.Scalar mul.ScalarList mul.Tensor",
    torch.div: "div.List div.Scalar div.ScalarList",
    torch.pow: "pow.Scalar pow.ScalarAndTensor",
    torch.lerp: "lerp.Scalar",
    torch.neg: "neg",
    torch.sqrt: "sqrt",
    torch.reciprocal: "reciprocal",
    torch.maximum: "maximum.List",
    torch.linalg.vector_norm: "norm.Scalar",
    partial(_with_value, torch.addcmul): "addcmul.Scalar",
    partial(_with_value, torch.addcdiv): "addcdiv.Scalar addcdiv.ScalarList",
}

OF_FLOATS: dict[Any, Callable[..., Any]] = {
    aten.native_dropout.default: _dropout,
    aten.binary_cross_entropy.default: _cross_entropy,
    aten.grid_sampler_2d.default: grid_sample,
    aten._trilinear.default: _trilinear,
    aten._cdist_forward.default: _distances,
    aten._pdist_forward.default: _pairwise_distances,
    **{op: _edge_padding_backward for rank in "123" for op in overloads(f"replication_pad{rank}d_backward")},
    **{
        each: partial(_for_each, op)
        for op, names in _ON_LISTS.items()
        for name in names.split()
        for each in overloads(f"_foreach_{name}")
    },
}
OF_ANY: dict[Any, Callable[..., Any]] = {
    aten.kthvalue.default: _kth_value,
    aten.median.dim: _median,
    aten.median.default: partial(_of_all, _median),
    aten.nanmedian.dim: _nan_median,
    aten.nanmedian.default: partial(_of_all, _nan_median),
    aten.put.default: _put,
    aten.masked_scatter.default: _masked_scatter,
}
