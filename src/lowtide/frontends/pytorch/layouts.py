"""The sizes and strides that tracing found, as whole numbers or as sympy's expressions in the graph's symbols."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import sympy
import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from lowtide.frontends.pytorch.private import Max, PythonPrinter

Size = Any
"""An `int`, or a sympy expression that is not a constant."""
Shape = tuple[Size, ...]

FLOATS = frozenset({torch.float16, torch.bfloat16, torch.float32, torch.float64})
WIDE_FLOATS = frozenset({torch.float32, torch.float64})
INTEGERS = frozenset({torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64})
NUMBERS = FLOATS | INTEGERS
DTYPES = NUMBERS | {torch.bool}


def for_each_axis(setting: Any, rank: int) -> list[Any]:
    listed = [*setting] if isinstance(setting, Sequence) else [setting]
    return listed * rank if len(listed) == 1 else listed


def size_of(size: Any) -> Size:
    """Converts a `SymInt` or an expression. One that the guards pin to 1 becomes 1, since it may be broadcast."""
    if isinstance(size, torch.SymInt):
        size = 1 if size.node.hint == 1 and statically_known_true(size == 1) else size.node.expr
    return int(size) if isinstance(size, sympy.Integer) else size


@lru_cache(1024)
def python(size: Size) -> str:
    """Returns the Python expression that computes a size from variables named after the symbols."""
    return str(size) if isinstance(size, int) else str(PythonPrinter().doprint(size))


@lru_cache(1024)
def _unless_empty(size: Size) -> Size:
    """Simplifies a stride for a tensor that has elements: PyTorch's strides count each size as at least 1."""
    if isinstance(size, int):
        return size
    return size.replace(lambda x: isinstance(x, Max) and 1 in x.args, lambda x: Max(*set(x.args) - {1})).expand()


def why_not_plain(x: Any) -> str | None:
    """Says why compiled code cannot hold a tensor, or returns None if it can."""
    if x.device.type != "cpu":
        return "a tensor is not on the CPU"
    if x.layout != torch.strided or x.is_nested or x.is_neg():
        return "a tensor is sparse, nested or lazily negated"
    return None if x.dtype in DTYPES else f"a tensor is of {x.dtype}"


@dataclass(frozen=True)
class Layout:
    dtype: Any
    shape: Shape
    strides: Shape

    @staticmethod
    def of(x: Any) -> "Layout":
        return Layout(x.dtype, tuple(map(size_of, x.shape)), tuple(map(size_of, x.stride())))

    @cached_property
    def order(self) -> list[int] | None:
        """The axes that move through memory, outermost first; None if the elements have gaps or overlap otherwise."""
        if 0 in self.shape:
            return [axis for axis, size in enumerate(self.shape) if size != 1]
        left = [axis for axis, size in enumerate(self.shape) if size != 1 and self.strides[axis] != 0]
        found, step = list[int](), 1
        while left:
            axis = next((each for each in left if _unless_empty(self.strides[each]) == _unless_empty(step)), None)
            if axis is None:
                return None
            left.remove(axis)
            found, step = [axis, *found], step * self.shape[axis]
        return found

    @property
    def permutation(self) -> list[int]:
        """Every axis: first those of `order`, and then the rest."""
        order = self.order or []
        return [*order, *(axis for axis in range(len(self.shape)) if axis not in order)]

    @property
    def is_dense(self) -> bool:
        """Whether its elements fill a block of memory, each with a place of its own."""
        return self.order is not None and len(self.order) == len(self.shape) - self.shape.count(1)

    @property
    def span(self) -> Size:
        """The number of elements from its first to its last."""
        return size_of(1 + sum((size - 1) * stride for size, stride in zip(self.shape, self.strides)))


def symbols_in(sizes: Sequence[Size]) -> set[Any]:
    return {symbol for size in sizes if isinstance(size, sympy.Expr) for symbol in size.free_symbols}
