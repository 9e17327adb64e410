"""Softmax, and the layers that normalise. Narrow floats are rounded only at the end, as in PyTorch's kernels."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from lowtide.frontends.pytorch.layouts import FLOATS, Size
from lowtide.frontends.pytorch.lowerings.elements import compute, full, reduce, scalar, to, working
from lowtide.frontends.pytorch.lowerings.function import require
from lowtide.frontends.pytorch.lowerings.reductions import axes_of, length, moments
from lowtide.frontends.pytorch.lowerings.table import Call, lowers, same_dtype
from lowtide.frontends.pytorch.lowerings.tensors import Tensor, count, moving, quotient
from lowtide.frontends.tensor.normalize.generalize.composites import softmax_of
from lowtide.rewrite.terms import Term


def _softmax(op: Call, x: Tensor, axis: int, *_: Any, masked: bool = False) -> Tensor:
    require(masked or x.dtype is op.dtype, "it changes the dtype")
    x, axes = to(x, op.dtype), moving(x.shape)
    if x.axis(axis) not in axes:
        return compute(lambda x: (x.equals(-math.inf) & int(masked)).choose(0.0, x - x + 1.0), x)
    value = softmax_of(op.f.b, stored := x.stored(), axes.index(x.axis(axis)), stored.type, masked=masked)
    return Tensor.of(op.f, value, x.dtype, x.shape)


lowers("_softmax", gives=FLOATS)(_softmax)
lowers("_safe_softmax", gives=FLOATS)(partial(_softmax, masked=True))


@lowers("_log_softmax", gives=FLOATS)
def log_softmax(op: Call, x: Tensor, axis: int, _: bool) -> Tensor:
    require(x.dtype is op.dtype, "it changes the dtype")
    top = reduce("max", axes := axes_of(x, axis), x)
    total = reduce("sum", axes, x, top, term=lambda x, top: (x - top).apply("math.exp"))
    return compute(lambda x, top, rest: x - top - rest, x, top, compute(lambda x: x.apply("math.log"), total))


@lowers("_softmax_backward_data", gives=FLOATS)
def softmax_backward(op: Call, slope: Tensor, y: Tensor, axis: int, _: Any) -> Tensor:
    same_dtype(slope, y)
    total = reduce("sum", axes_of(y, axis), slope, y, term=Term.__mul__)
    return compute(lambda slope, y, total: y * (slope - total), slope, y, total)


def _parameters(x: Tensor, weight: Tensor | None, bias: Tensor | None, *others: Tensor | None) -> list[Tensor]:
    """Returns the weight and the bias, with neutral ones for those that are missing. PyTorch takes them in f32 too."""
    given = [each for each in (weight, bias, *others) if each]
    same_dtype(*given or [x])
    require(all(each.dtype in (x.dtype, working(x.dtype)) for each in given), "its weights are of another dtype")
    return [weight or scalar(x.f, 1, x.dtype), bias or scalar(x.f, -0.0, x.dtype)]


def _inverse_deviation(variance: Tensor, eps: Any) -> Tensor:
    return compute(
        lambda x, eps: (x + eps).apply("math.rsqrt"), variance, scalar(variance.f, eps, working(variance.dtype))
    )


def _normalised(x: Tensor, centre: Tensor, scale: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    formula = lambda x, centre, scale, weight, bias: (x - centre) * scale * weight + bias  # noqa: E731
    return compute(formula, x, centre, scale, weight, bias, dtype=x.dtype)


@lowers("native_layer_norm", gives=FLOATS)
def layer_norm(op: Call, x: Tensor, shape: Sequence[Size], weight: Any, bias: Any, eps: Any) -> Sequence[Tensor]:
    require(0 not in shape, "its rows are empty")
    affine = _parameters(x, weight, bias)
    variance, centre = moments(x, range(x.rank - len(shape), x.rank))
    return _normalised(x, centre, scale := _inverse_deviation(variance, eps), *affine), centre, scale


def _slopes(
    op: Call, slope: Tensor, x: Tensor, statistics: Sequence[Tensor], weight: Any, axes: Any, others: Any
) -> Any:
    """Returns those of the input, the weight and the bias. The last two are summed along the `others`."""

    def unit() -> Tensor:  # Each use computes it again, which is cheaper than storing it.
        return compute(lambda x, centre, scale: (x - centre) * scale, x, *statistics)

    def weighted() -> Tensor:
        return compute(Term.__mul__, slope, weight) if weight else slope

    def sums(slope: Callable[[], Tensor], axes: Sequence[int]) -> list[Tensor]:
        return [reduce("sum", axes, slope(), unit(), term=Term.__mul__), reduce("sum", axes, slope())]

    own = sums(weighted, axes) if op.wants(0) else []
    means = [compute(Term.__truediv__, total, length(x, axes, x.dtype)) for total in own]
    formula = lambda slope, unit, scale, along, level: (slope - level - unit * along) * scale  # noqa: E731
    of_input = compute(formula, weighted(), unit(), statistics[1], *means) if own else None
    return of_input, *(own if own and not weight and axes == others else sums(lambda: slope, others))


@lowers("native_layer_norm_backward", gives=FLOATS)
def layer_norm_backward(
    op: Call, slope: Tensor, x: Tensor, shape: Any, centre: Any, scale: Any, weight: Any, *_: Any
) -> Any:
    first = x.rank - len(shape)
    return _slopes(op, slope, x, (centre, scale), weight, range(first, x.rank), range(first))


def _in_groups(x: Tensor, batch: Size, channels: Size, area: Size, groups: Size) -> Tensor:
    return x.reshape([batch, groups, quotient(channels, groups), area])


@lowers("native_group_norm", gives=FLOATS)
def group_norm(op: Call, x: Tensor, weight: Any, bias: Any, *settings: Any) -> Sequence[Tensor]:
    require(0 not in x.shape, "it has no elements")
    x = _in_groups(x, *settings[:4])
    affine = (each.reshape([*x.shape[1:3], 1]) if each.rank else each for each in _parameters(x, weight, bias))
    variance, centre = moments(x, [2, 3])
    return _normalised(x, centre, scale := _inverse_deviation(variance, settings[4]), *affine), centre, scale


@lowers("native_group_norm_backward", gives=FLOATS)
def group_norm_backward(
    op: Call, slope: Tensor, x: Tensor, centre: Any, scale: Any, weight: Any, *settings: Any
) -> Any:
    require(0 not in x.shape, "it has no elements")
    slope, x = (_in_groups(each, *settings[:4]) for each in (slope, x))
    statistics = [each.reshape([*x.shape[:2], 1, 1]) for each in (centre, scale)]
    return _slopes(op, slope, x, statistics, weight and weight.reshape([*x.shape[1:3], 1]), [2, 3], [0, 3])


def _by_channel(x: Tensor, vector: Tensor) -> Tensor:
    require(
        vector.rank == 0 or count(vector.shape) == x.shape[1], "a vector does not have one element for each channel"
    )
    return vector.reshape([x.shape[1], *[1] * (x.rank - 2)]) if vector.rank else vector


def _batch_norm(
    op: Call, x: Tensor, weight: Any, bias: Any, running: Any, training: bool, momentum: Any, eps: Any
) -> Any:
    """Returns the result, the statistics of the batch, and the running statistics after it."""
    require(0 not in x.shape and (training or all(running)), "it has no elements, or no statistics")
    weight, bias = (_by_channel(x, each) for each in _parameters(x, weight, bias, *running))
    running, axes = [each and _by_channel(x, each) for each in running], [0, *range(2, x.rank)]
    variance, centre = moments(x, axes) if training else running[::-1]
    scale = _inverse_deviation(variance, eps)
    factor = compute(Term.__mul__, scale, weight)
    shift = compute(lambda factor, centre, bias: bias - centre * factor, factor, centre, bias)
    result = compute(lambda x, factor, shift: x * factor + shift, x, factor, shift, dtype=x.dtype)
    if not training:
        return result, *(full(op.f, each.shape, 0, each.dtype) for each in op.results[1:3] if each), *running
    if all(running):
        share, n = scalar(op.f, momentum, working(x.dtype)), length(x, axes, x.dtype)
        news = centre, compute(lambda variance, n: variance * n / (n - 1.0), variance, n)
        running = [compute(lambda new, old, m: m * new + (1.0 - m) * old, *pair, share) for pair in zip(news, running)]
    return result, centre, scale, *running


@lowers("_native_batch_norm_legit_functional", gives=FLOATS)
def batch_norm(
    op: Call, x: Tensor, weight: Any, bias: Any, centre: Any, variance: Any, training: bool, *rest: Any
) -> Any:
    return _batch_norm(op, x, weight, bias, (centre, variance), training, *rest)


@lowers("_native_batch_norm_legit_no_training", gives=FLOATS)
def frozen_batch_norm(op: Call, x: Tensor, weight: Any, bias: Any, centre: Any, variance: Any, *rest: Any) -> Any:
    return _batch_norm(op, x, weight, bias, (centre, variance), False, *rest)[:3]


@lowers("_native_batch_norm_legit.no_stats", gives=FLOATS)
def untracked_batch_norm(op: Call, x: Tensor, weight: Any, bias: Any, training: bool, *rest: Any) -> Any:
    return _batch_norm(op, x, weight, bias, (None, None), training, *rest)[:3]


@lowers("_batch_norm_with_update_functional", gives=FLOATS)
def updating_batch_norm(op: Call, x: Tensor, weight: Any, bias: Any, centre: Any, variance: Any, *rest: Any) -> Any:
    """The fourth result is a workspace that only cuDNN uses."""
    results = _batch_norm(op, x, weight, bias, (centre, variance), True, *rest)
    return *results[:3], full(op.f, [0], 0, torch.uint8), *results[3:]


@lowers("native_batch_norm_backward", gives=FLOATS)
def batch_norm_backward(op: Call, slope: Tensor, x: Tensor, weight: Any, *rest: Any) -> Any:
    require(0 not in x.shape, "it has no elements")
    running_mean, running_variance, centre, scale, training, eps, _ = rest
    used = (centre, scale) if training else (running_mean, _inverse_deviation(running_variance, eps))
    statistics, weight = [_by_channel(x, each) for each in used], weight and _by_channel(x, weight)
    axes = [0, *range(2, x.rank)]
    if training:  # The weight is the same along the axes, so it can wait until the sums are taken.
        unweighted, *others = _slopes(op, slope, x, statistics, None, axes, axes)
    else:
        unweighted, others = (
            compute(Term.__mul__, slope, statistics[1]),
            _slopes(op, slope, x, statistics, None, axes, axes)[1:],
        )
    return unweighted and (compute(Term.__mul__, unweighted, weight) if weight else unweighted), *others
