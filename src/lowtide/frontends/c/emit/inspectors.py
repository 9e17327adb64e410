"""Builds the loops that read a nest's data before it runs, for what no formula can tell.

    for (i ...) for (k ...) {              for (i ...) assert(w[i] > 0);
      assert(w[i] > 0);             ->     for (k ...) { low = min(low, at[k]); high = max(high, at[k]); }
      y[i] += w[i] * x[i * n + at[k]]; }

They read only what the source would, and only arrays that the nest does not write.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby

import islpy as isl

from lowtide.dialects import types
from lowtide.dialects.core import Value
from lowtide.frontends.c.emit.values import Evaluator
from lowtide.frontends.c.model import costs, sets
from lowtide.frontends.c.model.dependences import Piece
from lowtide.frontends.c.model.model import NO_ERROR, Expr, Nest, Probe, Statement, Unsupported, needs
from lowtide.frontends.c.schedule.plan import LoopContext, Work, variable

SLOWDOWN = 6
"""An inspector runs on one thread, so the nest must do this many operations for each of its own."""
State = Sequence[Value]


def check_inspectable(nest: Nest) -> None:
    """Raises `Unsupported` if the inspectors would need something that the nest computes."""
    probed = {each.low for each in nest.probes}
    subscripts = [each.statement for each in nest.probes]
    for what, statements in (("the exit at {}", nest.exits), ("the subscript in {}", subscripts)):
        for each in statements:
            if each.needs_thread_errno or any(not x.array.pointer or x.array in nest.written for x in each.reads):
                raise Unsupported(f"{what} depends on a value that the nest computes", each.position)
    computed = {each.low for each in nest.probes if not each.statement.reads}
    for each in nest.statements if computed else ():  # The loops inside, where the subscript is fixed, do better.
        if not computed.isdisjoint(needs(*(target.offset for target in each.targets))):
            raise Unsupported("the subscript that {} writes is not affine", each.position)
    for each in nest.exits:
        if any(x.array.rows for x in each.reads) or not probed.isdisjoint(needs(*each.parts)):
            raise Unsupported("the exit at {} reads through an index or a table of rows", each.position)


def _axes(statement: Statement) -> list[int]:
    return sorted({axis for each in statement.parts for axis in each.depths})


def _is_vector(probe: Statement) -> bool:
    return not probe.scope.guards and bool(probe.reads)


def overheads(nest: Nest) -> Iterator[tuple[Statement, Work]]:
    """Yields each inspector, with the work that the nest must do to repay it."""
    probes = [(each.statement, _axes(each.statement)) for each in nest.probes]
    for each, axes in [*probes, *((each, list(range(each.depth))) for each in nest.exits)]:
        lines = [sets.axis(sets.domain(each.scope), axis) for axis in axes]
        yield each, Work(lines, SLOWDOWN * (costs.operations([each]) + 2))


@contextmanager
def _iteration(e: Evaluator, axis: int, line: isl.Set, value: Value) -> Iterator[None]:
    e.frame.bind(axis, value)
    e.loaded = {}
    with e.assuming(sets.contains(sets.filled(line), variable(axis))):
        yield
    e.loaded = {}


def _span(e: Evaluator, line: isl.Set) -> tuple[Value, Value]:
    low, count = e.span(line)
    return low, e.b.select(e.holds(line.params()), count, 0)


def _under(e: Evaluator, points: isl.Set, guards: Sequence[Expr], then: Callable[[], State], otherwise: State) -> State:
    """Builds code for when the current iteration is one of the points, and the guards hold."""

    def inner(condition: Value, rest: Sequence[Expr]) -> State:
        found = e.b.branch(condition, lambda: inner(e.value(rest[0]), rest[1:]) if rest else then(), lambda: otherwise)
        e.loaded = {}
        return found

    return inner(e.holds(points.params()), guards)


def check_exits(e: Evaluator, exits: Sequence[Statement], at: LoopContext) -> None:
    """Stops at the first error, in the order of the source, since that may be all that keeps later reads in bounds."""
    b, axis = e.b, len(at.fixed)
    for loops, members in groupby(exits, lambda each: each.scope.loops[axis : axis + 1]):
        pieces = [Piece(each, sets.domain(each.scope)) for each in members]
        if loops:
            low, count = _span(e, line := at.line(pieces, axis))
            with b.loop(0, count) as loop, _iteration(e, axis, line, b.add(low, loop.index)):
                check_exits(e, [each.statement for each in pieces], at.inside(axis))
            continue
        for piece in pieces:

            def check(condition: Expr = piece.statement.values[0]) -> State:
                return b.op("rt.assert", [e.value(condition)], message=NO_ERROR).results

            _under(e, at.slice(piece).points, piece.statement.scope.guards, check, [])


def find_range(e: Evaluator, probe: Probe) -> State:
    """Computes the least and greatest value of a subscript, in loops over only the axes that it depends on."""
    b, statement = e.b, probe.statement
    piece, (value,) = Piece(statement, sets.domain(statement.scope)), statement.values
    half = 1 << types.bits(value.type) - 1
    empty = [b.constant(half - 1, value.type), b.constant(-half, value.type)]

    def merged(low: Value, high: Value, other_low: Value, other_high: Value) -> State:
        return [b.min(low, other_low), b.max(high, other_high)]

    def element(at: LoopContext) -> State:
        return _under(e, at.slice(piece).points, statement.scope.guards, lambda: [e.value(value)] * 2, empty)

    def over(axes: Sequence[int], at: LoopContext) -> State:
        if not axes:
            return element(at)
        low, count = _span(e, line := at.line([piece], axes[0]))

        def inside(n: Value) -> State:
            with _iteration(e, axes[0], line, b.add(low, n)):
                return over(axes[1:], at.inside(axes[0]))

        def in_vectors() -> State:
            kinds = [value.type] * 2
            regions = b.region([types.index], "simd.yield", inside), b.region(kinds * 2, "simd.yield", merged)
            return b.op("simd.reduce", [count], kinds, *regions).results

        if len(axes) == 1 and _is_vector(statement):
            return b.branch(b.compare("sgt", count, 0), in_vectors, lambda: empty)
        with b.loop(0, count, 1, empty) as loop:
            loop.next = merged(*loop.carried, *inside(loop.index))
        return loop.results

    low, high = map(b.index, over(_axes(statement), LoopContext()))
    is_empty = b.compare("sgt", low, high)
    return [b.select(is_empty, 0, low), b.select(is_empty, 0, high)]
