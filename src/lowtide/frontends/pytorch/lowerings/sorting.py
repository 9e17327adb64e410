"""Sorting and selection. They are stable, and NaN counts as the greatest value. Each row is sorted by one thread.

What is sorted are integer keys with the order of the elements, and their indices. The values are then gathered.
"""

from typing import Any

import torch

from lowtide.codegen.floats.ordering import to_key
from lowtide.dialects import types
from lowtide.frontends.pytorch.layouts import NUMBERS, Size
from lowtide.frontends.pytorch.lowerings.elements import compute, is_float
from lowtide.frontends.pytorch.lowerings.gathers import along
from lowtide.frontends.pytorch.lowerings.loops import Arrays, blank
from lowtide.frontends.pytorch.lowerings.table import Call, lowers
from lowtide.frontends.pytorch.lowerings.tensors import Tensor, count, gathered
from lowtide.rewrite.terms import Term

KEYS, PLACES = 0, 1
MAX_INSERTED = 64
"""Up to this many of a row's best elements are found by insertion, in one pass."""


def _keys(x: Tensor, descending: bool) -> Tensor:
    def key(x: Term) -> Term:
        if is_float(x):
            x = to_key(x + 0.0, nan_is_last=True)  # The sum makes the two zeros equal.
        return x ^ -1 if descending else x

    return compute(key, x, dtype=torch.int64 if x.dtype.itemsize == 8 else torch.int32)


def _merged(keys: Tensor) -> Tensor:
    """Merges ever longer runs, to and fro between the two halves of each row of a buffer."""
    f, (rows, length) = keys.f, keys.shape
    zero, n = f.index(0), f.index(length)
    passes = 64 - (n.apply("arith.maxsi", 1) - 1).apply("math.ctlz")
    arrays = Arrays(*(blank(f, (rows, 2 * length), dtype) for dtype in (keys.dtype, torch.int64)))

    def sort(row: Term) -> None:
        def load(i: Term) -> None:
            arrays.set(KEYS, keys.at([row, i]), row, (passes & 1) * n + i)
            arrays.set(PLACES, i.cast(types.i64), row, (passes & 1) * n + i)

        def merge_runs(number: Term) -> None:
            run, source = zero.constant(1) << number, ((passes - number) & 1) * n

            def merge(start: Term) -> None:
                middle, stop = (start + run).at_most(n), (start + run * 2).at_most(n)

                def step(to: Term, i: Term, j: Term) -> list[Term]:
                    left, right = (arrays.get(KEYS, row, source + each.at_most(stop - 1)) for each in (i, j))
                    is_left = (j >= stop) | ((i < middle) & (left <= right))
                    place = arrays.get(PLACES, row, source + is_left.choose(i, j))
                    arrays.set(KEYS, is_left.choose(left, right), row, n - source + to)
                    arrays.set(PLACES, place, row, n - source + to)
                    taken = is_left.cast(types.index, signed=False)
                    return [i + taken, j + 1 - taken]

                arrays.in_order(start, stop, step, start, middle)

            arrays.in_order(zero, n, merge, step=(run * 2).value)

        arrays.in_order(zero, n, load)
        arrays.in_order(zero, passes, merge_runs)

    arrays.independently(f.index(rows), sort)
    return arrays.tensors[PLACES]


def _inserted(keys: Tensor, wanted: int) -> Tensor:
    """Keeps the least so far in order. Most elements are no less than the last of those, and cost one comparison."""
    f, (rows, length) = keys.f, keys.shape
    zero, last = f.index(0), f.index(wanted - 1)
    arrays = Arrays(*(blank(f, (rows, wanted), dtype) for dtype in (keys.dtype, torch.int64)))

    def visit(row: Term, i: Term) -> None:
        key, end = keys.at([row, i]), i.at_most(last)

        def make_room(step: Term, gap: Term) -> list[Term]:
            is_later = key < arrays.get(KEYS, row, end - step - 1)
            for each in (KEYS, PLACES):
                arrays.set(each, arrays.get(each, row, is_later.choose(end - step - 1, end - step)), row, end - step)
            return [is_later.choose(end - step - 1, gap)]

        def insert() -> None:
            (gap,) = arrays.in_order(zero, end, make_room, end)
            arrays.set(KEYS, key, row, gap)
            arrays.set(PLACES, i.cast(types.i64), row, gap)

        arrays.when((i <= last) | (key < arrays.get(KEYS, row, last)), insert)

    arrays.independently(f.index(rows), lambda row: arrays.in_order(zero, f.index(length), lambda i: visit(row, i)))
    return arrays.tensors[PLACES]


def _first(x: Tensor, axis: int, wanted: Size | None, descending: bool) -> list[Tensor]:
    """Returns the values and indices of the first elements in sorted order, or of all."""
    x, axis = x if x.rank else x.reshape([1]), x.axis(axis)
    last = x.moved(axis, x.rank - 1)
    *outer, length = last.shape
    keys, wanted = _keys(last, descending).reshape([count(outer), length]), length if wanted is None else wanted
    is_few = isinstance(wanted, int) and 0 < wanted <= (8 if wanted == length else MAX_INSERTED)
    found = _inserted(keys, wanted) if is_few else _merged(keys)
    places = (
        gathered(x.f, (count(outer), wanted), torch.int64, found.at).reshape([*outer, wanted]).moved(x.rank - 1, axis)
    )
    return [along(x, axis, places), places]


lowers("sort")(lambda op, x, axis, descending: _first(x, axis, None, descending))
lowers("sort.stable")(lambda op, x, _, axis, descending: _first(x, axis, None, descending))


@lowers("topk", gives=NUMBERS)
def topk(op: Call, x: Tensor, wanted: Size, axis: int, largest: bool, _: Any) -> list[Tensor]:
    return _first(x, axis, wanted, largest)
