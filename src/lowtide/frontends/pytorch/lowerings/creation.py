"""Ops that make a tensor from numbers, and assertions."""

from typing import Any

import torch

from lowtide.frontends.pytorch.layouts import NUMBERS
from lowtide.frontends.pytorch.lowerings.elements import compute, converted, expect_all, full, scalar
from lowtide.frontends.pytorch.lowerings.function import require
from lowtide.frontends.pytorch.lowerings.table import Call, lowers
from lowtide.frontends.pytorch.lowerings.tensors import Tensor, count


@lowers("zeros zeros_like new_zeros zero _efficientzerotensor")
def zeros(op: Call, *_: Any) -> Tensor:
    return full(op.f, op.shape, 0, op.dtype)


@lowers("ones ones_like new_ones")
def ones(op: Call, *_: Any) -> Tensor:
    return full(op.f, op.shape, 1, op.dtype)


@lowers("scalar_tensor prims.scalar_tensor")
def scalar_tensor(op: Call, number: Any, *_: Any) -> Tensor:
    return scalar(op.f, number, op.dtype)


@lowers("full full_like fill.Scalar fill.Tensor")
def filled(op: Call, like: Any, number: Any, *_: Any) -> Tensor:
    return number.expand(op.shape) if isinstance(number, Tensor) else full(op.f, op.shape, number, op.dtype)


@lowers("new_full")
def new_full(op: Call, like: Tensor, shape: Any, number: Any, *_: Any) -> Tensor:
    return full(op.f, op.shape, number, op.dtype)


@lowers("arange.start_step", gives=NUMBERS)
def arange(op: Call, start: Any, end: Any, step: Any, *_: Any) -> Tensor:
    is_whole = all(isinstance(each, int) or getattr(each, "is_integer", None) is True for each in (start, end, step))
    require(is_whole or op.dtype.is_floating_point, "it counts integers in fractions")
    bounds = (scalar(op.f, each, torch.int64 if is_whole else torch.float64) for each in (start, step))
    wide = torch.int64 if is_whole else torch.float64
    positions = Tensor.positions(op.f, op.shape, 0)
    if (start, step) == (0, 1):
        return positions
    return compute(lambda i, start, step: start + converted(i, wide) * step, positions, *bounds, dtype=op.dtype)


@lowers("arange.start", gives=NUMBERS)
def arange_from(op: Call, start: Any, end: Any, *_: Any) -> Tensor:
    return arange(op, start, end, 1)


@lowers("arange", gives=NUMBERS)
def arange_to(op: Call, end: Any, *_: Any) -> Tensor:
    return arange(op, 0, end, 1)


@lowers("_assert_async.msg")
def assertion(op: Call, x: Tensor, message: str) -> None:
    require(count(x.shape) == 1, "it does not test one element")
    expect_all(lambda x: converted(x, torch.bool), x, problem=message)
