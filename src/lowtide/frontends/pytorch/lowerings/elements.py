"""PyTorch's rules for elements: conversions, Python numbers, and the wider type that each dtype is computed in.

Narrow floats are computed in f32 and rounded once for each op. uint8 is computed in int16, so all integers are signed.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from lowtide.dialects import types
from lowtide.dialects.arith import Number, float_dtype, identity
from lowtide.dialects.core import Value
from lowtide.frontends.pytorch.lowerings.function import TYPES, Function, require
from lowtide.frontends.pytorch.lowerings.tensors import Tensor, generic
from lowtide.rewrite.dynamic_tensors import extract
from lowtide.rewrite.terms import Term

_WORKING = {torch.float16: torch.float32, torch.bfloat16: torch.float32, torch.uint8: torch.int16}
_COMBINERS = {
    "sum": ("arith.addf", "arith.addi", "arith.ori"),
    "product": ("arith.mulf", "arith.muli", "arith.andi"),
    "max": ("arith.maximumf", "arith.maxsi", "arith.ori"),
    "min": ("arith.minimumf", "arith.minsi", "arith.andi"),
}
"""For floats, integers and bools."""


def working(dtype: Any) -> Any:
    return _WORKING.get(dtype, dtype)


def is_float(x: Term) -> bool:
    return types.is_float(x.type)


def widened(x: Term, dtype: Any) -> Term:
    """Takes a stored element of that dtype to the type that it is computed in."""
    if dtype not in _WORKING:
        return x
    return x.convert("arith.extf", types.f32) if is_float(x) else x.cast(types.i16, signed=False)


def converted(x: Term, dtype: Any) -> Term:
    """Takes a computed element to a dtype, for storing. It takes the same steps as PyTorch's C++ casts."""
    type, is_bool = TYPES[dtype], types.is_bool(x.type)
    if types.same(x.type, type):
        return x
    if dtype is torch.bool:
        return x.compare("une" if is_float(x) else "ne", 0)
    if dtype.is_floating_point:
        wide = TYPES[working(dtype)]
        if not is_float(x):
            x = x.cast(types.i64) if types.is_index(x.type) else x
            x = x.convert("arith.uitofp" if is_bool else "arith.sitofp", wide)
        return Term(x.b, x.b.resize(x.b.resize(x.value, wide), type))
    if is_float(x):
        x = x.convert("arith.fptosi", types.i64 if dtype in (torch.int64, torch.uint8) else types.i32)
    return x.cast(type, signed=not is_bool)


def rounded(x: Term, dtype: Any) -> Term:
    """Returns the element as a dtype would hold it, in the type that the dtype is computed in."""
    return widened(converted(x, dtype), dtype)


def _fits(number: Number, dtype: Any) -> bool:
    if dtype is torch.bool or (dtype.is_floating_point and not math.isfinite(number)):
        return True
    limits = (torch.finfo if dtype.is_floating_point else torch.iinfo)(dtype)
    return bool(limits.min <= number <= limits.max)


def scalar(f: Function, number: Any, dtype: Any, *, wraps: bool = False) -> Tensor:
    """Makes a tensor of a Python number. PyTorch refuses one that is too large, unless the op `wraps`."""
    require(not isinstance(number, complex), "a number is complex")
    if not isinstance(number, int | float):
        is_safe = wraps or dtype in (torch.int64, torch.int32, torch.float32, torch.float64, torch.bfloat16, torch.bool)
        require(is_safe, f"a number that changes may not fit in {dtype}")
        return Tensor.of(f, converted(f.number(number), dtype).value, dtype, ())
    require(
        _fits(number, dtype) or (wraps and (dtype.is_floating_point or isinstance(number, int))),
        "a number is too large",
    )
    if dtype.is_floating_point:
        with np.errstate(over="ignore"):
            number = float(float_dtype(TYPES[dtype])(float_dtype(TYPES[working(dtype)])(number)))
    return Tensor.of(f, f.b.constant(bool(number) if dtype is torch.bool else number, TYPES[dtype]), dtype, ())


def full(f: Function, shape: Sequence[Any], number: Any, dtype: Any) -> Tensor:
    return scalar(f, number, dtype).expand(tuple(shape))


def compute(body: Callable[..., Term], *inputs: Tensor, dtype: Any = None) -> Tensor:
    """Maps over broadcast inputs, whose elements come widened. The default dtype is the first one's working type."""
    dtype = dtype or working(inputs[0].dtype)

    def step(*elements: Term) -> list[Term]:
        return [converted(body(*(widened(x, each.dtype) for x, each in zip(elements, inputs))), dtype)]

    return generic(step, inputs, [dtype])[0]


def to(x: Tensor, dtype: Any) -> Tensor:
    return x if x.dtype is dtype else compute(lambda x: x, x, dtype=dtype)


def combiner(kind: str, dtype: Any) -> tuple[str, Number]:
    """Returns the op that takes a sum, product, max or min in a working type, and what that starts from."""
    name = _COMBINERS[kind][0 if dtype.is_floating_point else 2 if dtype is torch.bool else 1]
    return name, 0 if kind == "sum" else identity(name, TYPES[dtype]) or 0


def reduce(
    kind: str, axes: Sequence[int], *inputs: Tensor, term: Callable[..., Term] = lambda x: x, dtype: Any = None
) -> Tensor:
    """Reduces terms of the inputs, in any order, in the working type of the dtype. The axes are kept with size 1."""
    dtype = working(dtype or inputs[0].dtype)
    name, start = combiner(kind, dtype)

    def step(*elements: Term) -> list[Term]:
        new = term(*(widened(x, each.dtype) for x, each in zip(elements, inputs)))
        return [elements[-1].apply(name, converted(new, dtype))]

    return generic(step, inputs, [dtype], axes, [start])[0]


def holds_for_all(test: Callable[..., Term], *inputs: Tensor) -> Value:
    f, axes = inputs[0].f, range(max(x.rank for x in inputs))
    failures = reduce("max", axes, *inputs, term=lambda *xs: test(*xs) ^ 1, dtype=torch.int32)
    return f.b.compare("sle", extract(f.b, failures.stored(), []), 0)


def expect_all(test: Callable[..., Term], *inputs: Tensor, problem: str) -> None:
    """Stops the code unless the test holds for every element."""
    inputs[0].f.expect(holds_for_all(test, *inputs), problem)
