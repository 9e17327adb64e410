"""Lets a rare case take a slow path, at almost no cost to the usual one."""

from collections.abc import Callable

import torch

from lowtide.dialects import types
from lowtide.dialects.core import Value
from lowtide.frontends.pytorch.lowerings.elements import holds_for_all
from lowtide.frontends.pytorch.lowerings.loops import unread
from lowtide.frontends.pytorch.lowerings.tensors import Tensor, generic, guarded
from lowtide.rewrite.terms import Term


def if_finite(x: Tensor, quick: Callable[[], Tensor], general: Callable[[], Tensor]) -> Tensor:
    """Gives `quick` if all of `x` is finite, and otherwise `general`, which has the same shape and dtype.

    Only `general` is under a branch. `quick` is always computed, after that, so that it fuses with what uses it.
    """
    f, is_finite, made = x.f, holds_for_all(lambda each: abs(each) < torch.inf, x), list[Tensor]()

    def taken() -> list[Value]:
        made.append(general())
        return [made[0].stored()]

    is_needed = Term(f.b, f.b.negate(is_finite))
    (value,) = f.b.branch(is_needed.value, taken, lambda: [unread(f, made[0].shape, made[0].dtype).stored()])
    shape, dtype = made[0].shape, made[0].dtype
    other = Tensor.of(f, f.tied(value, shape), dtype, shape)

    def element(usual: Term, *rest: Term) -> list[Term]:
        return [guarded([is_needed], lambda: other.at([n.cast(types.index) for n in rest[:-1]]), usual)]

    return generic(element, [quick(), *(Tensor.positions(f, shape, axis) for axis in range(len(shape)))], [dtype])[0]
