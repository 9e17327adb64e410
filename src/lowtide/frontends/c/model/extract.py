"""Builds the model of a nest from `scf` loops over memrefs.

Each loop gets an iterator with affine bounds, its induction variables become polynomials, and its other values become
temporaries. An inner loop of a few iterations, such as one over a 3x3 window, is unrolled.
"""

from collections.abc import Sequence
from dataclasses import replace

from lowtide.dialects import types
from lowtide.dialects.core import (
    Block,
    Operation,
    Value,
    body,
    position,
    producer,
    terminator,
    users,
)
from lowtide.errors import Position
from lowtide.frontends.c.model import tiles
from lowtide.frontends.c.model.carried import Carried, carried, outcome_of_test
from lowtide.frontends.c.model.indices import Bound, Counter, IntegerForm
from lowtide.frontends.c.model.induction import NOT_A_BOUND, Steps, loop_bounds
from lowtide.frontends.c.model.model import (
    Access,
    Array,
    Expr,
    Nest,
    Poly,
    Scope,
    SourceLoop,
    Unsupported,
    compare,
    either,
    iterator,
)
from lowtide.frontends.c.model.statements import Findings, NotKnown, Restart, StatementExtractor

MAX_UNROLLED_TRIPS, MAX_UNROLLED_OPS, MAX_UNROLLED_STATEMENTS = 7, 1200, 12


def extract(function: Operation, *, unroll: bool = True) -> Nest:
    findings = Findings()
    while True:
        try:
            return _Extractor(findings, unroll).run(function)
        except Restart:
            continue


class _Extractor(StatementExtractor):
    def __init__(self, findings: Findings, unroll: bool) -> None:
        super().__init__(findings)
        self.unroll = unroll
        self.tiled: dict[Operation, Operation] = {}
        """This has the loop over tiles, which is left out, for each loop over the points of one."""
        self.loops: dict[Operation, SourceLoop] = {}
        self.variables: set[Array] = set()
        self.unrolling: tuple[Operation, int, int] | None = None
        """This is the outermost loop that is being unrolled, with the numbers of ops and statements before it."""

    def loop(self, op: Operation, scope: Scope) -> None:
        if self.untile(op, scope):
            return None
        index, values, flag = iterator(len(scope.loops)), carried(op), outcome_of_test(op)
        steps, start = self.steps(values, scope)

        def counters(at: Poly) -> dict[Carried, Expr]:
            return {each: self.counter(each, step, at - start) for each, step in steps.items()}

        loops = (*scope.loops, SourceLoop(position(op)))
        test = producer(flag.following if flag else terminator(body(op)).operands[0])
        with Unsupported.at(position(test or op)):
            tested, bounding = counters(Poly.of(index) - int(bool(flag))), self.tiled.get(op, op)
            if bounding is not op:
                tested = dict(zip(carried(bounding), tested.values()))
            found = self.test(bounding, replace(scope, loops=loops), tested, start)
            limits, unordered = loop_bounds(found[0], index)
            if not any(each.step(index).number for each in limits):
                raise Unsupported(NOT_A_BOUND)
        if flag:  # A `do` loop is a `while` loop if its test would have passed before the first iteration.
            self.indices.require(tuple((each.substitute({index: start}), 0, 1 << 62) for each in limits), scope)
        begun = compare("sge", Poly.of(index) - start, 0)
        reached = (either(compare("eq", index, start), compare("sge", each - each.step(index), 0)) for each in limits)
        self.indices.require(found[1], Scope(loops, (*scope.constraints, begun, *reached)))
        self.indices.require(tuple((each.substitute({index: start}), -1, 1 << 62) for each in unordered), scope)

        room, stride = limits[0].substitute({index: start}), -(limits[0].step(index).number or 0)
        trips = max(room.number // stride + 1, 0) if len(limits) == 1 and room.number is not None else None
        may_unroll = self.unroll and scope.loops and op not in self.findings.rolled
        if may_unroll and trips is not None and trips <= MAX_UNROLLED_TRIPS:
            return self.unrolled(op, scope, [counters(start + n) for n in range(trips + 1)])
        if self.unrolling:
            self.keep_rolled()
        if scope.guards:
            raise Unsupported("data decides whether {} runs")
        self.loops[op] = loops[-1]
        loops[-1].bounds = begun, *(compare("sge", each, 0) for each in limits)
        inner = Scope(loops, scope.constraints + loops[-1].bounds)
        self.rolled(op, scope, inner, counters(Poly.of(index)))
        if used := [each for each in steps if each.result and each.result.uses]:
            if len(limits) > 1 or (
                (last := room.divided(stride)) is None and (last := (room + 1).divided(stride)) is None
            ):
                raise Unsupported("the last value of the counter of {} is used after it")
            total = last + 1 if room.divided(stride) else last
            self.indices.require(((total, 0, 1 << 62),), scope)
            self.values.update((each.result, counters(start + total)[each]) for each in used if each.result)
        return None

    def untile(self, op: Operation, scope: Scope) -> bool:
        """Models only the body of a loop over tiles, and widens the loop over their points. Returns whether it did."""
        if len(carried(op)) != 1 or scope.guards or self.unrolling or (point := tiles.point_loop(op)) is None:
            return False
        (counter,), (inner,), depth, known = carried(op), carried(point), len(scope.loops), dict(self.values)
        steps = Steps(self.indices, lambda value: self.outside(value, scope))
        size, one, first = steps.of(counter), steps.of(inner), self.indices.signed(self.values[counter.initial])
        if not (size and size.poly.symbols and size.poly.is_affine and one and one.poly.number == 1):
            return False
        here, there = (Counter(Poly.of(iterator(n)), counter.tested.type, False) for n in (depth, depth + 1))
        self.values |= {counter.tested: here, counter.inside or counter.tested: here, inner.tested: there}
        tests = [self.outside(terminator(body(each)).operands[0], scope) for each in (op, point)]
        self.values, (outer, test) = known, (each and self.indices.affine_condition(each) for each in tests)
        if not (outer and test and first.poly.is_invariant and types.bits(here.type) >= 32):
            return False
        (limit, *others), unordered = loop_bounds(outer[0], iterator(depth))
        if others or unordered or not (limit + iterator(depth)).is_invariant:
            return False
        if not tiles.covers(test[0], test[1] + outer[1], limit, size.poly, depth):
            return False
        self.indices.require(first.bounds + size.bounds + tiles.assumptions(first.poly, limit, size.poly, depth), scope)
        self.tiled[point], before = op, len(self.nest.statements)
        self.values[counter.inside or counter.tested] = self.values[counter.initial]
        runs = compare("sge", limit.substitute({iterator(depth): first.poly}), 0)
        self.block(body(op, 1), replace(scope, constraints=(*scope.constraints, runs)))
        loop = self.loops.get(point)
        if loop is None or any(loop not in each.scope.loops for each in self.nest.statements[before:]):
            raise Unsupported("{} does work for each tile as a whole")
        self.nest.untiled.append((loop, depth, position(op)))
        return True

    def test(
        self, op: Operation, header: Scope, counters: dict[Carried, Expr], start: Poly
    ) -> tuple[Expr, tuple[Bound, ...]]:
        """Returns the affine condition under which an iteration runs. A `do` loop's counters are the previous one's."""
        known, flag, exits = dict(self.values), outcome_of_test(op), len(self.nest.exits)
        for each in carried(op):
            value = counters.get(each) or self.indices.unknown(each.tested.type, header)
            self.values.update((name, value) for name in (each.tested, each.inside) if name)
        try:
            test = self.ahead(flag.following, header) if flag else self.block(body(op), header)[0]
        except NotKnown:
            test = self.indices.unknown(types.i1, header)
        self.values, found = known, self.indices.affine_condition(test)
        if found is None and not start.terms:
            found = self.indices.counted_test(test, iterator(len(header.loops) - 1))
        if found is None or len(self.nest.exits) > exits:
            is_data = any(each.depths for each in test.reads)
            raise Unsupported("the test {} " + ("depends on data" if is_data else "is not affine in the counters"))
        return found

    def steps(self, values: Sequence[Carried], scope: Scope) -> tuple[dict[Carried, IntegerForm], Poly]:
        """Returns each induction variable's step, and the iterator's first value: the counter's, if it can be."""
        finder, steps, start = Steps(self.indices, lambda value: self.outside(value, scope)), {}, None
        for each in values:
            if (step := finder.of(each)) is None:
                continue
            first = self.indices.signed(self.values[each.initial])
            if not self.indices.is_known(first.poly):
                continue
            self.indices.require(first.bounds, scope)
            is_tested = any(user.name != "scf.condition" for user in users(each.tested))
            if start is None and is_tested and step.poly.number in (1, -1) and first.poly.is_affine:
                start = first.poly * step.poly
            self.indices.require(step.bounds, scope)
            steps[each] = step
        return steps, start or Poly()

    def counter(self, value: Carried, step: IntegerForm, trips: Poly) -> Expr:
        first = self.values[value.initial]
        return Counter(self.indices.form(first).poly + step.poly * trips, first.type, step.is_exact)

    def rolled(self, op: Operation, scope: Scope, inner: Scope, counters: dict[Carried, Expr]) -> None:
        values = (each for each in carried(op) if each not in counters and each != outcome_of_test(op))
        places = {each: self.variable(each, op, scope) for each in values}
        self.position = position(op)
        self.assign(scope, [*places.values()], [self.values[each.initial] for each in places])
        self.values.update((each.inside, value) for each, value in counters.items() if each.inside)
        for each, place in places.items():
            if each.inside:
                self.read(each.inside, place, inner)
        following = dict(zip(carried(op), self.block(body(op, 1), inner)))
        self.position = next((_place_of(each.following) for each in places), None)
        self.assign(inner, [*places.values()], [following[each] for each in places])
        for each, place in places.items():
            if each.result:
                self.read(each.result, place, scope)

    def variable(self, value: Carried, loop: Operation, scope: Scope) -> Access:
        """Returns the temporary for a carried value. A sum that goes on from an outer or earlier loop keeps its own."""
        first, owner = self.values[value.initial], value.initial.owner
        is_near = loop.parent is (owner if isinstance(owner, Block) else owner.parent)
        if isinstance(first, Access) and first.array in self.variables and is_near and len(users(value.initial)) == 1:
            return replace(first, scope=scope)
        with Unsupported.at(_place_of(value.following)):
            self.variables.add((place := self.temporary(value.initial.type, scope)).array)
        return place

    def unrolled(self, op: Operation, scope: Scope, counters: Sequence[dict[Carried, Expr]]) -> None:
        around = self.unrolling
        self.nest.unrolled.append(position(op))
        _, ops, statements = self.unrolling = around or (op, self.visited, len(self.nest.statements))
        state = {each: self.values[each.initial] for each in carried(op)}
        for at in counters[:-1]:
            self.values.update((each.inside, value) for each, value in (state | at).items() if each.inside)
            state = dict(zip(state, self.block(body(op, 1), scope)))
            if (
                self.visited - ops > MAX_UNROLLED_OPS
                or len(self.nest.statements) - statements > MAX_UNROLLED_STATEMENTS
            ):
                self.keep_rolled()
        self.values.update((each.result, value) for each, value in (state | counters[-1]).items() if each.result)
        self.unrolling = around

    def keep_rolled(self) -> None:
        assert self.unrolling is not None
        self.findings.rolled.add(self.unrolling[0])
        raise Restart


def _place_of(value: Value) -> Position | None:
    op = producer(value)
    return position(op) if op else None
