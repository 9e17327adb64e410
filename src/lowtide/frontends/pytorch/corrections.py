"""Ops whose own lowering in torch-mlir gives other values than PyTorch does: for NaN, zero, or large arguments."""

import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch

aten = torch.ops.aten
_uncorrected: ContextVar[Any] = ContextVar("uncorrected", default=None)


def _around(op: Any, correct: Callable[..., Any]) -> Callable[..., Any]:
    """For a correction that calls the op itself, which it gets as its first argument."""

    def decompose(*arguments: Any, **options: Any) -> Any:
        if _uncorrected.get() is op:
            return NotImplemented
        token = _uncorrected.set(op)
        try:
            return correct(op, *arguments, **options)
        finally:
            _uncorrected.reset(token)

    return decompose


# NaN


def _clamp(x: Any, min: Any = None, max: Any = None) -> Any:
    for bound, is_beyond in ((min, torch.lt), (max, torch.gt)):
        if bound is not None:
            x = x.to(torch.result_type(x, bound))
            x = torch.where(
                is_beyond(x, bound) | (bound != bound) if torch.is_tensor(bound) else is_beyond(x, bound), bound, x
            )
    return x


def _best(pick: Callable[..., Any], x: Any, dim: int, keepdim: bool = False) -> Any:
    """The first NaN if there is one, with its index. Both reductions may run in any order, and so in vectors."""
    if not x.dim() or not x.numel() or x.dtype == torch.bool:
        return NotImplemented
    best, places = pick(x, dim, True), torch.arange(x.shape[dim]).reshape(-1, *[1] * (x.dim() - 1 - dim % x.dim()))
    first = torch.where((x == best) | (x != x), places, x.shape[dim]).amin(dim, True)
    return (best, first) if keepdim else (best.squeeze(dim), first.squeeze(dim))


def _place_of_best(pick: Callable[..., Any], x: Any, dim: int | None = None, keepdim: bool = False) -> Any:
    found = _best(pick, x.flatten(), 0) if dim is None else _best(pick, x, dim, keepdim)
    if found is NotImplemented:
        return found
    return found[1].reshape([1] * x.dim()) if dim is None and keepdim else found[1]


def _max_pool(rank: int, op: Any, x: Any, *window: Any) -> Any:
    """The index of a window's last NaN; of its first element if all are minus infinity."""
    values, indices = op(x, *window)
    places = torch.arange(math.prod(x.shape[-rank:]), dtype=torch.float64).reshape(x.shape[-rank:]).expand(x.shape)
    last_nan, first = op(torch.where(x != x, places, -1.0), *window)[0], -op(-places, *window)[0]
    return values, torch.where(last_nan >= 0, last_nan.long(), torch.where(indices < 0, first.long(), indices))


def _log_add_exp(op: Any, x: Any, y: Any) -> Any:
    return torch.where((x != x) | (y != y), x + y, op(x, y))


# Division


def _tensors(x: Any, y: Any) -> list[Any]:
    dtype = torch.result_type(x, y)
    return [each.to(dtype) if torch.is_tensor(each) else torch.scalar_tensor(each, dtype=dtype) for each in (x, y)]


def _not_zero(y: Any) -> Any:
    """Stops the compiled code at an index that is out of range, so that PyTorch raises its own error."""
    return (
        y + torch.arange(2, dtype=y.dtype)[(y == 0).long().flatten() * 2].reshape(y.shape) if torch.is_tensor(y) else y
    )


def _remainder(op: Any, x: Any, y: Any) -> Any:
    return op(x, y if torch.result_type(x, y).is_floating_point else _not_zero(y))


def _fmod(x: Any, y: Any) -> Any:
    x, y = _tensors(x, y)
    size = x.abs() % y.abs()
    return torch.where(x == 0, x * (size + 1), torch.where(x < 0, -size, size))


def _divide(op: Any, x: Any, y: Any, *, rounding_mode: str | None = None) -> Any:
    if rounding_mode is None:
        return x / y
    if not torch.result_type(x, y).is_floating_point:
        quotient = op(x, _not_zero(y), rounding_mode="trunc")
        is_rounded_up = (quotient * y != x) & ((x < 0) != (y < 0))
        return quotient if rounding_mode == "trunc" else quotient - is_rounded_up.to(quotient.dtype)
    x, y = _tensors(x, y)
    if rounding_mode == "trunc":
        return (x / y).trunc()
    rest = _fmod(x, y)
    whole = ((x - rest) / y - ((rest != 0) & ((rest < 0) != (y < 0))).to(x.dtype)).round()
    return torch.where(y == 0, x / y, torch.where(whole == 0, x / y * 0, whole))


# Integers, which torch-mlir would take through floats, and powers


def _power(x: Any, n: Any) -> Any:
    if not x.is_floating_point() and isinstance(n, int) and n >= 0:
        half = x ** (n // 2) if n > 1 else torch.ones_like(x)
        return half * half * x if n % 2 else half * half
    if x.dtype != torch.result_type(x, n):
        return x.to(torch.result_type(x, n)) ** n
    return x.sqrt() if n == 0.5 else x.rsqrt() if n == -0.5 else NotImplemented


def _running_sum(op: Any, x: Any, dim: int, *, dtype: Any = None) -> Any:
    """PyTorch keeps the total in f64."""
    x = x.to(dtype or (x.dtype if x.is_floating_point() else torch.int64))
    return op(x.double(), dim).to(x.dtype) if x.is_floating_point() else op(x, dim)


# Movement


def _roll(x: Any, shifts: Sequence[int], dims: Sequence[int] = ()) -> Any:
    if not dims:
        return _roll(x.flatten(), shifts, [0]).reshape(x.shape)
    for shift, axis in zip(shifts, dims):
        if moved := shift % max(x.shape[axis], 1):
            x = torch.cat([x.narrow(axis, -moved, moved), x.narrow(axis, 0, x.shape[axis] - moved)], axis)
    return x.clone()


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten.maximum.default: lambda x, y: _clamp(x, min=y),
    aten.minimum.default: lambda x, y: _clamp(x, max=y),
    **dict.fromkeys((aten.clamp.default, aten.clamp.Tensor), _clamp),
    aten.hardtanh.default: lambda x, low=-1, high=1: _clamp(x, low, high).to(x.dtype),
    aten.max.dim: partial(_best, torch.amax),
    aten.min.dim: partial(_best, torch.amin),
    aten.argmax.default: partial(_place_of_best, torch.amax),
    aten.argmin.default: partial(_place_of_best, torch.amin),
    **{
        op: _around(op, partial(_max_pool, rank))
        for rank, op in ((2, aten.max_pool2d_with_indices.default), (3, aten.max_pool3d_with_indices.default))
    },
    **dict.fromkeys((aten.fmod.Tensor, aten.fmod.Scalar), _fmod),
    aten.remainder.Tensor: _around(aten.remainder.Tensor, _remainder),
    **{op: _around(op, _divide) for op in (aten.div.Tensor_mode, aten.div.Scalar_mode)},
    aten.floor_divide.default: partial(torch.div, rounding_mode="floor"),
    aten.reciprocal.default: lambda x: torch.ones_like(x) / x,  # torch-mlir's stops at a zero.
    aten.eq.Tensor: lambda x, y: ~(x != y) if x.is_floating_point() else NotImplemented,  # It would fold `x == x`.
    aten.neg.default: lambda x: NotImplemented if x.is_floating_point() else x * -1,
    aten.cumsum.default: _around(aten.cumsum.default, _running_sum),
    aten.logaddexp.default: _around(aten.logaddexp.default, _log_add_exp),
    aten.pow.Tensor_Scalar: _power,
    aten.roll.default: _roll,
}
