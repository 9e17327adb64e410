"""Lazy tensors, and the two kinds of `linalg.generic` that rows are made of: one computes, and one moves elements.

A transpose, a broadcast or a sliding window emits nothing. It only changes the subscripts of the next op that reads it.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any

import torch

from lowtide.dialects import types
from lowtide.dialects.arith import Number
from lowtide.dialects.core import AffineExpr, Value
from lowtide.frontends.pytorch.layouts import Shape, Size, size_of
from lowtide.frontends.pytorch.lowerings.function import MISFIT, TYPES, Function, require
from lowtide.frontends.pytorch.private import FloorDiv
from lowtide.rewrite import dynamic_tensors, static_tensors
from lowtide.rewrite.terms import Term

Subscript = tuple[tuple[int, int], ...]
"""A sum of the indices along some axes, as pairs of an axis and its coefficient."""


def count(shape: Sequence[Size]) -> Size:
    return size_of(math.prod(shape))


def quotient(x: Size, y: Size) -> Size:
    """Divides sizes, rounding down."""
    return x // y if isinstance(x, int) and isinstance(y, int) else size_of(FloorDiv(x, y))


def moving(shape: Sequence[Size]) -> list[int]:
    """Returns the axes that the IR has: those whose size is not 1."""
    return [axis for axis, size in enumerate(shape) if size != 1]


@dataclass(frozen=True, eq=False)
class Tensor:
    f: Function
    value: Value | None
    """A tensor in the IR; a scalar if every element is that; None if each element is its one subscript."""
    dtype: Any
    shape: Shape
    subscripts: tuple[Subscript, ...]
    """Where an element is, along each axis of the value."""

    @staticmethod
    def of(f: Function, value: Value, dtype: Any, shape: Sequence[Size]) -> "Tensor":
        """Wraps a value of that shape in row-major order, or a scalar."""
        axes = moving(shape) if types.is_tensor(value.type) else []
        return Tensor(f, value, dtype, tuple(shape), tuple(((axis, 1),) for axis in axes))

    @staticmethod
    def positions(f: Function, shape: Sequence[Size], axis: int) -> "Tensor":
        """Returns each element's index along an axis."""
        if shape[axis] == 1:
            return Tensor.of(f, f.b.constant(0, types.i64), torch.int64, shape)
        return Tensor(f, None, torch.int64, tuple(shape), (((axis, 1),),))

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_uniform(self) -> bool:
        return self.value is not None and not types.is_tensor(self.value.type)

    def axis(self, axis: int) -> int:
        """Returns an axis counted from the front. As in PyTorch, a tensor with no axes accepts 0 and -1."""
        return axis % max(self.rank, 1)

    def renumbered(self, shape: Sequence[Size], forms: Callable[[int], Subscript]) -> "Tensor":
        """Returns a view in which the index along each old axis is a sum of those along the new."""
        subscripts = tuple(
            tuple((new, m * n) for old, m in each for new, n in forms(old) if shape[new] != 1)
            for each in self.subscripts
        )
        return Tensor(self.f, self.value, self.dtype, tuple(shape), subscripts)

    def permute(self, order: Sequence[int]) -> "Tensor":
        return self.renumbered([self.shape[axis] for axis in order], lambda old: ((order.index(old), 1),))

    def moved(self, axis: int, to: int) -> "Tensor":
        order = [each for each in range(self.rank) if each != axis]
        return self.permute([*order[:to], axis, *order[to:]])

    def placed(self, shape: Sequence[Size], axes: Sequence[int]) -> "Tensor":
        """Broadcasts to a shape, with each of its own axes along the given one."""
        own = moving(self.shape)
        require(len(shape) >= self.rank, MISFIT)
        self.f.expect_equal([self.shape[axis] for axis in own], [shape[axes[axis]] for axis in own])
        return self.renumbered(shape, lambda old: ((axes[old], 1),))

    def expand(self, shape: Sequence[Size]) -> "Tensor":
        return self if self.shape == shape else self.placed(shape, range(len(shape) - self.rank, len(shape)))

    def reshape(self, shape: Sequence[Size]) -> "Tensor":
        shape = tuple(map(size_of, shape))
        if shape == self.shape:
            return self
        old, new = moving(self.shape), moving(shape)
        require(not isinstance(surplus := size_of(count(shape) - count(self.shape)), int) or not surplus, MISFIT)
        if self.is_uniform or [self.shape[axis] for axis in old] == [shape[axis] for axis in new]:
            return self.renumbered(shape, lambda axis: ((new[old.index(axis)], 1),))
        value = dynamic_tensors.reshaped(self.f.b, self.stored(), *self.f.type_of(shape, self.dtype))
        return Tensor.of(self.f, value, self.dtype, shape)

    def around(self, start: int, stop: int) -> "Tensor":
        """Reshapes to three axes: all before `start`, all up to `stop`, and the rest."""
        return self.reshape([*map(count, (self.shape[:start], self.shape[start:stop], self.shape[stop:]))])

    def stored(self) -> Value:
        """Returns it as a tensor of the IR, in row-major order."""
        if self.value is not None and self.is_uniform:
            type, listed = self.f.type_of(self.shape, self.dtype)
            return dynamic_tensors.filled(self.f.b, self.value, listed, type)
        if self.value is None or self.subscripts != tuple(((axis, 1),) for axis in moving(self.shape)):
            return generic(lambda x, _: [x], [self], [self.dtype])[0].stored()
        return self.value

    def at(self, indices: Sequence[Term]) -> Term:
        """Returns one element, as it is stored."""
        b = self.f.b
        if self.value is not None and self.is_uniform:
            return Term(b, self.value)
        at = [reduce(add, (indices[axis] * n for axis, n in each), self.f.index(0)) for each in self.subscripts]
        return (
            at[0].cast(types.i64)
            if self.value is None
            else Term(b, dynamic_tensors.extract(b, self.value, [x.value for x in at]))
        )


def broadcast(inputs: Sequence[Tensor]) -> Shape:
    rank = max(x.rank for x in inputs)
    columns = zip(*((1,) * (rank - x.rank) + x.shape for x in inputs))
    return tuple(next((size for size in column if size != 1), 1) for column in columns)


def generic(
    body: Callable[..., Sequence[Term]],
    inputs: Sequence[Tensor],
    dtypes: Sequence[Any],
    reduced: Sequence[int] = (),
    starts: Sequence[Number] = (),
) -> list[Tensor]:
    """Computes from an element of each input, as stored, and then each total. Reduced axes are kept with size 1."""
    f, shape = inputs[0].f, broadcast(inputs)
    b, inputs, loops = f.b, [x.expand(shape) for x in inputs], moving(shape)
    kept_shape = [1 if axis in reduced else size for axis, size in enumerate(shape)]

    def affine(subscript: Subscript) -> AffineExpr:
        terms = (AffineExpr.dimension(loops.index(axis)) * n for axis, n in subscript)
        return reduce(add, terms) if subscript else AffineExpr.constant(0)

    loaded = [x for x in inputs if x.value is not None and not x.is_uniform]
    operands: list[tuple[Any, Any]] = [(x.value, [*map(affine, x.subscripts)]) for x in loaded]
    known = {each for x in loaded for each in x.subscripts}
    if unknown := [axis for axis in loops if axis in reduced and ((axis, 1),) not in known]:  # It says their lengths.
        lengths = f.type_of(tuple(shape[axis] for axis in unknown), torch.bool)
        operands.append((dynamic_tensors.empty(b, *lengths), [*map(loops.index, unknown)]))
    outputs = []
    for n, dtype in enumerate(dtypes):
        type, listed = f.type_of(tuple(kept_shape), dtype)
        start = dynamic_tensors.filled(b, b.constant(starts[n], TYPES[dtype]), listed, type) if starts else None
        outputs.append((start or dynamic_tensors.empty(b, type, listed), [*map(loops.index, moving(kept_shape))]))

    def fill(*arguments: Value) -> list[Value]:
        elements = dict(zip(loaded, (Term(b, each) for each in arguments)))
        at = {axis: Term(b, static_tensors.loop_index(b, loops.index(axis))) for axis in _counted(inputs)}
        given = [elements.get(x) or x.at(at) for x in inputs]  # type: ignore[arg-type]
        return [each.value for each in body(*given, *(Term(b, total) for total in arguments[len(operands) :]))]

    results = static_tensors.generic(b, len(loops), operands, outputs, fill).results
    return [Tensor.of(f, value, dtype, kept_shape) for value, dtype in zip(results, dtypes)]


def _counted(inputs: Sequence[Tensor]) -> list[int]:
    return sorted({axis for x in inputs if x.value is None for axis, _ in x.subscripts[0]})


def gathered(f: Function, shape: Sequence[Size], dtype: Any, element: Callable[[list[Term]], Term]) -> Tensor:
    """Makes a tensor from a function of its indices, which must only move elements and must stay in bounds."""
    shape = tuple(map(size_of, shape))

    def fill(loops: list[Value]) -> Value:
        at = dict(zip(moving(shape), loops))
        return element([Term(f.b, at[axis]) if axis in at else f.index(0) for axis in range(len(shape))]).value

    return Tensor.of(f, dynamic_tensors.generate(f.b, *f.type_of(shape, dtype), fill, in_bounds=True), dtype, shape)


def guarded(conditions: Sequence[Term], inside: Callable[[], Term], outside: Term) -> Term:
    """Computes `inside` only where all the conditions hold."""
    b = outside.b
    holds = b.all(*(each.value for each in conditions))
    return Term(b, b.branch(holds, lambda: [inside().value], lambda: [outside.value])[0])
