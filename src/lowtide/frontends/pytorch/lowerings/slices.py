"""Ops that take or replace a box of elements.

Tracing writes `x[a][b] = y` as a slice of x, a change to that, and a change to x. Those become one change to x, so
that a cache is updated in place and nothing but `y` is copied.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

from lowtide.frontends.pytorch.layouts import Shape, Size, size_of
from lowtide.frontends.pytorch.lowerings.function import MISFIT, require
from lowtide.frontends.pytorch.lowerings.table import Call, lowers, same_dtype
from lowtide.frontends.pytorch.lowerings.tensors import Tensor, gathered, moving, quotient
from lowtide.frontends.pytorch.private import Max, Min
from lowtide.rewrite.builder import simplest
from lowtide.rewrite.terms import Term


@dataclass(frozen=True)
class Box:
    """Evenly spaced elements of a tensor. Along each of its axes, there is a start, a step and a number of elements."""

    whole: Tensor
    starts: Shape
    steps: Shape
    shape: Shape

    @staticmethod
    def along(whole: Tensor, axis: int, start: Size, step: Size, length: Size) -> "Box":
        def replaced(items: Sequence[Size], new: Size) -> Shape:
            return (*items[:axis], size_of(new), *items[axis + 1 :])

        rank = whole.rank
        return Box(whole, replaced([0] * rank, start), replaced([1] * rank, step), replaced(whole.shape, length))

    def narrowed(self, inner: "Box") -> "Box":
        """Returns the elements that a box in a slice of this box stands for."""
        starts, steps, shape = list(self.starts), list(self.steps), list(self.shape)
        for axis, own in zip(moving(self.shape), moving(inner.whole.shape), strict=True):
            starts[axis] += inner.starts[own] * steps[axis]
            steps[axis], shape[axis] = steps[axis] * inner.steps[own], inner.shape[own]
        return Box(self.whole, tuple(starts), tuple(steps), tuple(shape))


@dataclass(frozen=True, eq=False)
class _Slice(Tensor):
    box: Box = field(kw_only=True)


@dataclass(frozen=True, eq=False)
class _Changed(Tensor):
    box: Box = field(kw_only=True)
    source: Tensor = field(kw_only=True)


def _position(op: Call, index: Size | None, length: Size) -> Size:
    """Counts a negative index from the end, and clamps it to the start, as Python does."""
    if index is None or op.f.is_natural(index):
        return index or 0
    wrapped = index + length if op.f.is_natural(-1 - index) else index + length * Min(1, Max(0, -index))
    return wrapped if op.f.is_natural(wrapped) else size_of(Max(0, wrapped))


def sliced(box: Box, shape: Sequence[Size]) -> Tensor:
    x, f = box.whole, box.whole.f
    if box.shape == x.shape and not any(box.starts) and all(step == 1 for step in box.steps):
        return x

    def element(at: list[Term]) -> Term:
        return x.at([f.index(start) + i * f.index(step) for i, start, step in zip(at, box.starts, box.steps)])

    return _Slice(**vars(gathered(f, box.shape, x.dtype, element).reshape(shape)), box=box)


@lowers("slice.Tensor")
def slice(op: Call, x: Tensor, axis: int, start: Size | None, _: Any, step: Size) -> Tensor:
    axis = x.axis(axis)
    return sliced(Box.along(x, axis, _position(op, start, x.shape[axis]), step, op.shape[axis]), op.shape)


@lowers("select.int")
def select(op: Call, x: Tensor, axis: int, index: Size) -> Tensor:
    return sliced(_selected(op, x, x.axis(axis), index), op.shape)


def _selected(op: Call, x: Tensor, axis: int, index: Size) -> Box:
    f, length = op.f, x.shape[axis]
    if not (f.is_natural(length - 1 - index) and f.is_natural(length + index)):
        fits = (f.index(index) + f.index(length)).compare("ult", f.index(length) * 2)
        f.expect(fits.value, "an index is out of bounds")
    return Box.along(x, axis, _position(op, index, length), 1, 1)


@lowers("split.Tensor split_with_sizes unbind.int")
def split(op: Call, x: Tensor, *settings: Any) -> list[Tensor]:
    axis, shapes = x.axis(settings[-1]), [each.shape for each in op.results if each]
    lengths = [shape[axis] if len(shape) == x.rank else 1 for shape in shapes]
    starts = accumulate(lengths, initial=0)
    return [sliced(Box.along(x, axis, start, 1, n), shape) for start, n, shape in zip(starts, lengths, shapes)]


def _changed(box: Box, source: Tensor) -> Tensor:
    x, f = box.whole, box.whole.f
    if isinstance(source, _Changed) and isinstance(view := source.box.whole, _Slice) and view.box == box:
        return _changed(box.narrowed(source.box), source.source)
    source = source.reshape(box.shape)
    if box.shape == x.shape or 0 in box.shape:
        return x if 0 in box.shape else source
    axes = moving(x.shape)
    require({*moving(box.shape)} <= {*axes}, "it may or may not change an axis of size 1")
    lists = ([simplest(f.index(each[axis]).value) for axis in axes] for each in (box.starts, box.shape, box.steps))
    value = f.b.slice("tensor.insert_slice", [source.stored(), whole := x.stored()], whole.type, *lists)
    return _Changed(**vars(Tensor.of(f, value, x.dtype, x.shape)), box=box, source=source)


@lowers("slice_scatter")
def slice_scatter(op: Call, x: Tensor, source: Tensor, axis: int, start: Size, stop: Size, step: Size) -> Tensor:
    same_dtype(x, source)
    require(source.rank == x.rank, MISFIT)
    axis, length = x.axis(axis), x.shape[axis]
    start, is_open = _position(op, start, length), stop is None or stop == sys.maxsize
    stop = length if is_open else Min(_position(op, stop, length), length)
    box = Box.along(x, axis, start, step, source.shape[axis])
    op.f.expect_equal(
        source.shape, Box.along(x, axis, start, step, quotient(Max(stop - start, 0) + step - 1, step)).shape
    )
    return _changed(box, source)


@lowers("select_scatter")
def select_scatter(op: Call, x: Tensor, source: Tensor, axis: int, index: Size) -> Tensor:
    same_dtype(x, source)
    op.f.expect_equal(source.shape, [size for n, size in enumerate(x.shape) if n != x.axis(axis)])
    return _changed(_selected(op, x, x.axis(axis), index), source)
