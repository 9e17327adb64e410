"""Ops that write at indices from a tensor. Each column takes its updates in order, so the last one to a place wins."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from lowtide.dialects import types
from lowtide.frontends.pytorch.layouts import FLOATS, NUMBERS, WIDE_FLOATS, Size
from lowtide.frontends.pytorch.lowerings.elements import combiner, compute, full, is_float, scalar, to, widened, working
from lowtide.frontends.pytorch.lowerings.function import MISFIT, require
from lowtide.frontends.pytorch.lowerings.gathers import Indexing, check_indices
from lowtide.frontends.pytorch.lowerings.loops import Arrays
from lowtide.frontends.pytorch.lowerings.pointwise import coefficient, where
from lowtide.frontends.pytorch.lowerings.table import Call, lowers, same_dtype, static
from lowtide.frontends.pytorch.lowerings.tensors import Tensor, count, gathered
from lowtide.frontends.pytorch.lowerings.views import padded
from lowtide.rewrite.terms import Term

_KINDS = {
    "sum": "sum",
    "add": "sum",
    "mean": "sum",
    "prod": "product",
    "multiply": "product",
    "amax": "max",
    "amin": "min",
}


def scattered(x: Tensor, indices: Tensor, updates: Tensor, kind: str | None, skipped: Size | None = None) -> Tensor:
    """Combines `updates[a, j, c]` into `x[a, indices[a, j, c], c]`, or with no `kind` replaces what is there.

    Sums and products of narrow floats are kept in f32. An index that equals `skipped` changes nothing.
    """
    f, (outer, _, inner), length = x.f, x.shape, indices.shape[1]
    indices, updates = (each.expand((outer, length, inner)) for each in (indices, updates))
    arrays = Arrays(to(x, working(x.dtype)) if kind else x)

    def update(a: Term, j: Term, c: Term) -> None:
        new, place = updates.at([a, j, c]), indices.at([a, j, c]).cast(types.index)
        if kind:
            old = arrays.get(0, a, place, c)
            new = old.apply(combiner(kind, working(x.dtype))[0], widened(new, updates.dtype))
            new = new if skipped is None else place.equals(f.index(skipped)).choose(old, new)
        arrays.set(0, new, a, place, c)

    def matrix(a: Term, columns: Callable[..., None]) -> None:
        arrays.in_order(f.index(0), f.index(length), lambda j: columns(lambda c: update(a, j, c)))

    arrays.by_columns(outer, inner, matrix)
    return arrays.tensors[0]


def _reduced(x: Tensor, indices: Tensor, updates: Tensor, reduction: str, includes_self: bool) -> Tensor:
    require(reduction in _KINDS, f"it does not know the reduction {reduction}")
    require(reduction != "mean" or x.dtype is not torch.bool, "it takes the mean of bools")
    f, kind, wide = x.f, _KINDS[reduction], working(x.dtype)
    if not includes_self:
        x = scattered(to(x, wide), indices, scalar(f, combiner(kind, wide)[1], wide), None)
    total = scattered(x, indices, updates, kind)
    if reduction != "mean":
        return total

    def divide(total: Term, n: Term) -> Term:
        return total / n.at_least(1) if is_float(total) else total.apply("arith.floordivsi", n.at_least(1))

    return compute(
        divide, total, scattered(full(f, x.shape, int(includes_self), wide), indices, scalar(f, 1, wide), "sum")
    )


def _source(op: Call, x: Tensor, source: Any) -> Tensor:
    if not isinstance(source, Tensor):
        return scalar(op.f, source, x.dtype)
    same_dtype(x, source)
    return source


@lowers("scatter.src scatter.value scatter.reduce scatter.value_reduce scatter_reduce.two")
def scatter(
    op: Call, x: Tensor, axis: int, indices: Tensor, source: Any, reduction: Any = None, includes_self: bool = True
) -> Tensor:
    source = _source(op, x, source)
    if 0 in indices.shape:
        return x
    x, indices = (each if each.rank else each.reshape([1]) for each in (x, indices))
    require(x.rank == indices.rank and source.rank in (0, x.rank), "its arguments have different numbers of axes")
    check_indices(indices, x.shape[axis := x.axis(axis)])
    source = padded(source, [0] * x.rank, indices.shape, 0) if source.rank else source.expand(indices.shape)
    start, stop, given = axis, axis + 1, indices
    if any(indices.shape[n] != size for n, size in enumerate(x.shape) if n != axis):  # Then go by flat places.
        start, stop = 0, x.rank
        indices = _flat(x, given.shape, lambda at: [*at[:axis], given.at(at).cast(types.index), *at[axis + 1 :]])
    x, indices, source = (each.around(start, stop) for each in (x, indices, source))
    return _reduced(x, indices, source, reduction, includes_self) if reduction else scattered(x, indices, source, None)


lowers("scatter_add")(partial(scatter, reduction="sum"))


def _flat(x: Tensor, shape: Sequence[Size], places: Callable[[list[Term]], Sequence[Term]], first: int = 0) -> Tensor:
    """Merges indices along some neighbouring axes into one."""

    def element(at: list[Term]) -> Term:
        total = x.f.index(0)
        for place, size in zip(places(at), x.shape[first:]):
            total = total * x.f.index(size) + place
        return total.cast(types.i64)

    return gathered(x.f, shape, torch.int64, element)


def _rows(x: Tensor, axis: int, indices: Tensor, source: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the operands of `scattered` for an op whose indices are a vector."""
    x, axis, length = x if x.rank else x.reshape([1]), x.axis(axis), count(indices.shape)
    shape = (*x.shape[:axis], length, *x.shape[axis + 1 :])
    require(indices.rank <= 1, "its indices are no vector")
    x.f.expect_equal(source.shape or (1,), shape)
    check_indices(indices, x.shape[axis])
    source = source.reshape(shape)
    return x.around(axis, axis + 1), indices.reshape([1, length, 1]), source.around(axis, axis + 1)


@lowers("index_copy")
def index_copy(op: Call, x: Tensor, axis: int, indices: Tensor, source: Tensor) -> Tensor:
    require(indices.dtype is torch.int64, "its indices are not int64")
    return scattered(*_rows(x, axis, indices, _source(op, x, source)), None)


@lowers("index_add")
def index_add(op: Call, x: Tensor, axis: int, indices: Tensor, source: Tensor, alpha: Any) -> Tensor:
    source = _source(op, x, source)
    source = source if alpha == 1 else compute(Term.__mul__, source, coefficient(op, alpha), dtype=x.dtype)
    return scattered(*_rows(x, axis, indices, source), "sum")


@lowers("index_reduce", gives=NUMBERS)
def index_reduce(
    op: Call, x: Tensor, axis: int, indices: Tensor, source: Tensor, reduction: str, includes_self: bool
) -> Tensor:
    require(reduction in ("prod", "mean", "amax", "amin"), f"it does not know the reduction {reduction}")
    require(source.rank or not x.rank, MISFIT)
    return _reduced(*_rows(x, axis, indices, _source(op, x, source)), reduction, includes_self)


@lowers("index_put _unsafe_index_put")
def index_put(op: Call, x: Tensor, indices: Sequence[Tensor | None], source: Tensor, accumulates: bool) -> Tensor:
    same_dtype(x, source)
    if (mask := indices[-1]) and mask.dtype is torch.bool and not any(indices[:-1]) and count(source.shape) == 1:
        first, source = len(indices) - 1, source.reshape([])
        require(mask.shape == x.shape[first : first + mask.rank], "its mask does not fit")
        source = (
            compute(lambda x, y: x.apply(combiner("sum", working(op.dtype))[0], y), x, source, dtype=x.dtype)
            if accumulates
            else source
        )
        return where(mask.placed(x.shape, range(first, first + mask.rank)), source, x)
    indexing = Indexing.of(x, indices)
    first, shape, listed = indexing.first, indexing.shape, indexing.indices[0].shape
    extra = source.rank - len(shape)
    require(all(size == 1 for size in source.shape[: max(extra, 0)]), "its source does not fit")
    updates = source.reshape(source.shape[max(extra, 0) :]).expand(shape).around(first, first + len(listed))
    places = _flat(indexing.x, listed, indexing.places, first).reshape([1, count(listed), 1])
    result = scattered(indexing.x.around(first, indexing.stop), places, updates, "sum" if accumulates else None)
    return result.reshape(indexing.x.shape).permute([*map(indexing.order.index, range(x.rank))])


@lowers("embedding_dense_backward", gives=FLOATS)
def embedding_backward(
    op: Call, slope: Tensor, indices: Tensor, rows: Size, padding: Size, by_frequency: bool
) -> Tensor:
    check_indices(indices, rows)
    f, width = op.f, op.shape[1]
    indices, slope = indices.reshape([1, count(indices.shape), 1]), slope.reshape([1, count(indices.shape), width])
    total = scattered(full(f, (1, rows, width), 0, op.dtype), indices, slope, "sum", padding)
    if not by_frequency:
        return total
    uses = scattered(full(f, (1, rows, 1), 0, total.dtype), indices, scalar(f, 1, total.dtype), "sum")
    return compute(lambda total, uses: total / uses.at_least(1), total, uses)


@lowers("histc", gives=WIDE_FLOATS)
def histogram(op: Call, x: Tensor, bins: Size, low: Any, high: Any) -> Tensor:
    static(low, high)
    require(-math.inf < low < high < math.inf and op.f.is_natural(bins - 1), "its range comes from the data")
    f, x = op.f, x.reshape([1, count(x.shape), 1])

    def place(x: Term, low: Term, high: Term, bins: Term) -> Term:
        inside = ((x - low) * bins / (high - low)).at_most(bins - 1.0)
        return ((x >= low) & (x <= high)).choose(inside, bins)  # One more bin takes what is outside.

    places = compute(place, x, *(scalar(f, each, x.dtype) for each in (low, high, bins)), dtype=torch.int64)
    counts = scattered(full(f, (1, bins + 1, 1), 0, torch.int64), places, scalar(f, 1, torch.int64), "sum")
    return padded(counts.reshape([bins + 1]), [0], [bins], 0)
