"""Builds the model of a nest from `scf` loops over memrefs.

An access is a subscript of a memref whose base pointer the nest does not change, as Polygeist's folds leave it. A
statement is a store with the whole expression behind it. Where that would be wrong or slow for some value, which
`materialize.py` decides, the model is built again with the value in a temporary. An inner loop of a few iterations,
such as one over a 3x3 window, is unrolled.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import count

from lowtide.dialects import llvm, llvm_types, types
from lowtide.dialects.arith import constant
from lowtide.dialects.core import (
    Block,
    Operation,
    Type,
    Value,
    blocks,
    body,
    body_ops,
    position,
    producer,
    terminator,
    users,
    walk,
)
from lowtide.dialects.spec import Effect, effect, operand, prop, variadic
from lowtide.errors import Position
from lowtide.frontends.c.model import algebra, assumptions, tiles
from lowtide.frontends.c.model.carried import Carried, carried, outcome_of_test
from lowtide.frontends.c.model.hoisting import anchor_loads
from lowtide.frontends.c.model.indices import Bound, Counter, IndexAnalysis, IntegerForm
from lowtide.frontends.c.model.induction import NOT_A_BOUND, Steps, loop_bounds
from lowtide.frontends.c.model.materialize import Origins, values_to_materialize
from lowtide.frontends.c.model.model import (
    CLEAR,
    DEREFERENCEABLE,
    Access,
    Apply,
    Argument,
    Array,
    Constant,
    Expr,
    Hoisted,
    Index,
    Local,
    Nest,
    Poly,
    Scope,
    SourceLoop,
    Statement,
    Unsupported,
    compare,
    either,
    iterator,
    negation,
)
from lowtide.passes.pointer_folds import TO_MEMREF

MAX_UNROLLED_TRIPS, MAX_UNROLLED_OPS, MAX_UNROLLED_STATEMENTS = 7, 1200, 12
MAX_COMPARISONS = 6


@dataclass
class _Findings:
    """This is what earlier attempts at one nest have found. Each new finding restarts the extraction."""

    materialized: set[Value] = field(default_factory=set)
    rolled: set[Operation] = field(default_factory=set)
    pinned: set[Operation | None] = field(default_factory=set)
    """These loads depend on data to happen, and cannot be done ahead of the nest."""
    elements: dict[Value, dict[int | None, Type]] = field(default_factory=dict)
    """This has the byte offsets at which each local array is accessed. None stands for those that vary."""


class _NotKnown(Exception):
    """A value depends on something that only the body of its loop defines."""


class _Restart(Exception):
    """Abandons an attempt, so that the next can use a new finding."""


def extract(function: Operation, *, unroll: bool = True) -> Nest:
    findings = _Findings()
    while True:
        try:
            return _Extractor(findings, unroll).run(function)
        except _Restart:
            continue


class _Extractor:
    def __init__(self, findings: _Findings, unroll: bool) -> None:
        self.findings, self.unroll, self.nest = findings, unroll, Nest()
        self.values: dict[Value, Expr] = {}
        self.origins: Origins = {}
        self.indices, self.numbers = IndexAnalysis(self.nest, self.origins, findings.pinned), count()
        self.certain: list[Access] = []
        self.optional: list[Access] = []
        """These loads are hoisted only to make a branch affine."""
        self.tiled: dict[Operation, Operation] = {}
        """This has the loop over tiles, which is left out, for each loop over the points of one."""
        self.loops: dict[Operation, SourceLoop] = {}
        self.readable: dict[Array, int] = {}
        self.position: Position | None = None
        self.variables: set[Array] = set()
        self.unrolling: tuple[Operation, int, int] | None = None
        """This is the outermost loop that is being unrolled, with the numbers of ops and statements before it."""
        self.visited, self.has_new_offsets = 0, False
        self.declared: dict[Array, Value] = {}
        self.scalars: dict[tuple[Array, Poly], Array] = {}

    def run(self, function: Operation) -> Nest:
        self.values.update((each, Argument(each, each.type)) for each in body(function).args)
        self.block(body(function), Scope())
        if self.has_new_offsets:
            raise _Restart
        guarded = [x.access for x in self.nest.invariants if isinstance(x, Hoisted) and not x.access.is_certain]
        optional = [each for each in self.optional if each.source not in self.findings.pinned]
        changed = (x for x in guarded + optional if x.array in self.nest.written and not llvm_types.is_pointer(x.type))
        if unsafe := next(changed, None) or anchor_loads(self.nest, self.certain, self.readable):
            if unsafe.source in self.findings.pinned:
                raise Unsupported("{} is read only for some data", unsafe.source and position(unsafe.source))
            self.findings.pinned.add(unsafe.source)
            raise _Restart
        if values := values_to_materialize(self.nest.statements, self.origins):
            self.findings.materialized |= values
            raise _Restart
        self.nest.statements = [*filter(None, map(algebra.without_copies, self.nest.statements))]
        return self.nest

    # Statements and values

    def assign(self, scope: Scope, targets: Sequence[Access], values: Sequence[Expr]) -> None:
        if targets:
            self.nest.statements.append(Statement(scope, tuple(targets), tuple(values), self.position))

    def temporary(self, type: Type, scope: Scope) -> Access:
        if llvm_types.is_pointer(type):
            raise Unsupported("{} moves a pointer other than by fixed steps, or keeps one that the nest may change")
        return Access(Array(f"t{next(self.numbers)}", rank=len(scope.loops)), Index(Poly()), type, scope)

    def define(self, value: Value, expr: Expr, scope: Scope) -> None:
        if value in self.findings.materialized or (isinstance(expr, Apply) and expr.is_opaque):
            self.values[value] = copy = self.temporary(value.type, scope)
            self.assign(scope, [copy], [expr])
        else:
            self.values[value], self.origins[expr] = expr, (value, scope)

    def read(self, value: Value, place: Access, scope: Scope) -> None:
        """If data picks one of two subscripts, each gets a load of its own, which vectors can do without a gather."""
        load = replace(place, scope=scope, epoch=len(self.nest.statements))
        if types.is_float(load.type) and (found := self.indices.arms(load.offset.poly)):
            test, *offsets = found
            arms = [replace(load, offset=Index(each), is_certain=False) for each in offsets]
            self.origins.update((each, (value, scope)) for each in arms)
            return self.define(value, Apply("scf.if", (test, *arms), load.type), scope)
        return self.define(value, load, scope)

    def place(self, op: Operation, scope: Scope, value: Callable[[Value], Expr] | None = None) -> Access:
        """Returns the element that a `memref.load` or `memref.store` reaches. `value` gives its operands."""
        memref, (index,), value = operand(op, "memref"), variadic(op, "indices"), value or self.values.__getitem__
        type, view = types.element(memref.type), producer(memref, "memref.view")
        source = producer(operand(view, "source") if view else memref, TO_MEMREF)
        assert source is not None
        array, row = self.indices.array(value(operand(source, "source")))
        shift = self.indices.subscript(value(operand(view, "byte_shift")), op, scope) if view else IntegerForm(Poly())
        subscript = self.indices.subscript(value(index), op, scope)
        self.indices.require(shift.bounds + subscript.bounds, scope)
        offset = row + shift.poly + subscript.poly * types.size(type)
        if not array.pointer:
            return self.element(array, offset, type, scope)
        access = Access(array, Index(offset), type, scope, source=op, is_certain=not (scope.guards or self.nest.exits))
        if access.is_certain:
            self.certain.append(access)
        elif llvm_types.is_pointer(type):
            earlier = (each.scope.constraints for each in self.certain if each.cell == access.cell)
            access.is_certain = any({*each} <= {*scope.constraints} for each in earlier)
        return access

    def assume(self, condition: Expr, scope: Scope) -> None:
        """Notes that the model is right only if a condition holds throughout a scope."""
        found = None if scope.guards else self.indices.affine_condition(assumptions.plain(condition))
        if found and _is_simple(found[0]):
            self.indices.require(found[1], scope)
            failing = replace(scope, constraints=(*scope.constraints, negation(found[0])))
            self.indices.require(((Poly.of(1), 0, 0),), failing)
        elif not scope.guards and (ranges := assumptions.as_ranges(self.indices, condition)):
            self.indices.require(ranges, scope)
        else:
            self.nest.exits.append(Statement(scope, (), (condition,), self.position))

    def declare(self, op: Operation, scope: Scope) -> None:
        size = llvm_types.allocation_size(prop(op, "elem_type"))
        array = Array(f"t{next(self.numbers)}", rank=len(scope.loops), size=size)
        self.values[op.results[0]], self.declared[array] = Local(array, llvm.POINTER), op.results[0]

    def element(self, array: Array, offset: Poly, type: Type, scope: Scope) -> Access:
        """Returns an element of a local array.

        If all the array's subscripts are constants, each element is a scalar.
        """
        known = self.findings.elements.setdefault(self.declared[array], {})
        if {*known.values()} - {type} or not offset.is_affine or not offset.divided(types.size(type)):
            raise Unsupported("{} uses a local array as several types, or with a subscript that is not affine")
        if offset.number not in known and None not in known:
            known[offset.number] = type
            self.has_new_offsets = True
        if None in known:
            return Access(array, Index(offset), type, scope)
        scalar = self.scalars.setdefault((array, offset), Array(f"t{next(self.numbers)}", rank=array.rank))
        return Access(scalar, Index(Poly()), type, scope)

    def clear(self, op: Operation, scope: Scope) -> None:
        """Models the initializer `= {0}` of a local array as stores of zero."""
        pointer, length = variadic(op, "args")
        local = self.values[pointer]
        if not isinstance(local, Local) or constant(length) != local.array.size:
            raise Unsupported("{} calls memset")
        known = self.findings.elements.get(self.declared[local.array], {})
        places = [self.element(local.array, Poly.of(at or 0), type, scope) for at, type in list(known.items())]
        if None in known:
            index, size = iterator(len(scope.loops)), types.size(type := known[None])
            bounds = compare("sge", index, 0), compare("sge", Poly.of(local.array.size // size - 1) - index, 0)
            scope = Scope((*scope.loops, SourceLoop(position(op), bounds)), scope.constraints + bounds, scope.guards)
            places = [self.element(local.array, Poly.of(index) * size, type, scope)]
        self.assign(scope, places, [Constant(0, each.type) for each in places])

    def pure(self, op: Operation, operands: Sequence[Expr]) -> Expr:
        if (number := constant(op.results[0])) is not None:
            return Constant(number, op.results[0].type)
        if op.name in ("llvm.icmp", "llvm.call"):
            operands = [*map(self.indices.with_fixed_pointers, operands)]
        return algebra.apply(op.name, operands, op.results[0].type, {name: prop(op, name) for name in op.properties})

    def ahead(self, value: Value, scope: Scope) -> Expr:
        """Returns a value that a loop computes, from those that are known before its body is modelled."""
        if value in self.values:
            return self.values[value]
        op = producer(value)
        if op and op.name == "memref.load":

            def fixed(operand: Value) -> Expr:
                if not self.indices.is_invariant(expr := self.ahead(operand, scope)):
                    raise _NotKnown
                return expr

            return self.place(op, scope, fixed)
        if op and op.name == "scf.if":
            test, number = self.ahead(operand(op, "condition"), scope), list(op.results).index(value)
            inner = replace(scope, guards=(*scope.guards, test))
            yes, no = (self.ahead(terminator(each).operands[number], inner) for each in blocks(op))
            return algebra.apply("scf.if", (test, yes, no), value.type, {})
        if op is None or op.regions or effect(op) != Effect.NONE:
            raise _NotKnown
        return self.pure(op, [self.ahead(each, scope) for each in op.operands])

    def outside(self, value: Value, scope: Scope) -> Expr | None:
        """Returns a value if it is known before a loop. Its loads count as uncertain, since the loop may not run."""
        try:
            return self.ahead(value, replace(scope, guards=(*scope.guards, self.indices.unknown(types.i1, scope))))
        except _NotKnown:
            return None

    def block(self, block: Block, scope: Scope) -> list[Expr]:
        """Models a block and returns what it yields.

        Its values are then dropped, so `values` holds only those in scope.
        """
        known = dict(self.values)
        for op in body_ops(block):
            self.visited += 1
            self.position = position(op)
            with Unsupported.at(self.position):
                self.operation(op, scope)
        results, self.values = [self.values[each] for each in terminator(block).operands], known
        return results

    def operation(self, op: Operation, scope: Scope) -> None:
        callee = prop(op, "callee") if op.name == "llvm.call" else None
        if op.name == "scf.while":
            if not self.untile(op, scope):
                self.loop(op, scope)
        elif op.name == "scf.if":
            self.branch(op, scope)
        elif op.name == "memref.load":
            self.read(op.results[0], self.place(op, scope), scope)
        elif op.name == "memref.store":
            value = self.indices.with_fixed_pointers(self.values[operand(op, "value")])
            self.assign(scope, [self.place(op, scope)], [value])
        elif op.name == "llvm.alloca":
            self.declare(op, scope)
        elif op.name == "rt.assert":
            self.assume(self.values[operand(op, "condition")], scope)
        elif callee == CLEAR:
            self.clear(op, scope)
        elif callee == DEREFERENCEABLE:
            self.readable[self.indices.array(self.values[op.operands[0]])[0]] = int(constant(op.operands[1]) or 0)
        elif op.name not in (TO_MEMREF, "memref.view"):
            self.define(op.results[0], self.pure(op, [self.values[each] for each in op.operands]), scope)

    def branch(self, op: Operation, scope: Scope) -> None:
        test = self.values[operand(op, "condition")]
        is_useful = walk(op, "scf.while", "rt.assert") or (effect(op) != Effect.NONE and not test.reads)
        if not is_useful and walk(op, "memref.store") and self.indices.is_invariant(test):  # Such as `if (p->flag)`.
            self.optional += test.reads
            is_useful = self.findings.pinned.isdisjoint(each.source for each in test.reads)
        if (found := is_useful and self.indices.affine_condition(test)) and _is_simple(found[0]):
            test = found[0]
            self.indices.require(found[1], scope)
            scopes = [replace(scope, constraints=(*scope.constraints, each)) for each in (test, negation(test))]
        else:
            scopes = [replace(scope, guards=(*scope.guards, each)) for each in (test, negation(test))]
        arms = [self.block(block, inner) for block, inner in zip(blocks(op), scopes)]
        for result, yes, no in zip(op.results, arms[0], arms[-1]):
            self.values[result] = algebra.apply("scf.if", (test, yes, no), result.type, {})

    # Loops

    def loop(self, op: Operation, scope: Scope) -> None:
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
        known, flag = dict(self.values), outcome_of_test(op)
        for each in carried(op):
            value = counters.get(each) or self.indices.unknown(each.tested.type, header)
            self.values.update((name, value) for name in (each.tested, each.inside) if name)
        try:
            test = self.ahead(flag.following, header) if flag else self.block(body(op), header)[0]
        except _NotKnown:
            test = self.indices.unknown(types.i1, header)
        self.values, found = known, self.indices.affine_condition(test)
        if found is None and not start.terms:
            found = self.indices.counted_test(test, iterator(len(header.loops) - 1))
        if found is None:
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
        raise _Restart


def _place_of(value: Value) -> Position | None:
    op = producer(value)
    return op and position(op)


def _is_simple(condition: Expr) -> bool:
    """Returns whether a condition is cheap for isl.

    Any other is taken as a condition on data, which is always right.
    """
    names = [part.name for part in condition.parts if isinstance(part, Apply)]
    return "arith.divsi" not in names and names.count("arith.cmpi") <= MAX_COMPARISONS
