"""Lets a rare case take a slow path, at almost no cost to the usual one."""

from collections.abc import Callable

import torch

from lowtide.dialects import types
from lowtide.frontends.pytorch.lowerings.elements import holds_for_all
from lowtide.frontends.pytorch.lowerings.loops import unread
from lowtide.frontends.pytorch.lowerings.tensors import Tensor, generic, guarded
from lowtide.rewrite.terms import Term


def if_finite(x: Tensor, quick: Tensor, general: Callable[[], Tensor]) -> Tensor:
    """Returns `quick` if all of `x` is finite, and otherwise computes `general`, of the same shape and dtype.

    The choice is made for each element, so what computes `quick` still fuses with what uses the result.
    """
    f, shape, dtype = quick.f, quick.shape, quick.dtype
    is_finite = holds_for_all(lambda each: abs(each) < torch.inf, x)
    (value,) = f.b.branch(is_finite, lambda: [unread(f, shape, dtype).stored()], lambda: [general().stored()])
    other, is_needed = Tensor.of(f, f.tied(value, shape), dtype, shape), Term(f.b, f.b.negate(is_finite))

    def element(usual: Term, *rest: Term) -> list[Term]:
        return [guarded([is_needed], lambda: other.at([n.cast(types.index) for n in rest[:-1]]), usual)]

    return generic(element, [quick, *(Tensor.positions(f, shape, axis) for axis in range(quick.rank))], [dtype])[0]
