"""Cuts a long reduction with few results into two: partial results for the threads, and then their total."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from lowtide.dialects.arith import identity
from lowtide.frontends.tensor.formulas.indices import count, divide, substitute
from lowtide.frontends.tensor.formulas.loops import coalesce
from lowtide.frontends.tensor.formulas.nodes import Formula, apply, constant, guarded, loop
from lowtide.frontends.tensor.formulas.reader import is_less
from lowtide.frontends.tensor.formulas.stages import Stage

MAX_PARTS, FEW_ROWS, FEW_COLUMNS = 64, 8, 1 << 14
"""A reduction is cut only if its results have so few rows, and so few elements where vectors run across."""
LARGE = 1 << 17
"""A static reduction is cut only if it reads at least this many elements in all."""
SHARE_ALONG, SHARE_ACROSS = 64, 32
"""A part's length is a multiple of `SHARE_ALONG` if vectors run along it, and of `SHARE_ACROSS` otherwise."""


def _is_worth_cutting(stage: Stage) -> bool:
    """Returns whether to cut the reduction.

    One vectorized across also gains, since each thread then streams whole rows.
    """
    lane, steps = stage.lane(), count(stage.reduced).static
    rows, results = count([each for each in stage.loops if each is not lane]).static, count(stage.loops).static
    if not stage.terms() or not rows or not results or rows > FEW_ROWS or results > FEW_COLUMNS:
        return False
    return steps is None or (steps * results >= LARGE and steps >= 8 * SHARE_ACROSS)


def in_parts(stage: Stage, store: Callable[[Stage], Sequence[Formula]]) -> Stage:
    """Returns what is left to do: the whole stage, if it is not cut. `store` adds a job and returns its results."""
    ordered = stage.in_memory_order()
    if not _is_worth_cutting(ordered.coalesced()[0]):
        return stage
    (whole, *rest), terms = coalesce(ordered.reduced, stage.terms() or ())
    unit = 1 if rest else SHARE_ACROSS if ordered.lane() in stage.loops else SHARE_ALONG
    share = loop(divide(whole.length + MAX_PARTS * unit - 1, MAX_PARTS * unit)[0] * unit)
    part = loop(MAX_PARTS if whole.length.static is None else divide(whole.length + share.length - 1, share.length)[0])
    neutral = ((identity(value.kind, value.type), value.type) for value in stage.values)
    starts = tuple(constant(number, type) for number, type in neutral if number is not None)
    terms = substitute(terms, {whole: (at := part * share.length + share)})
    if count([part, share]) is not whole.length:
        terms = [guarded(is_less(at, whole.length), term, start) for term, start in zip(terms, starts)]

    def combining(new: Sequence[Formula]) -> tuple[Formula, ...]:
        return tuple(apply(value.kind, value.type, *pair) for value, *pair in zip(stage.values, stage.totals, new))

    partial = store(Stage((part, *stage.loops), combining(terms), (share, *rest), stage.totals, starts))
    return replace(stage, values=combining(partial), reduced=(part,))
