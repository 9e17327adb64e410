"""Python operators over a builder, for lowerings that are mostly formulas."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from lowtide.dialects import types
from lowtide.dialects.arith import Number
from lowtide.dialects.core import Type, Value
from lowtide.rewrite.builder import Builder, Operand

Operator = Callable[["Term", "Term | Number"], "Term"]


def _plain(term: "Term | Number") -> Operand:
    return term.value if isinstance(term, Term) else term


def _arithmetic(build: Callable[[Builder, Operand, Operand], Value]) -> tuple[Operator, Operator]:
    return (
        lambda x, y: Term(x.b, build(x.b, x.value, _plain(y))),
        lambda x, y: Term(x.b, build(x.b, _plain(y), x.value)),
    )


def _bitwise(name: str) -> Operator:
    return lambda x, y: x.apply(name, y)


def _comparison(relation: str) -> Operator:
    return lambda x, y: x.compare(("o" if types.is_float(x.type) else "s") + relation, y)


@dataclass(frozen=True, eq=False)
class Term:
    """Wraps a value with operators.

    Integers compare as signed and shift right as unsigned, and NaN fails any comparison.
    """

    b: Builder
    value: Value

    __add__, __radd__ = _arithmetic(Builder.add)
    __sub__, __rsub__ = _arithmetic(Builder.sub)
    __mul__, __rmul__ = _arithmetic(Builder.mul)
    __truediv__, __rtruediv__ = _arithmetic(Builder.div)
    __and__, __or__, __xor__ = _bitwise("arith.andi"), _bitwise("arith.ori"), _bitwise("arith.xori")
    __lshift__, __rshift__ = _bitwise("arith.shli"), _bitwise("arith.shrui")
    __lt__, __le__, __gt__, __ge__ = _comparison("lt"), _comparison("le"), _comparison("gt"), _comparison("ge")

    @property
    def type(self) -> Type:
        return self.value.type

    def __neg__(self) -> "Term":
        return self.apply("arith.negf") if types.is_float(self.type) else 0 - self

    def __abs__(self) -> "Term":
        return self.apply("math.absf" if types.is_float(self.type) else "math.absi")

    def apply(self, name: str, *others: "Term | Number") -> "Term":
        return Term(self.b, self.b.apply(name, self.value, *map(_plain, others)))

    def compare(self, predicate: str, other: "Term | Number") -> "Term":
        return Term(self.b, self.b.compare(predicate, self.value, _plain(other)))

    def equals(self, other: "Term | Number") -> "Term":
        return self.compare("oeq" if types.is_float(self.type) else "eq", other)

    def is_nan(self) -> "Term":
        return self.compare("uno", self)

    def choose(self, yes: "Term | Number", no: "Term | Number") -> "Term":
        return Term(self.b, self.b.select(self.value, _plain(yes), _plain(no)))

    def constant(self, number: Number) -> "Term":
        return Term(self.b, self.b.constant(number, self.type))

    def convert(self, name: str, element: Type, **properties: Any) -> "Term":
        return Term(self.b, self.b.convert(name, self.value, element, **properties))

    def cast(self, element: Type, *, signed: bool = True) -> "Term":
        return Term(self.b, self.b.cast(self.value, element, signed=signed))

    def bitcast(self, element: Type) -> "Term":
        return self.convert("arith.bitcast", element)

    def bits(self) -> "Term":
        return self.bitcast(types.integer(types.bits(self.type)))

    def mul_add(self, factor: "Term | Number", addend: "Term | Number") -> "Term":
        """Returns `self * factor + addend`, fused where the CPU can fuse it."""
        return self.apply("llvm.intr.fmuladd", factor, addend)

    def polynomial(self, coefficients: Sequence[float]) -> "Term":
        """Evaluates a polynomial by Horner's rule. The constant term comes first."""
        result = self.constant(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            result = result.mul_add(self, coefficient)
        return result

    def at_least(self, low: "Term | Number") -> "Term":
        """Returns the maximum of this and `low`, keeping a NaN. This form of select is one instruction on x86."""
        return (self < low).choose(low, self)

    def at_most(self, high: "Term | Number") -> "Term":
        return (self > high).choose(high, self)


def in_f64(formula: Callable[..., Term]) -> Callable[..., Term]:
    """Returns the same formula, with its floats widened first and its result rounded to the type of the first."""

    def compute(x: Term, *rest: Any) -> Term:
        def wide(each: Any) -> Any:
            is_float = isinstance(each, Term) and types.is_float(each.type)
            return Term(x.b, x.b.resize(each.value, types.f64)) if is_float else each

        return Term(x.b, x.b.resize(formula(*map(wide, (x, *rest))).value, types.element(x.type)))

    return compute
