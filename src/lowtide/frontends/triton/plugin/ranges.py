"""Expresses Python's `range` in terms of `scf.for`, which compares signed numbers and needs a positive step.

Triton's front end turns a loop round only if its step is a negative constant, and its passes then take every step for
positive. So this is done before they run. With ~i for -1 - i, which reverses the order and cannot overflow:

    for i in range(a, b, s):     ->     for j in range(~a, ~b, -s):       where s is negative
                                            i = ~j
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import triton.language as tl

from lowtide import gpu_model

ZERO_STEP = "the step of a range must not be zero"
NEGATIVE_STEP = "the GPU will differ: this step is negative, and Triton takes every run-time step for positive"


@dataclass(frozen=True)
class Counted:
    start: Any
    """This is the first value of the user's variable."""
    bounds: Sequence[Any]
    """These are the start, stop and step of a counter that Triton's front end handles rightly."""
    variable: Callable[[Any], Any]
    """Computes the user's variable from the counter."""

    def can_hold(self, value: Any) -> bool:
        """Returns whether a value has the type of the user's variable."""
        return isinstance(value, tl.tensor) and bool(value.type == self.start.type)


def counted(s: Any, *given: Any) -> Counted:
    """Returns a loop over `range(start, stop, step)` as one that counts upwards, built with Triton's `semantic`."""
    operands = [s.to_tensor(each) for each in given]
    if not all(each.dtype.is_int() and each.numel.value == 1 for each in operands):
        raise TypeError(f"a range takes scalar integers, not ({', '.join(str(each.type) for each in operands)})")
    operands = [s.unsplat(each) if each.type.is_block() else each for each in operands]
    type = reduce(s.integer_promote_impl, (each.dtype for each in operands))
    first, is_signed = s.cast(operands[0], type), all(each.dtype.is_int_signed() for each in operands)
    if is_signed and isinstance(given[2], tl.constexpr) and 0 < abs(given[2].value) < 2**31:
        return Counted(first, [*operands[:2], given[2]], lambda counter: counter)

    wide = type if is_signed else tl.int64
    zero, one, all_ones = (s.scalar_constant(number, wide) for number in (0, 1, -1))
    start, stop, step = (s.cast(each, wide) for each in operands)
    s.builder.create_assert(s.not_equal(step, zero).handle, ZERO_STEP)
    is_down = s.less_than(step, zero) if operands[2].dtype.is_int_signed() else s.to_tensor(False)
    if gpu_model.is_checked("compiler") and not isinstance(given[2], tl.constexpr):
        s.builder.create_assert(s.or_(s.not_(is_down), s.equal(start, stop)).handle, NEGATIVE_STEP)
    bias = _bias(s, operands[:2]) if any(each.dtype == tl.uint64 for each in operands[:2]) else None

    def flipped(x: Any) -> Any:
        """Maps the variable to the counter, and back."""
        x = x if bias is None else s.xor_(x, bias)
        return s.where(is_down, s.sub(all_ones, x, False), x)

    size = s.where(s.equal(step, zero), one, s.where(is_down, s.sub(zero, step, False), step))
    return Counted(first, [flipped(start), flipped(stop), size], lambda counter: s.cast(flipped(counter), type))


def _bias(s: Any, bounds: Sequence[Any]) -> Any:
    """Returns the bit that makes a signed comparison order uint64 bounds, or zero if the other bound is negative."""
    bias, zero = s.scalar_constant(-(2**63), tl.int64), s.scalar_constant(0, tl.int64)
    for each in bounds:
        if each.dtype.is_int_signed():
            bias = s.where(s.less_than(s.cast(each, tl.int64), zero), zero, bias)
    return bias
