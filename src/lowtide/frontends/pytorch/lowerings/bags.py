"""Sums and means of bags of embeddings. No row is copied out of the table: each is added to its bag where it lies."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from lowtide.dialects import types
from lowtide.frontends.pytorch.layouts import FLOATS, Size
from lowtide.frontends.pytorch.lowerings.elements import (
    compute,
    expect_all,
    full,
    reduce,
    scalar,
    to,
    widened,
    working,
)
from lowtide.frontends.pytorch.lowerings.function import require
from lowtide.frontends.pytorch.lowerings.gathers import check_indices, position_among, taken
from lowtide.frontends.pytorch.lowerings.loops import Arrays
from lowtide.frontends.pytorch.lowerings.scatters import scattered
from lowtide.frontends.pytorch.lowerings.table import Call, lowers, same_dtype
from lowtide.frontends.pytorch.lowerings.tensors import Tensor
from lowtide.frontends.pytorch.lowerings.views import padded
from lowtide.rewrite.terms import Term

SUM, MEAN = 0, 1


def _limits(offsets: Tensor, bags: Size, length: Size) -> tuple[Tensor, Tensor]:
    """Returns where each bag starts and stops, and checks that the bags cover the indices in order."""
    offsets = to(offsets, torch.int64)
    starts, stops = (padded(offsets, [-shift], [bags], length) for shift in (0, 1))
    number, end = Tensor.positions(offsets.f, [bags], 0), scalar(offsets.f, length, torch.int64)

    def is_sound(start: Term, stop: Term, n: Term, last: Term, end: Term) -> Term:
        return (start <= stop) & ((n > 0) | start.equals(0)) & ((n < last) | stop.equals(end))

    expect_all(
        is_sound,
        starts,
        stops,
        number,
        scalar(offsets.f, bags - 1, torch.int64),
        end,
        problem="the offsets do not cover the indices in order",
    )
    return starts, stops


def _bag_of_each(starts: Tensor, length: Size) -> Tensor:
    return compute(lambda place: place - 1, position_among(starts, Tensor.positions(starts.f, [length], 0), right=True))


def _sizes(bags: Size, bag_of_each: Tensor, indices: Tensor, padding: Size) -> Tensor:
    f, length = indices.f, indices.shape[0]
    counted = compute(
        lambda i, padding: i.cast(types.i64).compare("ne", padding),
        indices,
        scalar(f, padding, torch.int64),
        dtype=torch.int64,
    )
    return scattered(
        full(f, (1, bags, 1), 0, torch.int64),
        bag_of_each.reshape([1, length, 1]),
        counted.reshape([1, length, 1]),
        "sum",
    ).reshape([bags, 1])


def _averaged(x: Tensor, sizes: Tensor) -> Tensor:
    return compute(lambda total, n: total / n.at_least(1), x, to(sizes, working(x.dtype)))


@lowers("_embedding_bag _embedding_bag_forward_only", gives=FLOATS)
def embedding_bag(op: Call, table: Tensor, indices: Tensor, offsets: Tensor, *settings: Any) -> Sequence[Tensor]:
    _, mode, _, weights, _, padding = settings
    f, (bags, width), length = op.f, op.shape, indices.shape[0]
    same_dtype(table, weights)
    require(mode == SUM or (mode == MEAN and not weights), "it takes the largest of each bag")
    require(indices.rank == 1 and f.is_natural(bags - 1), "it may have no bags")
    check_indices(indices, table.shape[0])
    starts, stops = _limits(offsets, bags, length)
    arrays = Arrays(full(f, op.shape, 0, working(op.dtype)))

    def add(bag: Term, j: Term, columns: Callable[..., None]) -> None:
        row = indices.at([j]).cast(types.index)

        def add_element(c: Term) -> None:
            x = widened(table.at([row, c]), table.dtype)
            arrays.set(0, arrays.get(0, bag, c) + (x * widened(weights.at([j]), table.dtype) if weights else x), bag, c)

        arrays.when(row.compare("ne", f.index(padding)), lambda: columns(add_element))

    def fill(bag: Term, columns: Callable[..., None]) -> None:
        start, stop = (each.at([bag]).cast(types.index) for each in (starts, stops))
        arrays.in_order(start, stop, lambda j: add(bag, j, columns))

    arrays.by_columns(bags, width, fill)
    bag_of_each = _bag_of_each(starts, length)
    sizes = _sizes(bags, bag_of_each, indices, padding)
    extras = zip((bag_of_each, sizes.reshape([bags]), full(f, [bags], 0, torch.int64)), op.results[1:])
    result = _averaged(arrays.tensors[0], sizes) if mode == MEAN else arrays.tensors[0]
    return result, *(padded(x, [0], layout.shape, 0) for x, layout in extras if layout)


@lowers("_embedding_bag_backward", gives=FLOATS)
def embedding_bag_backward(op: Call, slope: Tensor, indices: Tensor, offsets: Tensor, *settings: Any) -> Tensor:
    *_, by_frequency, mode, _, weights, padding = settings
    require(mode in (SUM, MEAN) and not by_frequency, "it takes the largest of each bag, or scales by frequency")
    f, (bags, width), length = op.f, slope.shape, indices.shape[0]
    check_indices(indices, op.shape[0])
    bag_of_each = _bag_of_each(_limits(offsets, bags, length)[0], length)
    rows = taken(
        _averaged(slope, _sizes(bags, bag_of_each, indices, padding)) if mode == MEAN else slope, 0, bag_of_each
    )
    rows = compute(Term.__mul__, rows, weights.reshape([length, 1])) if weights else rows
    table = full(f, (1, *op.shape), 0, op.dtype)
    return scattered(table, indices.reshape([1, length, 1]), rows.reshape([1, length, width]), "sum", padding)


@lowers("_embedding_bag_per_sample_weights_backward", gives=FLOATS)
def weights_backward(
    op: Call, slope: Tensor, table: Tensor, indices: Tensor, offsets: Tensor, *settings: Any
) -> Tensor:
    length, padding = indices.shape[0], scalar(op.f, settings[-1], indices.dtype)
    rows = taken(slope, 0, _bag_of_each(_limits(offsets, slope.shape[0], length)[0], length))
    products = reduce("sum", [1], rows, taken(table, 0, indices), term=Term.__mul__).reshape([length])
    return compute(lambda x, i, padding: i.equals(padding).choose(0, x), products, indices, padding)
