"""Running sums, products and extremes. As in PyTorch, the totals of floats are kept in f64."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from lowtide.dialects import linalg, types
from lowtide.dialects.arith import Number
from lowtide.frontends.pytorch.layouts import FLOATS, NUMBERS
from lowtide.frontends.pytorch.lowerings.elements import combiner, converted, full, is_float, to, widened, working
from lowtide.frontends.pytorch.lowerings.loops import Arrays, unread
from lowtide.frontends.pytorch.lowerings.table import Call, lowers
from lowtide.frontends.pytorch.lowerings.tensors import Tensor
from lowtide.rewrite.terms import Term

SHORT = 16
"""A row with fewer elements than this is quicker to scan one element at a time."""


def _scanned(
    op: Call,
    x: Tensor,
    axis: int,
    starts: Sequence[tuple[Number, Any]],
    step: Callable[..., Sequence[Term]],
    *,
    may_regroup: bool = False,
) -> list[Tensor]:
    """`step` gets an element, its index and the totals so far. Each total, with its start and dtype, gives a result.

    With `may_regroup`, there is one total, and one associative op updates it.
    """
    f, x, dtypes = op.f, x.around(x.axis(axis), x.axis(axis) + 1), [each.dtype for each in op.results if each]
    (outer, length, inner), first, zero = x.shape, len(starts), f.index(0)
    kept = [full(f, (outer, inner), *each) for each in starts]
    arrays = Arrays(*(unread(f, x.shape, dtype) for dtype in dtypes), *(kept if inner != 1 else ()))

    def advance(a: Term, j: Term, c: Term, *before: Term) -> Sequence[Term]:
        totals = step(widened(x.at([a, j, c]), x.dtype), j.cast(types.i64), *before)
        for n, total in enumerate(totals):
            arrays.set(n, converted(total, dtypes[n]), a, j, c)
        return totals

    def row(a: Term) -> None:
        initial = (each.at([]) for each in kept)
        totals = arrays.in_order(zero, f.index(length), lambda j, *before: advance(a, j, zero, *before), *initial)
        if may_regroup and not (isinstance(length, int) and length < SHORT):
            linalg.mark(totals[0].value.owner, linalg.SCAN)

    def column(a: Term, j: Term, c: Term) -> None:
        for n, total in enumerate(advance(a, j, c, *(arrays.get(first + n, a, c) for n in range(first)))):
            arrays.set(first + n, total, a, c)

    def matrix(a: Term, columns: Callable[..., None]) -> None:
        arrays.in_order(zero, f.index(length), lambda j: columns(lambda c: column(a, j, c)))

    if inner == 1:
        arrays.independently(f.index(outer), row)
    else:
        arrays.by_columns(outer, inner, matrix)
    return arrays.tensors[:first]


def _running(kind: str, op: Call, x: Tensor, axis: int, _: Any) -> Tensor:
    """A product of floats keeps its order, since a regrouped one could overflow after a zero and give NaN.

    So does a sum of f64. It has no wider total to hide how each lane rounds, so it could fall where a term is zero.
    """
    wide = torch.float64 if op.dtype.is_floating_point else torch.int64
    name, start = combiner(kind, wide)

    def step(x: Term, _: Term, total: Term) -> list[Term]:
        return [total.apply(name, converted(x, wide))]

    may_regroup = name != "arith.mulf" and op.dtype is not torch.float64
    return _scanned(op, to(x, op.dtype), axis, [(start, wide)], step, may_regroup=may_regroup)[0]


lowers("cumsum", gives=NUMBERS)(partial(_running, "sum"))
lowers("cumprod", gives=NUMBERS)(partial(_running, "product"))


@lowers("logcumsumexp", gives=FLOATS)
def logcumsumexp(op: Call, x: Tensor, axis: int) -> Tensor:
    def step(x: Term, _: Term, total: Term) -> list[Term]:
        x = converted(x, torch.float64)
        near = x.apply("arith.maximumf", total) + (-abs(x - total)).apply("math.exp").apply("math.log1p")
        return [(x.equals(total) & abs(x).equals(math.inf)).choose(x, near)]

    return _scanned(op, x, axis, [(-math.inf, torch.float64)], step)[0]


def _running_extreme(kind: str, op: Call, x: Tensor, axis: int) -> list[Tensor]:
    """The last of equal elements wins, and so does the last NaN."""
    wide = torch.int8 if x.dtype is torch.bool else working(x.dtype)

    def step(x: Term, place: Term, best: Term, found: Term) -> list[Term]:
        x = converted(x, wide)
        is_better = x >= best if kind == "max" else x <= best
        is_better = is_better | x.is_nan() if is_float(x) else is_better
        return [is_better.choose(x, best), is_better.choose(place, found)]

    return _scanned(op, x, axis, [(combiner(kind, wide)[1], wide), (0, torch.int64)], step)


lowers("cummax")(partial(_running_extreme, "max"))
lowers("cummin")(partial(_running_extreme, "min"))
