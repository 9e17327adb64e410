"""Builds the ops for the model's expressions, polynomials and accesses."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

from lowtide.dialects import llvm_types, ptr, types
from lowtide.dialects.core import Type, Value
from lowtide.dialects.spec import Index as Size
from lowtide.frontends.c.emit.formulas import Cell, IslEvaluator
from lowtide.frontends.c.model.indices import CHOICES
from lowtide.frontends.c.model.model import (
    ADDRESS,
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
    RowTable,
    Symbol,
    iterator,
)
from lowtide.passes.pointer_folds import GEP
from lowtide.rewrite.builder import Builder


def machine_type(type: Type) -> Type:
    return ptr.POINTER if llvm_types.is_pointer(type) else type


@dataclass(frozen=True)
class ScratchArray:
    """This is the flat memref of a temporary, with the first value and the stride of each axis."""

    memory: Value
    axes: Sequence[tuple[int, Value, Size]]
    stride: Size
    """This stride is between a local array's elements.

    It is the longest, so vectors across iterations are contiguous.
    """


class Evaluator(IslEvaluator):
    def __init__(self, b: Builder, arguments: dict[Value, Value]) -> None:
        super().__init__(b)
        self.arguments = arguments
        self.outcomes: Mapping[Expr, bool] = {}
        """These are the outcomes of the tests that are decided at the insertion point."""
        self.parameters: list[str] = []
        self.hoisted: dict[Hoisted, Value] = {}
        self.buffers: dict[Array, ScratchArray] = {}
        self.copies: dict[Cell, ScratchArray] = {}
        """These reads have been transposed into scratch memory."""
        self.partials: dict[Cell, Value] = {}
        """These cells are at other addresses for now, where one thread keeps its part of a sum."""
        self.loaded: dict[tuple[Array, Value, Type], Value] = {}
        """These values have been loaded or stored since the last branch or loop, and need no new load."""
        self.domain_error: Value = b.constant(0, types.i1)
        """This says whether a square root of a negative number has been taken since it was last reset."""
        self._memo: dict[Expr, Value] = {}

    # Polynomials and addresses

    def _symbol(self, symbol: Symbol) -> Value:
        return (
            self._value(symbol.value) if symbol.value and not symbol.is_parameter else self.frame.symbols[symbol.name]
        )

    def poly(self, poly: Poly, type: Type = types.index) -> Value:
        """Computes a polynomial. The terms that change least come first, so that neighbouring addresses share them."""
        b, total = self.b, self.b.constant(0, type)
        for monomial, factor in sorted(poly.terms.items(), key=_rate_of_change):
            symbols = (b.cast(self._symbol(each), type) for each in sorted(monomial, key=lambda s: not s.is_parameter))
            total = b.add(total, reduce(b.mul, symbols, b.constant(factor, type)))
        return total

    def _index(self, buffer: ScratchArray, element: Poly) -> Value:
        b = self.b
        steps = (b.mul(b.sub(self._symbol(iterator(n)), first), stride) for n, first, stride in buffer.axes)
        return reduce(b.add, steps, b.mul(self.poly(element), buffer.stride))

    def address(self, access: Access) -> Value:
        """Computes an access's pointer, or for a temporary the index into its buffer."""
        b, offset = self.b, access.offset.poly
        if access.array.pointer is None:
            return self._index(self.buffers[access.array], offset.divided(types.size(access.type)) or Poly())
        base = self._value(access.array.pointer)
        if rows := access.array.rows:
            row, offset = RowTable.split(offset)
            base = b.convert("rt.from_address", self.load(rows.entry(row, access.scope)), ptr.POINTER)
        constant = offset.terms.get((), 0)
        return b.advance(b.advance(base, self.poly(offset - constant)), constant)

    def load(self, access: Access) -> Value:
        if access.cell in self.frame.registers:
            return self.frame.registers[access.cell]
        if access.cell in self.partials:
            return self.b.value("ptr.load", [self.partials[access.cell]], access.type)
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
            if access.cell in self.partials:
                self.b.op("ptr.store", [value, self.partials[access.cell]])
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
        """Computes the expressions. `given` may supply the value of any of their parts, which may be a vector."""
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
            test, yes, no = expr.arguments
            return self._value(yes if self.outcomes[test] else no)
        return self._choose(*expr.arguments) if expr.name == "scf.if" else self._apply(expr)

    def _choose(self, test: Expr, yes: Expr, no: Expr) -> Value:
        condition = self._value(test)

        def arm(expr: Expr) -> list[Value]:
            saved = dict(self._memo), dict(self.loaded), self.domain_error
            found = [self._value(expr)]
            if has_checked_root(yes.parts + no.parts):
                found.append(self.domain_error)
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
        if expr.name == ADDRESS:
            return b.cast(b.convert("rt.to_address", operands[0], types.i64), type)
        if expr.name == "llvm.icmp":
            return b.compare(
                expr.properties["predicate"], *(b.convert("rt.to_address", x, types.i64) for x in operands)
            )
        if vector := next((each.type for each in operands if types.is_vector(each.type)), None):
            operands, type = [b.spread(each, vector) for each in operands], types.like(vector, type)
        return b.value(expr.name, operands, type, **expr.properties)


def has_checked_root(parts: Sequence[Expr]) -> bool:
    return any(isinstance(each, Apply) and each.properties.get("callee") == CHECKED_ROOT for each in parts)


def _rate_of_change(term: tuple[Monomial, int]) -> tuple[bool, int]:
    return not term[0], max(Index(Poly([term])).depths, default=-1)
