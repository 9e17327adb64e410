"""Loops for reductions: vectors along what is reduced, vectors across it, or one element at a time."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from lowtide.dialects import types
from lowtide.dialects.core import Value
from lowtide.frontends.tensor.formulas.indices import count
from lowtide.frontends.tensor.formulas.loops import coalesce
from lowtide.frontends.tensor.formulas.nodes import FlatBuffer, Formula, load
from lowtide.frontends.tensor.formulas.stages import Stage
from lowtide.frontends.tensor.to_loops.kernel import DispatchWriter, Pieces
from lowtide.rewrite.loops import nest

PIECE = 512
"""The totals that are kept at a time, when vectors run across."""
Totals = Sequence[Value]


def write_reduction(k: DispatchWriter, stage: Stage, outputs: Sequence[FlatBuffer], at: Formula) -> None:
    loops, (at, *formulas) = coalesce(stage.loops, [at, *stage.formulas])
    reduced, formulas = coalesce(stage.reduced, formulas)
    stage = replace(stage.with_formulas(formulas), loops=loops, reduced=reduced)
    lane = stage.lane()
    if lane is not None and lane in loops:
        _across(k, stage, lane, outputs, at)
        return
    with k.each(loops, k.work(stage.values, count(reduced) * (1 if lane else k.target.lanes))):
        step = _along(k, stage, lane) if lane else lambda totals: _next(k, stage, totals)
        results = _carry(k, reduced[:-1] if lane else reduced, k.all(stage.starts), step)
        with k.given(dict(zip(stage.totals, results))):
            k.store([(buffer, at, total) for buffer, total in zip(outputs, stage.totals)])


def _next(k: DispatchWriter, stage: Stage, totals: Totals) -> Totals:
    with k.given(dict(zip(stage.totals, totals))):
        return k.all(stage.values)


def _carry(k: DispatchWriter, loops: Sequence[Formula], start: Totals, step: Callable[[Totals], Totals]) -> Totals:
    def inside(at: list[Value], *totals: Value) -> Totals:
        with k.given(dict(zip(loops, at))):
            return step(totals)

    return nest(k.b, [k.length(each.length) for each in loops], start, inside)


def _along(k: DispatchWriter, stage: Stage, lane: Formula) -> Callable[[Totals], Totals]:
    b = k.b

    def add_row(total: Value, name: str, term: Formula) -> Value:
        def element(index: Value) -> list[Value]:
            with k.given({lane: index}):
                return [k(term)]

        elements = b.region([types.index], "simd.yield", element)
        combiner = b.region([term.type] * 2, "simd.yield", lambda x, y: [b.apply(name, x, y)])
        return b.apply(name, total, *b.op("simd.reduce", [length], [term.type], elements, combiner).results)

    def step(totals: Totals) -> Totals:
        parts = zip(totals, (value.kind for value in stage.values), stage.terms() or ())
        return b.branch(b.compare("sgt", length, 0), lambda: [add_row(*each) for each in parts], lambda: totals)

    length = k(lane.length)
    return step


def _across(k: DispatchWriter, stage: Stage, lane: Formula, outputs: Sequence[FlatBuffer], at: Formula) -> None:
    pieces = Pieces(lane, PIECE)
    at, *formulas = pieces.rewritten([at, *stage.formulas])
    stage, outer = stage.with_formulas(formulas), [pieces.piece if each is lane else each for each in stage.loops]
    with k.each(outer, k.work(stage.values, pieces.lane.length) * count(stage.reduced)):
        live = pieces.live(k)
        totals = [load(k.scratch(total.type, pieces.most), pieces.lane) for total in stage.totals]

        def keep(values: Sequence[Formula]) -> None:
            with k.lanes(pieces.lane, live, pieces.most):
                k.store([(total.data, pieces.lane, value) for total, value in zip(totals, values)])

        keep(stage.starts)
        with k.each(stage.reduced, lane.length):
            keep(stage.substituted(dict(zip(stage.totals, totals))).values)
        with k.lanes(pieces.lane, live, pieces.most):
            k.store([(buffer, at, total) for buffer, total in zip(outputs, totals)])
