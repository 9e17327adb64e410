"""Sums, means, extremes and norms."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from lowtide.frontends.pytorch.layouts import FLOATS
from lowtide.frontends.pytorch.lowerings.elements import compute, converted, is_float, reduce, scalar, to, working
from lowtide.frontends.pytorch.lowerings.function import require
from lowtide.frontends.pytorch.lowerings.table import Call, lowers, static
from lowtide.frontends.pytorch.lowerings.tensors import Tensor, count
from lowtide.rewrite.terms import Term

Axes = Sequence[int] | int | None


def axes_of(x: Tensor, axes: Axes) -> list[int]:
    """Returns the axes counted from the front. No axes at all mean every axis."""
    listed = [axes] if isinstance(axes, int) else axes or range(x.rank)
    return [*map(x.axis, listed)] if x.rank else []


def length(x: Tensor, axes: Sequence[int], dtype: Any) -> Tensor:
    return scalar(x.f, count([x.shape[axis] for axis in axes]), working(dtype))


def _expect_elements(x: Tensor, axes: Sequence[int]) -> None:
    for size in (x.shape[axis] for axis in axes if not x.f.is_natural(x.shape[axis] - 1)):
        x.f.expect((x.f.index(size) > 0).value, "a reduction has no elements")


def _total(kind: str, op: Call, x: Tensor, axes: Axes = None, *_: Any) -> Tensor:
    return reduce(kind, axes_of(x, axes), to(x, op.dtype))


lowers("sum.dim_IntList")(partial(_total, "sum"))
lowers("prod.dim_int")(partial(_total, "product"))
lowers("sum")(lambda op, x, _: _total("sum", op, x))
lowers("prod")(lambda op, x, _: _total("product", op, x))


def mean(x: Tensor, axes: Sequence[int]) -> Tensor:
    return compute(Term.__truediv__, reduce("sum", axes, x), length(x, axes, x.dtype))


lowers("mean.dim", gives=FLOATS)(lambda op, x, axes, *_: mean(to(x, working(op.dtype)), axes_of(x, axes)))
lowers("mean", gives=FLOATS)(lambda op, x, _: mean(to(x, working(op.dtype)), axes_of(x, None)))


def moments(x: Tensor, axes: Sequence[int], correction: Any = 0) -> tuple[Tensor, Tensor]:
    """Returns the variance and the mean. It takes two passes, so that nothing cancels."""
    centre, dtype = mean(x, axes), working(x.dtype)
    squares = reduce("sum", axes, x, centre, term=lambda x, centre: (x - centre) * (x - centre))
    counts = length(x, axes, dtype), scalar(x.f, correction, dtype)

    def divide(total: Term, n: Term, lost: Term) -> Term:
        return total / n.equals(0.0).choose(n, (n - lost).at_least(0.0))

    return compute(divide, squares, *counts), centre


def _spread(op: Call, x: Tensor, axes: Axes, correction: Any, _: bool, *, is_root: bool) -> Any:
    variance, centre = moments(x, axes_of(x, axes), 1 if correction is None else correction)
    spread = compute(lambda x: x.apply("math.sqrt"), variance) if is_root else variance
    return (spread, centre) if len(op.results) == 2 else spread


lowers("var.correction var_mean.correction", gives=FLOATS)(partial(_spread, is_root=False))
lowers("std.correction std_mean.correction", gives=FLOATS)(partial(_spread, is_root=True))


def _extreme(kind: str, op: Call, x: Tensor, axes: Axes = None, *_: Any) -> Tensor:
    _expect_elements(x, axes_of(x, axes))
    return reduce(kind, axes_of(x, axes), x)


def _extreme_and_place(kind: str, op: Call, x: Tensor, axis: int | None, *_: Any) -> tuple[Tensor, Tensor]:
    """Finds the first NaN, or else the first extreme. Each of the two reductions may run in any order."""
    x, axis = (x.reshape([count(x.shape)]), 0) if axis is None or not x.rank else (x, x.axis(axis))
    best = _extreme(kind, op, x, axis)

    def place(x: Term, best: Term, position: Term) -> Term:
        return (x.equals(best) | x.is_nan() if is_float(x) else x.equals(best)).choose(position, 1 << 62)

    return best, reduce("min", [axis], x, best, Tensor.positions(x.f, x.shape, axis), term=place, dtype=torch.int64)


def _place(kind: str, op: Call, x: Tensor, *settings: Any) -> Tensor:
    require(x.dtype is not torch.bool, "it compares bools")
    return _extreme_and_place(kind, op, x, *settings)[1]


for _kind in ("max", "min"):
    lowers(f"a{_kind} {_kind}")(partial(_extreme, _kind))
    lowers(f"{_kind}.dim")(partial(_extreme_and_place, _kind))
    lowers(f"arg{_kind}")(partial(_place, _kind))


def _truth(kind: str, op: Call, x: Tensor, axes: Axes = None, *_: Any) -> Tensor:
    """Here an empty list of axes means none."""
    return reduce(kind, [] if axes == [] else axes_of(x, axes), x, dtype=torch.bool)


lowers("any any.dim any.dims")(partial(_truth, "max"))
lowers("all all.dim all.dims")(partial(_truth, "min"))


@lowers("linalg_vector_norm norm.Scalar norm.ScalarOpt_dim", gives=FLOATS)
def norm(op: Call, x: Tensor, order: Any, axes: Axes = None, *_: Any) -> Tensor:
    static(order := 2 if order is None else order)
    require(x.dtype.is_floating_point, "it takes the norm of integers")
    return vector_norm(to(x, op.dtype), order, axes_of(x, axes))


def vector_norm(x: Tensor, order: float, axes: Sequence[int]) -> Tensor:
    if order < 0 or order == math.inf:
        _expect_elements(x, axes)
    if math.isinf(order) or order == 1:
        return reduce("sum" if order == 1 else "max" if order > 0 else "min", axes, x, term=abs)
    if order == 0:
        return reduce("sum", axes, x, term=lambda x: converted(x, torch.bool))
    if order == 2:
        return compute(lambda total: total.apply("math.sqrt"), reduce("sum", axes, x, term=lambda x: x * x))
    powers = reduce("sum", axes, x, term=lambda x: abs(x).apply("math.powf", order))
    return compute(lambda total: total.apply("math.powf", 1 / order), powers)
