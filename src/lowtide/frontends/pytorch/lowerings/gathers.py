"""Ops that read at indices from a tensor. The indices are all checked first, so the reads need no checks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from lowtide.dialects import types
from lowtide.frontends.pytorch.layouts import Shape, Size
from lowtide.frontends.pytorch.lowerings.elements import compute, expect_all, widened
from lowtide.frontends.pytorch.lowerings.function import require
from lowtide.frontends.pytorch.lowerings.table import Call, lowers, same_dtype
from lowtide.frontends.pytorch.lowerings.tensors import Tensor, broadcast, gathered
from lowtide.rewrite.terms import Term


def check_indices(indices: Tensor, length: Size, *, wraps: bool = False) -> None:
    """With `wraps`, a negative index counts from the end."""
    f = indices.f
    require(indices.dtype in (torch.int32, torch.int64), "its indices are not int32 or int64")
    if indices.value is None and f.is_natural(
        length - 1 - sum((indices.shape[a] - 1) * n for a, n in indices.subscripts[0])
    ):
        return

    def fits(i: Term) -> Term:
        i, n = i.cast(types.i64), f.index(length).cast(types.i64)
        return (i + n).compare("ult", n + n) if wraps else i.compare("ult", n)

    expect_all(fits, indices, problem="an index is out of bounds")


def wrapped(indices: Tensor, at: Sequence[Term], length: Size) -> Term:
    i = indices.at(at).cast(types.index)
    return i if indices.value is None else (i < 0).choose(i + indices.f.index(length), i)


@lowers("index_select")
def index_select(op: Call, x: Tensor, axis: int, indices: Tensor) -> Tensor:
    require(indices.rank <= 1, "its indices are no vector")
    return taken(x if x.rank else x.reshape([1]), x.axis(axis), indices)


@lowers("embedding")
def embedding(op: Call, table: Tensor, indices: Tensor, *_: Any) -> Tensor:
    return taken(table, 0, indices)


def taken(x: Tensor, axis: int, indices: Tensor) -> Tensor:
    """Replaces an axis by those of the indices."""
    check_indices(indices, x.shape[axis])
    stop = axis + indices.rank

    def element(at: list[Term]) -> Term:
        return x.at([*at[:axis], indices.at(at[axis:stop]).cast(types.index), *at[stop:]])

    return gathered(x.f, [*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]], x.dtype, element)


@lowers("gather")
def gather(op: Call, x: Tensor, axis: int, indices: Tensor, _: bool) -> Tensor:
    x, indices = (each if each.rank else each.reshape([1]) for each in (x, indices))
    require(x.rank == indices.rank, "its indices have another number of axes")
    check_indices(indices, x.shape[x.axis(axis)])
    return along(x, x.axis(axis), indices)


def along(x: Tensor, axis: int, indices: Tensor) -> Tensor:
    def element(at: list[Term]) -> Term:
        return x.at([*at[:axis], indices.at(at).cast(types.index), *at[axis + 1 :]])

    return gathered(x.f, indices.shape, x.dtype, element)


@dataclass(frozen=True)
class Indexing:
    """NumPy's advanced indexing, with the indexed axes made neighbours: they go first if they are not already."""

    order: list[int]
    x: Tensor
    """With its axes in that order."""
    first: int
    indices: list[Tensor]
    """For the axes from the first on, all broadcast to one shape."""

    @staticmethod
    def of(x: Tensor, indices: Sequence[Tensor | None]) -> "Indexing":
        axes, given = [axis for axis, each in enumerate(indices) if each], [each for each in indices if each]
        require(given and len(indices) <= x.rank, "it has no indices, or too many")
        shape = broadcast(given)
        require(not any(x.shape[axis] == 0 for axis in axes), "it indexes an empty axis")
        for axis, each in zip(axes, given):
            require(each.dtype in (torch.int32, torch.int64), "its indices are not int32 or int64")
            if 0 not in (*shape, *x.shape):
                check_indices(each, x.shape[axis], wraps=True)
        are_neighbours = axes[-1] - axes[0] < len(axes)
        order = [*range(x.rank)] if are_neighbours else [*axes, *(n for n in range(x.rank) if n not in axes)]
        return Indexing(order, x.permute(order), order.index(axes[0]), [each.expand(shape) for each in given])

    @property
    def stop(self) -> int:
        return self.first + len(self.indices)

    @property
    def shape(self) -> Shape:
        return (*self.x.shape[: self.first], *self.indices[0].shape, *self.x.shape[self.stop :])

    def places(self, at: Sequence[Term]) -> list[Term]:
        """Returns the index along each indexed axis, for one element of the indices."""
        return [wrapped(each, at, length) for each, length in zip(self.indices, self.x.shape[self.first :])]


@lowers("index.Tensor _unsafe_index.Tensor")
def index(op: Call, x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    indexing = Indexing.of(x, indices)
    first, stop = indexing.first, indexing.first + indexing.indices[0].rank

    def element(at: list[Term]) -> Term:
        return indexing.x.at([*at[:first], *indexing.places(at[first:stop]), *at[stop:]])

    return gathered(op.f, indexing.shape, x.dtype, element)


@lowers("searchsorted.Tensor")
def searchsorted(op: Call, edges: Tensor, x: Tensor, _: bool, right: bool, side: str | None, sorter: Any) -> Tensor:
    same_dtype(edges, x)
    require(x.dtype is not torch.bool and not (side == "left" and right), "it searches bools, or on both sides")
    op.f.expect_equal(edges.shape[:-1], x.shape[:-1] if edges.rank != 1 else ())
    if sorter:
        op.f.expect_equal(sorter.shape, edges.shape)
        check_indices(sorter, edges.shape[-1])
    return position_among(along(edges, edges.rank - 1, sorter) if sorter else edges, x, right or side == "right")


@lowers("bucketize.Tensor")
def bucketize(op: Call, x: Tensor, edges: Tensor, is_int32: bool, right: bool) -> Tensor:
    require(edges.rank == 1, "its boundaries are no vector")
    return searchsorted(op, edges, x, is_int32, right, None, None)


def position_among(edges: Tensor, x: Tensor, right: bool) -> Tensor:
    """Searches in halves along the last axis, with the very comparisons that PyTorch makes, so that NaNs agree."""
    f, b = x.f, x.f.b

    def search(value: Term, *row: Term) -> Term:
        def step(*bounds: Any) -> list[Any]:
            low, high = (Term(b, each) for each in bounds)
            middle = (low + high) >> 1
            edge = widened(edges.at([*(i.cast(types.index) for i in row), middle]), edges.dtype)
            is_before = edge > value if right else edge >= value
            return [is_before.choose(low, middle + 1).value, is_before.choose(middle, high).value]

        start = [f.index(0).value, f.index(edges.shape[-1]).value]
        return Term(b, b.repeat(start, lambda low, high: b.compare("slt", low, high), step)[0])

    rows = (Tensor.positions(f, x.shape, axis) for axis in range(edges.rank - 1))
    return compute(search, x, *rows, dtype=torch.int64)
