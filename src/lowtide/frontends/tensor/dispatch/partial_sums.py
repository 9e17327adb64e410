"""Cuts a long reduction with few results into two: partial results for the threads, and then their total."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from lowtide.dialects.arith import identity
from lowtide.frontends.tensor.formulas.indices import count, divide, substitute
from lowtide.frontends.tensor.formulas.loops import coalesce
from lowtide.frontends.tensor.formulas.nodes import Formula, apply, constant, guarded, loop
from lowtide.frontends.tensor.formulas.reader import is_less
from lowtide.frontends.tensor.formulas.stages import Stage

PARTS, FEW_RESULTS, FEW_COLUMNS = 64, 8, 2048
LONG, LARGE = 1 << 11, 1 << 17
"""The least length of a static reduction that is cut, and the least number of elements in all."""


def in_parts(stage: Stage, store: Callable[[Stage], Sequence[Formula]]) -> Stage:
    """`store` adds a job and gives its results. Gives what is left to do: all of the stage, if it is not cut."""
    ordered = stage.in_memory_order()
    results, steps, terms = count(stage.loops).static, count(stage.reduced).static, stage.terms()
    is_few = results is not None and results <= (FEW_COLUMNS if ordered.lane() in stage.loops else FEW_RESULTS)
    if not terms or not results or not is_few or (steps is not None and (steps < LONG or steps * results < LARGE)):
        return stage
    (whole, *rest), terms = coalesce(ordered.reduced, terms)
    unit = 1 if rest or ordered.lane() in stage.loops else 64
    share = loop(divide(whole.length + PARTS * unit - 1, PARTS * unit)[0] * unit)
    part = loop(PARTS if whole.length.static is None else divide(whole.length + share.length - 1, share.length)[0])
    neutral = ((identity(value.kind, value.type), value.type) for value in stage.values)
    starts = tuple(constant(number, type) for number, type in neutral if number is not None)
    terms = substitute(terms, {whole: (at := part * share.length + share)})
    if count([part, share]) is not whole.length:
        terms = [guarded(is_less(at, whole.length), term, start) for term, start in zip(terms, starts)]

    def combining(new: Sequence[Formula]) -> tuple[Formula, ...]:
        return tuple(apply(value.kind, value.type, *pair) for value, *pair in zip(stage.values, stage.totals, new))

    partial = store(Stage((part, *stage.loops), combining(terms), (share, *rest), stage.totals, starts))
    return replace(stage, values=combining(partial), reduced=(part,))
