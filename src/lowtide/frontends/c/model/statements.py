"""Models the code between the loops of a nest: its stores, branches, local arrays and tests for errors.

An access is a subscript of a memref whose base pointer the nest does not change, as Polygeist's folds leave it. A
statement is a store with the whole expression behind it. Where that would be wrong or slow for some value, which
`materialize.py` decides, the model is built again with the value in a temporary.
"""

from abc import ABC, abstractmethod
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
    walk,
)
from lowtide.dialects.spec import Effect, effect, operand, prop, variadic
from lowtide.errors import Position
from lowtide.frontends.c.model import algebra, assumptions
from lowtide.frontends.c.model.arrays import ArrayAnalysis
from lowtide.frontends.c.model.hoisting import Certain, anchor_loads
from lowtide.frontends.c.model.indices import IntegerForm
from lowtide.frontends.c.model.materialize import Origins, values_to_materialize
from lowtide.frontends.c.model.model import (
    CLEAR,
    DEREFERENCEABLE,
    NO_ERROR,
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
    Range,
    Scope,
    SourceLoop,
    Statement,
    Unsupported,
    compare,
    iterator,
    negation,
)
from lowtide.passes.pointer_folds import TO_MEMREF

MAX_COMPARISONS = 6


@dataclass
class Findings:
    """This is what earlier attempts at one nest have found. Each new finding restarts the extraction."""

    materialized: set[Value] = field(default_factory=set)
    rolled: set[Operation] = field(default_factory=set)
    pinned: set[Operation | None] = field(default_factory=set)
    """These loads depend on data to happen, and cannot be done ahead of the nest."""
    elements: dict[Value, dict[int | None, Type]] = field(default_factory=dict)
    """This has the byte offsets at which each local array is accessed. None stands for those that vary."""


class NotKnown(Exception):
    """A value depends on something that only the body of its loop defines."""


class Restart(Exception):
    """Abandons an attempt, so that the next can use a new finding."""


class StatementExtractor(ABC):
    def __init__(self, findings: Findings) -> None:
        self.findings, self.nest = findings, Nest()
        self.values: dict[Value, Expr] = {}
        self.origins: Origins = {}
        self.indices, self.numbers = ArrayAnalysis(self.nest, self.origins, findings.pinned), count()
        self.errors: tuple[Range, ...] = ()
        self.certain: Certain = {}
        self.before_exits: set[Operation] = set()
        """An exit for an error follows these ops in the source, and so precedes their later iterations."""
        self.optional: list[Access] = []
        """These loads are hoisted only to make a branch affine."""
        self.readable: dict[Array, int] = {}
        self.position: Position | None = None
        self.visited, self.has_new_offsets = 0, False
        self.declared: dict[Array, Value] = {}
        self.scalars: dict[tuple[Array, Poly], Array] = {}

    @abstractmethod
    def loop(self, op: Operation, scope: Scope) -> None: ...

    def run(self, function: Operation) -> Nest:
        self.values.update((each, Argument(each, each.type)) for each in body(function).args)
        ops = walk(function)
        exits = (n for n, op in enumerate(ops) if op.name == "rt.assert" and prop(op, "message") == NO_ERROR)
        self.before_exits = {*ops[: max(exits, default=0)]}
        self.block(body(function), Scope())
        if self.has_new_offsets:
            raise Restart
        guarded = [x.access for x in self.nest.invariants if isinstance(x, Hoisted) and not x.access.is_certain]
        optional = [each for each in self.optional if each.source not in self.findings.pinned]
        changed = (x for x in guarded + optional if x.array in self.nest.written and not llvm_types.is_pointer(x.type))
        if unsafe := next(changed, None) or anchor_loads(self.nest, self.certain, self.readable):
            if unsafe.source in self.findings.pinned:
                raise Unsupported("{} is read only for some data", unsafe.position)
            self.findings.pinned.add(unsafe.source)
            raise Restart
        if values := values_to_materialize(self.nest.statements, self.origins):
            self.findings.materialized |= values
            raise Restart
        self.nest.statements = [*filter(None, map(algebra.without_copies, self.nest.statements))]
        return self.nest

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
        is_certain = not (scope.guards or self.nest.exits or (op in self.before_exits and _may_start_late(scope)))
        access = Access(array, Index(offset), type, scope, source=op, is_certain=is_certain)
        if access.is_certain:
            self.certain[access] = self.errors
        elif llvm_types.is_pointer(type):
            earlier = (each.scope.constraints for each in self.certain if each.cell == access.cell)
            access.is_certain = any({*each} <= {*scope.constraints} for each in earlier)
        return access

    def assume(self, condition: Expr, scope: Scope) -> None:
        """Notes that the model is right only if a condition holds throughout a scope."""
        if isinstance(condition, Constant) and condition.number:
            return
        found = None if scope.guards else self.indices.affine_condition(assumptions.plain(condition))
        before = len(self.nest.ranges)
        if found and _is_simple(found[0]):
            self.indices.require(found[1], scope)
            failing = replace(scope, constraints=(*scope.constraints, negation(found[0])))
            self.indices.require(((Poly.of(1), 0, 0),), failing)
        elif not scope.guards and (ranges := assumptions.as_ranges(self.indices, condition)):
            self.indices.require(ranges, scope)
        else:
            self.nest.exits.append(Statement(scope, (), (condition,), self.position))
        self.errors += tuple(self.nest.ranges[before:])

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
                    raise NotKnown
                return expr

            return self.place(op, scope, fixed)
        if op and op.name == "scf.if":
            test, number = self.ahead(operand(op, "condition"), scope), list[Value](op.results).index(value)
            inner = replace(scope, guards=(*scope.guards, test))
            yes, no = (self.ahead(terminator(each).operands[number], inner) for each in blocks(op))
            return algebra.apply("scf.if", (test, yes, no), value.type, {})
        if op is None or op.regions or effect(op) != Effect.NONE:
            raise NotKnown
        return self.pure(op, [self.ahead(each, scope) for each in op.operands])

    def outside(self, value: Value, scope: Scope) -> Expr | None:
        """Returns a value if it is known before a loop. Its loads count as uncertain, since the loop may not run."""
        try:
            return self.ahead(value, replace(scope, guards=(*scope.guards, self.indices.unknown(types.i1, scope))))
        except NotKnown:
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


def _may_start_late(scope: Scope) -> bool:
    """Returns whether a scope may be reached in some iteration of a loop, and yet not in the first."""
    own = {bound: {depth} for depth, loop in enumerate(scope.loops) for bound in loop.bounds}
    return any({*each.depths} - own.get(each, set()) for each in scope.constraints)


def _is_simple(condition: Expr) -> bool:
    """Returns whether a condition is cheap for isl.

    Any other is taken as a condition on data, which is always right.
    """
    names = [part.name for part in condition.parts if isinstance(part, Apply)]
    return "arith.divsi" not in names and names.count("arith.cmpi") <= MAX_COMPARISONS
