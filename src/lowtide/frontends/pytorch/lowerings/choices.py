"""Lets a rare case take a slow path, at almost no cost to the usual one."""

import math
from collections.abc import Callable

from lowtide.dialects import types
from lowtide.frontends.pytorch.layouts import Shape
from lowtide.frontends.pytorch.lowerings.elements import holds_for_all, working
from lowtide.frontends.pytorch.lowerings.loops import unread
from lowtide.frontends.pytorch.lowerings.tensors import Tensor, generic, guarded
from lowtide.rewrite.terms import Term


def if_finite(x: Tensor, shape: Shape, quick: Callable[[], Tensor], general: Callable[[], Tensor]) -> Tensor:
    """Gives `quick` if all of `x` is finite, and otherwise `general`. Both have that shape and `x`'s working type.

    Only `general` is under a branch. `quick` is always computed, after that, so that it fuses with what uses it.
    """
    f, dtype = x.f, working(x.dtype)
    is_needed = Term(f.b, f.b.negate(holds_for_all(lambda each: abs(each) < math.inf, x)))
    (value,) = f.b.branch(is_needed.value, lambda: [general().stored()], lambda: [unread(f, shape, dtype).stored()])
    other = Tensor.of(f, f.tied(value, shape), dtype, shape)

    def element(*elements: Term) -> list[Term]:
        usual, *at, _ = elements
        return [guarded([is_needed], lambda: other.at([n.cast(types.index) for n in at]), usual)]

    return generic(element, [quick(), *(Tensor.positions(f, shape, axis) for axis in range(len(shape)))], [dtype])[0]
