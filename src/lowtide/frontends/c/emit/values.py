"""Builds the ops for expressions, polynomials and isl's formulas."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import islpy as isl

from lowtide.dialects import llvm_types, ptr, types
from lowtide.dialects.core import Type, Value
from lowtide.dialects.spec import Index as Size
from lowtide.frontends.c.model.indices import CHOICES
from lowtide.frontends.c.model.model import (
    CALLS,
    CHECKED_ROOT,
    Access,
    Apply,
    Argument,
    Array,
    Constant,
    Expr,
    Hoisted,
    Index,
    Monomial,
    Poly,
    Symbol,
    Unsupported,
    iterator,
)
from lowtide.frontends.c.schedule.plan import variable
from lowtide.passes.pointer_folds import GEP
from lowtide.rewrite.builder import Builder

Cell = tuple[Array, Poly, Type]
_OP: Any = isl.ast_expr_op_type
_PREDICATES = {_OP.eq: "eq", _OP.le: "sle", _OP.lt: "slt", _OP.ge: "sge", _OP.gt: "sgt"}
_ARITHMETIC = {
    **{_OP.add: "addi", _OP.sub: "subi", _OP.mul: "muli", _OP.min: "minsi", _OP.max: "maxsi"},
    **{_OP.and_: "andi", _OP.and_then: "andi", _OP.or_: "ori", _OP.or_else: "ori"},
    **{_OP.div: "divsi", _OP.pdiv_q: "divsi", _OP.pdiv_r: "remsi", _OP.zdiv_r: "remsi"},
}


def machine_type(type: Type) -> Type:
    return ptr.POINTER if llvm_types.is_pointer(type) else type


@dataclass
class Iteration:
    """One iteration. Where several are jammed together, each has its own."""

    symbols: dict[str, Value] = field(default_factory=dict)
    registers: dict[Cell, Value] = field(default_factory=dict)

    def bind(self, axis: int, value: Value) -> None:
        self.symbols[iterator(axis).name] = self.symbols[variable(axis).name] = value

    def copy(self) -> "Iteration":
        return Iteration(dict(self.symbols), dict(self.registers))


@dataclass(frozen=True)
class ScratchArray:
    """The flat memref of a temporary. Each axis has its first value and its stride."""

    memory: Value
    axes: Sequence[tuple[int, Value, Size]]
    stride: Size
    """Between the elements of a declared array. It is the longest, so that vectors across iterations are contiguous."""


class Evaluator:
    def __init__(self, b: Builder, arguments: dict[Value, Value]) -> None:
        self.b, self.arguments, self.frame = b, arguments, Iteration()
        self.known = isl.Set("{ : }")
        """What holds of the parameters and the loops around the insertion point."""
        self.outcomes: Mapping[Expr, bool] = {}
        """Of the tests that are decided at the insertion point."""
        self.hoisted: dict[Hoisted, Value] = {}
        self.buffers: dict[Array, ScratchArray] = {}
        self.copies: dict[Cell, ScratchArray] = {}
        """Where some reads of memory have been copied to."""
        self.loaded: dict[tuple[Array, Value, Type], Value] = {}
        """What is at some addresses, since the last branch or loop."""
        self.domain_error: Value = b.constant(0, types.i1)
        """Whether a root of a negative number has been taken since this was last reset."""
        self._memo: dict[Expr, Value] = {}

    # isl

    @contextmanager
    def assuming(self, condition: isl.Set) -> Iterator[None]:
        saved, self.known = self.known, self.known.intersect(condition).coalesce()
        yield
        self.known = saved

    def holds(self, condition: isl.Set) -> Value:
        if self.known.is_subset(condition):
            return self.b.constant(1, types.i1)
        if self.known.is_disjoint(condition):
            return self.b.constant(0, types.i1)
        condition = condition.gist(self.known).coalesce().compute_divs()
        value = self._formula(
            isl.AstBuild.from_context(isl.Set.universe(condition.get_space())).expr_from_set(condition)
        )
        return self._truth(value)

    def ends(self, line: isl.Set) -> tuple[Value, Value]:
        """The least and greatest member of a one-dimensional set. They mean nothing if it is empty."""
        line = line.intersect_params(self.known)
        if line.is_empty():
            return self.b.index(0), self.b.index(-1)
        build = isl.AstBuild.from_context(line.params().coalesce())
        low, high = (
            self._formula(build.expr_from_pw_aff(each.coalesce())) for each in (line.dim_min(0), line.dim_max(0))
        )
        return low, high

    def span(self, line: isl.Set) -> tuple[Value, Value]:
        """The least member, and how many numbers there are from it to the greatest."""
        low, high = self.ends(line)
        return low, self.b.add(self.b.sub(high, low), 1)

    def length(self, line: isl.Set) -> Value:
        return self.b.max(self.span(line)[1], 0)

    def _truth(self, value: Value) -> Value:
        return value if types.is_bool(value.type) else self.b.compare("ne", value, 0)

    def _formula(self, node: Any) -> Value:
        b = self.b
        if node.get_type() == isl.ast_expr_type.int:
            if abs(number := node.get_val().to_python()) >> 62:
                raise Unsupported("a bound or a subscript could be too large")
            return b.index(number)
        if node.get_type() == isl.ast_expr_type.id:
            return self.frame.symbols[node.get_id().get_name()]
        kind, operands = node.get_op_type(), [self._formula(node.get_op_arg(n)) for n in range(node.get_op_n_arg())]
        if kind in _PREDICATES:
            return b.compare(_PREDICATES[kind], *operands)
        if kind in (_OP.select, _OP.cond):
            return b.select(self._truth(operands[0]), *operands[1:])
        if kind == _OP.minus:
            return b.sub(0, operands[0])
        if kind == _OP.fdiv_q:
            x, y = operands
            return b.div(b.select(b.compare("slt", x, 0), b.add(b.sub(x, y), 1), x), y)
        if _ARITHMETIC[kind] in ("andi", "ori"):
            operands = [*map(self._truth, operands)]
        return reduce(lambda x, y: b.apply(f"arith.{_ARITHMETIC[kind]}", x, y), operands)

    # Polynomials and addresses

    def _symbol(self, symbol: Symbol) -> Value:
        return (
            self._value(symbol.value) if symbol.value and not symbol.is_parameter else self.frame.symbols[symbol.name]
        )

    def poly(self, poly: Poly, type: Type = types.index) -> Value:
        """The terms that change least come first, so that neighbouring addresses share them."""
        b, total = self.b, self.b.constant(0, type)
        for monomial, factor in sorted(poly.terms.items(), key=_pace):
            symbols = (b.cast(self._symbol(each), type) for each in sorted(monomial, key=lambda s: not s.is_parameter))
            total = b.add(total, reduce(b.mul, symbols, b.constant(factor, type)))
        return total

    def _index(self, buffer: ScratchArray, element: Poly) -> Value:
        b = self.b
        steps = (b.mul(b.sub(self._symbol(iterator(n)), first), stride) for n, first, stride in buffer.axes)
        return reduce(b.add, steps, b.mul(self.poly(element), buffer.stride))

    def address(self, access: Access) -> Value:
        """A pointer; for a temporary, an index into its buffer."""
        b, offset = self.b, access.offset.poly
        if access.array.pointer is None:
            return self._index(self.buffers[access.array], offset.divided(types.size(access.type)) or Poly())
        constant = offset.terms.get((), 0)
        return b.advance(b.advance(self._value(access.array.pointer), self.poly(offset - constant)), constant)

    def load(self, access: Access) -> Value:
        if access.cell in self.frame.registers:
            return self.frame.registers[access.cell]
        if copy := self.copies.get(access.cell):
            return self.b.load(copy.memory, [self._index(copy, Poly())])
        if (key := (access.array, address := self.address(access), access.type)) not in self.loaded:
            if access.array.pointer:
                self.loaded[key] = self.b.value("ptr.load", [address], machine_type(access.type))
            else:
                self.loaded[key] = self.b.load(self.buffers[access.array].memory, [address])
        return self.loaded[key]

    def load_if(self, condition: Value, access: Access) -> Value:
        (value,) = self.b.branch(
            condition, lambda: [self.value(access)], lambda: [self.b.zero(machine_type(access.type))]
        )
        self.loaded = {}
        return value

    def store(self, accesses: Sequence[Access], values: Sequence[Value]) -> None:
        for access, value in zip(accesses, values):
            if access.cell in self.frame.registers:
                self.frame.registers[access.cell] = value
                continue
            address = self.address(access)
            if access.array.pointer:
                self.b.op("ptr.store", [value, address])
            else:
                self.b.store(value, self.buffers[access.array].memory, [address])
            self.loaded = {key: each for key, each in self.loaded.items() if key[0] is not access.array}
            self.loaded[access.array, address, access.type] = value
        self._memo = {}

    # Expressions

    def values(self, exprs: Sequence[Expr], given: Callable[[Expr], Value | None] = lambda expr: None) -> list[Value]:
        """`given` may stand in for some of their parts, also with vectors."""
        self._memo = {part: value for each in exprs for part in each.parts if (value := given(part))}
        found, self._memo = [self._value(each) for each in exprs], {}
        return found

    def value(self, expr: Expr) -> Value:
        return self.values([expr])[0]

    def _value(self, expr: Expr) -> Value:
        if expr not in self._memo:
            self._memo[expr] = self._compute(expr)
        return self._memo[expr]

    def _compute(self, expr: Expr) -> Value:
        match expr:
            case Constant():
                return self.b.constant(expr.number, expr.type)
            case Argument():
                return self.arguments[expr.value]
            case Hoisted():
                return self.hoisted[expr]
            case Index():
                return self.b.cast(self.poly(expr.poly), expr.type)
            case Access():
                return self.load(expr)
        assert isinstance(expr, Apply)
        if expr.name in CHOICES and expr.arguments[0] in self.outcomes:
            return self._value(expr.arguments[2 - self.outcomes[expr.arguments[0]]])
        return self._choose(*expr.arguments) if expr.name == "scf.if" else self._apply(expr)

    def _choose(self, test: Expr, yes: Expr, no: Expr) -> Value:
        condition = self._value(test)

        def arm(expr: Expr) -> list[Value]:
            saved = dict(self._memo), dict(self.loaded), self.domain_error
            found = [self._value(expr), self.domain_error][: 1 + has_checked_root(yes.parts + no.parts)]
            self._memo, self.loaded, self.domain_error = saved
            return found

        value, *error = self.b.branch(condition, lambda: arm(yes), lambda: arm(no))
        self.domain_error = next(iter(error), self.domain_error)
        return value

    def _apply(self, expr: Apply) -> Value:
        b, operands, type = self.b, [self._value(each) for each in expr.arguments], machine_type(expr.type)
        if has_checked_root([expr]):
            self.domain_error = b.apply("arith.ori", self.domain_error, b.compare("olt", operands[0], 0))
            return b.apply("math.sqrt", *operands)
        if expr.name in CALLS:
            return b.value(expr.name, [operands], type, **expr.properties)
        if expr.name == GEP:  # The folds leave those whose result is no access's address, such as a choice's arm.
            base, index = operands
            return b.advance(base, b.mul(b.index(index), llvm_types.allocation_size(expr.properties["elem_type"])))
        if expr.name == "llvm.icmp":
            return b.compare(
                expr.properties["predicate"], *(b.convert("rt.to_address", x, types.i64) for x in operands)
            )
        if vector := next((each.type for each in operands if types.is_vector(each.type)), None):
            operands, type = [b.spread(each, vector) for each in operands], types.like(vector, type)
        return b.value(expr.name, operands, type, **expr.properties)


def has_checked_root(parts: Sequence[Expr]) -> bool:
    return any(isinstance(each, Apply) and each.properties.get("callee") == CHECKED_ROOT for each in parts)


def _pace(term: tuple[Monomial, int]) -> tuple[bool, int]:
    return not term[0], max(Index(Poly([term])).depths, default=-1)


def ceiling(b: Builder, x: Size, y: Size) -> Value:
    """The quotient of two positive numbers, rounded up."""
    return b.div(b.sub(b.add(x, y), 1), y)
