"""Writes the loops of a reduction, vectorized along the reduced axis, across it, or not at all."""

from collections.abc import Callable, Sequence

from lowtide.codegen.floats.ordering import from_key, to_key
from lowtide.dialects import types
from lowtide.dialects.core import Value
from lowtide.frontends.tensor.formulas.indices import count, divide, estimate
from lowtide.frontends.tensor.formulas.nodes import ZERO, FlatBuffer, Formula, cost, load, loop
from lowtide.frontends.tensor.formulas.stages import Stage
from lowtide.frontends.tensor.to_loops.kernel import DispatchWriter, StripMined
from lowtide.frontends.tensor.to_loops.stencils import write_window
from lowtide.rewrite.loops import nest, reduce_lanes
from lowtide.rewrite.terms import Term

NARROW_PIECE, WIDE_PIECE, ENOUGH_ROWS = 512, 4096, 8
"""A reduction vectorized across keeps this many totals at a time: fewer if it has too few rows for the threads."""
UNROLL, CHEAP = 4, 12
"""A step that costs at most `CHEAP` is unrolled `UNROLL` times for each load and store of the totals."""
_ON_KEYS = {"arith.maximumf": "arith.maxsi", "arith.minimumf": "arith.minsi"}
"""On x86 each of these floats' ops is a chain of five instructions, and that of integers is one."""
Totals = Sequence[Value]


def write_reduction(k: DispatchWriter, stage: Stage, outputs: Sequence[FlatBuffer], at: Formula) -> None:
    stage, (at,) = stage.coalesced(at)
    loops, reduced, lane = stage.loops, stage.reduced, stage.lane()
    if lane is not None and lane in loops:
        if not write_window(k, stage, lane, outputs[0], at):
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
        on_keys = _ON_KEYS.get(name) if k.target.is_x86 and term.type in (types.f32, types.f64) else None

        def element(index: Value) -> list[Value]:
            with k.given({lane: index}):
                return [to_key(Term(b, k(term)), nan_is_last=on_keys == "arith.maxsi").value if on_keys else k(term)]

        (row,) = reduce_lanes(b, length, on_keys or name, element)
        return b.apply(name, total, from_key(Term(b, row), term.type).value if on_keys else row)

    def step(totals: Totals) -> Totals:
        parts = zip(totals, (value.kind for value in stage.values), stage.terms() or ())
        return b.branch(b.compare("sgt", length, 0), lambda: [add_row(*each) for each in parts], lambda: totals)

    length = k(lane.length)
    return step


def _across(k: DispatchWriter, stage: Stage, lane: Formula, outputs: Sequence[FlatBuffer], at: Formula) -> None:
    has_rows = k.is_threaded or estimate(count([each for each in stage.loops if each is not lane])) >= ENOUGH_ROWS
    pieces = StripMined(lane, WIDE_PIECE if has_rows else NARROW_PIECE)
    at, *formulas = pieces.rewritten([at, *stage.formulas])
    stage, outer = stage.with_formulas(formulas), [pieces.piece if each is lane else each for each in stage.loops]
    with k.each(outer, k.work(stage.values, pieces.lane.length) * count(stage.reduced)):
        live = pieces.live(k)
        totals = [load(k.scratch(total.type, pieces.most), pieces.lane) for total in stage.totals]

        def keep(values: Sequence[Formula]) -> None:
            with k.lanes(pieces.lane, live, pieces.most):
                k.store([(total.data, pieces.lane, value) for total, value in zip(totals, values)])

        keep(stage.starts)
        *others, last = stage.reduced
        unroll = UNROLL if cost(*stage.values) <= CHEAP else 1
        rounds, spare = divide(last.length, unroll)
        with k.each(others, lane.length):
            for start, length, steps in ((ZERO, rounds, unroll), (rounds * unroll, spare, 1)):
                if length is not ZERO:
                    with k.each([turn := loop(length)], lane.length):
                        keep(stage.after(totals, [{last: start + turn * steps + n} for n in range(steps)]))
        with k.lanes(pieces.lane, live, pieces.most):
            k.store([(buffer, at, total) for buffer, total in zip(outputs, totals)])
