"""Reads machine integers as polynomials, and comparisons as affine conditions.

A polynomial equals its machine value modulo 2^bits. Where more than that matters, as when the value is widened or
compared, either C promises that it did not overflow, or a range is noted that will be tested before the nest runs.
"""

from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, replace

from lowtide.dialects import llvm_types, types
from lowtide.dialects.arith import signed
from lowtide.dialects.core import Operation, Type
from lowtide.frontends.c.model import sets
from lowtide.frontends.c.model.model import (
    ADDRESS,
    CALLS,
    RESULT,
    Access,
    Apply,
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
    Symbol,
    both,
    compare,
    either,
    negation,
    same,
)

CHOICES = ("arith.select", "scf.if")
OPPOSITE = {"slt": "sge", "sge": "slt", "sgt": "sle", "sle": "sgt", "eq": "ne", "ne": "eq"}
MAX_TABLE_BITS = 16
"""A subscript from data with at most this many bits is bounded by its type. A wider one needs a probe."""
_ARITHMETIC: dict[str, Callable[[Poly, Poly], Poly]] = {
    "arith.addi": Poly.__add__,
    "arith.subi": Poly.__sub__,
    "arith.muli": Poly.__mul__,
}
Bound = tuple[Poly, int, int]


@dataclass(frozen=True)
class IntegerForm:
    poly: Poly
    is_exact: bool = True
    """This says that the polynomial equals the machine value as a signed number, and not only modulo 2^bits."""
    bounds: tuple[Bound, ...] = ()
    """The form is right only if each of these polynomials stays between its two limits."""

    def within(self, low: int, high: int) -> "IntegerForm":
        return IntegerForm(self.poly, True, (*self.bounds, (self.poly, low, high)))


@dataclass(eq=False)
class Counter(Index):
    """A counter is the value of an induction variable."""

    is_exact: bool = True


class IndexAnalysis:
    def __init__(self, nest: Nest, pinned: Collection[Operation | None]) -> None:
        """The `pinned` loads cannot be done ahead of the nest."""
        self._nest, self._pinned = nest, pinned
        self._forms: dict[Expr, IntegerForm] = {}
        self._functions: dict[Hashable, Symbol] = {}
        self._from_data: set[Symbol] = set()
        """These symbols have only bounds for definitions, so they cannot decide a loop bound or an affine condition."""
        self._unbounded: dict[Symbol, Expr] = {}
        self._forks: dict[Symbol, tuple[Expr, Poly, Poly]] = {}

    def require(self, bounds: tuple[Bound, ...], scope: Scope) -> None:
        self._nest.ranges += [Range(*bound, scope) for bound in dict.fromkeys(bounds)]

    def is_known(self, poly: Poly) -> bool:
        """Returns whether the polynomial's value follows from the iterators and parameters alone."""
        return self._from_data.isdisjoint(poly.symbols)

    def unknown(self, type: Type, scope: Scope) -> Expr:
        """Returns an expression that stands for any value that differs from one iteration to the next."""
        return Access(Array("unknown", rank=len(scope.loops)), Index(Poly()), type, scope)

    # Integers

    def form(self, expr: Expr) -> IntegerForm:
        if expr not in self._forms:
            self._forms[expr] = self._polynomial(expr) or self._other(expr)
        return self._forms[expr]

    def signed(self, expr: Expr) -> IntegerForm:
        form, half = self.form(expr), 1 << types.bits(expr.type) - 1
        return form if form.is_exact else form.within(-half, half - 1)

    def unsigned(self, expr: Expr) -> IntegerForm:
        if (number := (form := self.form(expr)).poly.number) is not None:
            return IntegerForm(Poly.of(number % (1 << types.bits(expr.type))), True, form.bounds)
        return form.within(0, (1 << types.bits(expr.type)) - 1)

    def _polynomial(self, expr: Expr) -> IntegerForm | None:
        if isinstance(expr, Constant):
            return IntegerForm(Poly.of(signed(int(expr.number), expr.type)))
        if isinstance(expr, Index):
            return IntegerForm(expr.poly, not isinstance(expr, Counter) or expr.is_exact)
        if self._is_no_distance(expr):
            return IntegerForm(Poly())
        if not isinstance(expr, Apply) or not all(map(_is_number, expr.arguments)) or _is_distance(expr):
            return None
        if expr.name in ("arith.extsi", "arith.index_cast"):
            return (
                self.form(expr.arguments[0])
                if types.bits(expr.arguments[0].type) == 64
                else self.signed(expr.arguments[0])
            )
        if expr.name == "arith.extui" and (source := self.form(expr.arguments[0])).poly.symbols:
            is_plain = self.is_known(source.poly) and not (
                source.poly.is_invariant and types.bits(expr.arguments[0].type) < 32
            )
            return self.unsigned(expr.arguments[0]) if is_plain else None
        if expr.name == "arith.trunci":
            form = self.form(expr.arguments[0])
            return replace(form, is_exact=False) if self.is_known(form.poly) and types.bits(expr.type) >= 32 else None
        if expr.name not in (*_ARITHMETIC, "arith.shli"):
            return None
        x, y = map(self.form, expr.arguments)
        if expr.name == "arith.shli":
            if y.poly.number not in range(31):
                return None
            poly = x.poly * (1 << (y.poly.number or 0))
        else:
            poly = _ARITHMETIC[expr.name](x.poly, y.poly)
        never_wraps = "nsw" in expr.properties.get("overflowFlags", ())
        return IntegerForm(poly, x.is_exact and y.is_exact and never_wraps, x.bounds + y.bounds)

    def _other(self, expr: Expr) -> IntegerForm:
        if isinstance(expr, Apply) and expr.name == "arith.divsi" and types.is_index(expr.type):
            x, y = map(self.form, expr.arguments)  # Only the GEP folds divide an index, and exactly.
            if y.poly.number and (quotient := x.poly.divided(y.poly.number)):
                return replace(x, poly=quotient)
        if self.is_invariant(expr):
            return IntegerForm(Poly.of(self._parameter(self._hoist(expr))))
        return (isinstance(expr, Apply) and (self._choice(expr) or self._division(expr))) or self._data(expr)

    def _function(self, key: Hashable, value: Expr, definition: Expr, *operands: Poly) -> Symbol:
        if key not in self._functions:
            symbol = self._functions[key] = Symbol(f"e{len(self._functions)}", value, definition)
            if not all(map(self.is_known, operands)):
                self._from_data.add(symbol)
        return self._functions[key]

    def _choice(self, expr: Apply) -> IntegerForm | None:
        test: Expr
        if expr.name in ("arith.minsi", "arith.maxsi"):
            predicate = "slt" if expr.name == "arith.minsi" else "sgt"
            test = Apply("arith.cmpi", expr.arguments, types.i1, {"predicate": predicate})
        elif expr.name in CHOICES:
            test = expr.arguments[0]
        else:
            return None
        # Both arms are computed, which a load in one of them might not survive.
        if expr.name == "scf.if" and any(arm.reads for arm in expr.arguments[1:]):
            return None
        found, (x, y) = self.condition(test), map(self.signed, expr.arguments[-2:])
        if not x.poly.is_affine or not y.poly.is_affine:
            return None
        if found is None or not self._is_decided(found[0]):
            if self.is_known(x.poly) and self.is_known(y.poly):
                return self._fork(test, x, y)
            if found is None:
                return None
        condition, bounds = found
        tested = [part.poly for part in condition.parts if isinstance(part, Index)]
        definition = either(
            both(condition, compare("eq", RESULT, x.poly)), both(negation(condition), compare("eq", RESULT, y.poly))
        )
        value = Apply("arith.select", (condition, Index(x.poly), Index(y.poly)), types.index)
        shape = tuple((p.name, *p.properties.values()) for p in condition.parts if isinstance(p, Apply))
        symbol = self._function((shape, *tested, x.poly, y.poly), value, definition, x.poly, y.poly, *tested)
        if not self.is_known(Poly.of(symbol)) and sets.reach(symbol) >> MAX_TABLE_BITS:
            self._unbounded.setdefault(symbol, expr)
        return IntegerForm(Poly.of(symbol), True, bounds + x.bounds + y.bounds)

    def _fork(self, test: Expr, x: IntegerForm, y: IntegerForm) -> IntegerForm:
        """Models a choice by data between two known values, as in an upwind scheme's `flux > 0 ? i - 1 : i`."""
        value = Apply("arith.select", (test, Index(x.poly), Index(y.poly)), types.index)
        definition = either(compare("eq", RESULT, x.poly), compare("eq", RESULT, y.poly))
        self._from_data.add(symbol := self._function((test, x.poly, y.poly), value, definition))
        self._forks[symbol] = test, x.poly, y.poly
        return IntegerForm(Poly.of(symbol), True, x.bounds + y.bounds)

    def _division(self, expr: Apply) -> IntegerForm | None:
        """Models a division, remainder, shift or mask.

        The dividend must not be negative, so that all kinds round down.
        """
        kind = expr.name.removeprefix("arith.")[:3]
        if kind not in ("div", "rem", "shr", "and") or not _is_number(expr):
            return None
        x, y = (self.form(each).within(0, (1 << types.bits(expr.type) - 1) - 1) for each in expr.arguments)
        if not (y.poly.is_affine and self.is_known(x.poly) and y.poly.is_invariant):
            return None
        if not x.poly.is_affine:
            return self._whole_multiples(x, y, expr.type) if kind == "div" else None
        if (number := y.poly.number) is None:
            if kind not in ("div", "rem"):
                return None
            most = x.poly if kind == "div" else y.poly - 1
            between = both(compare("sge", RESULT, 0), compare("sle", RESULT, most))
            result = Apply(f"arith.{kind}si", (Index(x.poly), Index(y.poly)), types.index)
            self._from_data.add(symbol := self._function((kind, x.poly, y.poly), result, between))
            return IntegerForm(Poly.of(symbol), True, x.bounds + y.within(1, 1 << 31).bounds)
        divisor = {"shr": 1 << min(max(number, 0), 62), "and": number + 1}.get(kind, number)
        if divisor <= 0 or number < 0 or (kind == "and" and divisor & number):
            return None
        rest_of = x.poly - Poly.of(RESULT) * divisor
        definition = both(compare("sge", rest_of, 0), compare("slt", rest_of, divisor))
        value = Apply("arith.divsi", (Index(x.poly), Index(Poly.of(divisor))), types.index)
        quotient = Poly.of(self._function(("div", x.poly, divisor), value, definition))
        return IntegerForm(
            quotient if kind in ("div", "shr") else x.poly - quotient * divisor, True, x.bounds + y.bounds
        )

    def _whole_multiples(self, x: IntegerForm, y: IntegerForm, type: Type) -> IntegerForm | None:
        """Takes the multiples of a parameter out of a division by it: `(a + j * n) / n` is `a / n + j`."""
        if len(y.poly.symbols) != 1 or y.poly != Poly.of(divisor := y.poly.symbols[0]):
            return None
        rest = x.poly.substitute({divisor: Poly()})
        multiples = [(list(monomial), factor) for monomial, factor in (x.poly - rest).terms.items()]
        for monomial, _ in multiples:
            monomial.remove(divisor)
        whole = Poly((tuple(monomial), factor) for monomial, factor in multiples)
        bounds = (*x.bounds, *y.within(1, 1 << 31).bounds, (rest, 0, (1 << types.bits(type) - 1) - 1))
        if not multiples or (rest.terms and rest.is_invariant):
            return None
        if rest.terms:
            whole += self._data(Apply("arith.divsi", (Index(rest, type), Index(y.poly, type)), type)).poly
        return IntegerForm(whole, True, bounds)

    def _data(self, expr: Expr) -> IntegerForm:
        """Returns a new symbol for an integer that depends on data, bounded only by its type or a mask."""
        high = (1 << types.bits(expr.type) - 1) - 1
        low = -high - 1
        if isinstance(expr, Apply) and expr.name == "arith.extui":
            low, high = 0, (1 << types.bits(expr.arguments[0].type)) - 1
        elif isinstance(expr, Apply) and expr.name == "arith.andi":
            masks = [int(each.number) for each in expr.arguments if isinstance(each, Constant) and each.number >= 0]
            low, high = (0, masks[0]) if masks else (low, high)
        value = expr if types.is_index(expr.type) else Apply("arith.index_cast", (expr,), types.index)
        symbol = self._function(expr, value, both(compare("sge", RESULT, low), compare("sle", RESULT, high)))
        self._from_data.add(symbol)
        if (high - low) >> MAX_TABLE_BITS:
            self._unbounded[symbol] = expr
        return IntegerForm(Poly.of(symbol))

    # What the nest does not change

    def _parameter(self, expr: Expr) -> Symbol:
        parameters = [each for each in self._nest.invariants if isinstance(each, Symbol)]
        found = next((each for each in parameters if each.value and same(each.value, expr)), None)
        if found is None:
            self._nest.invariants.append(found := Symbol(f"p{len(parameters)}", expr, is_parameter=True))
        return found

    def _hoisted(self, access: Access) -> Hoisted | None:
        loads = (each for each in self._nest.invariants if isinstance(each, Hoisted))
        return next((each for each in loads if each.access.cell == access.cell), None)

    def is_invariant(self, expr: Expr) -> bool:
        """Returns whether a value can be computed before the nest."""
        if expr.depths or any(isinstance(x, Local) or (isinstance(x, Apply) and x.name in CALLS) for x in expr.parts):
            return False
        return all(
            each.array.pointer and (each.source not in self._pinned or self._hoisted(each)) for each in expr.reads
        )

    def _hoist(self, expr: Expr) -> Expr:
        if isinstance(expr, Apply) and expr.reads:
            return Apply(expr.name, tuple(map(self._hoist, expr.arguments)), expr.type, expr.properties)
        if not isinstance(expr, Access):
            return expr
        if (found := self._hoisted(expr)) is None:
            self._nest.invariants.append(found := Hoisted(expr, expr.type))
        elif not set(found.access.scope.constraints) <= set(expr.scope.constraints):
            found.others.append(expr.scope)
        return found

    def with_fixed_pointers(self, expr: Expr) -> Expr:
        """Returns a value with the pointers in it loaded ahead of the nest, where they can be."""
        if not llvm_types.is_pointer(expr.type):
            return expr
        if isinstance(expr, Apply):
            return replace(expr, arguments=tuple(map(self.with_fixed_pointers, expr.arguments)))
        return self._hoist(expr) if self.is_invariant(expr) else expr

    def _is_no_distance(self, expr: Expr) -> bool:
        """Returns whether a value is the distance, in any unit, between two loads of one pointer."""
        if isinstance(expr, Apply) and expr.name in ("arith.divsi", "arith.remsi"):
            return self._is_no_distance(expr.arguments[0])
        pointers = [each.operands[0] for each in expr.operands] if _is_distance(expr) else []
        return bool(pointers) and all(map(self.is_invariant, pointers)) and same(*map(self._hoist, pointers))

    # Conditions

    def condition(self, expr: Expr) -> tuple[Expr, tuple[Bound, ...]] | None:
        """Returns a condition as signed comparisons of affine polynomials, with the bounds that this needs, or None."""
        if isinstance(expr, Constant):
            return expr, ()
        if not isinstance(expr, Apply):
            return None
        if expr.name == "arith.cmpi":
            return self._comparison(expr.properties["predicate"], *expr.arguments)
        if expr.name not in ("arith.andi", "arith.ori", "arith.xori", *CHOICES):
            return None
        found = [each for each in map(self.condition, expr.arguments) if each]
        if len(found) < len(expr.arguments):
            return None
        (x, y, *others), bounds = (each for each, _ in found), tuple(bound for _, each in found for bound in each)
        if expr.name == "arith.xori":
            return (negation(x), bounds) if isinstance(y, Constant) and y.number else None
        if not others:
            return Apply(expr.name, (x, y), types.i1), bounds
        if isinstance(others[0], Constant) and not others[0].number:
            return both(x, y), bounds
        return either(both(x, y), both(negation(x), others[0])), bounds

    def _comparison(self, predicate: str, left: Expr, right: Expr) -> tuple[Expr, tuple[Bound, ...]] | None:
        if not _is_number(left):
            return None
        x, y = map(self.unsigned if predicate[0] == "u" else self.signed, (left, right))
        if not (x.poly - y.poly).is_affine:
            if not (x.poly.is_affine or x.poly.is_invariant) or not (y.poly.is_affine or y.poly.is_invariant):
                return None
            x, y = (each if each.poly.is_affine else self._as_parameter(each) for each in (x, y))
        if any(abs(factor) >> (32 if monomial else 62) for monomial, factor in (x.poly - y.poly).terms.items()):
            return None  # It might not fit in an index.
        relation = "s" + predicate[1:] if predicate[0] == "u" else predicate
        return compare(relation, x.poly - y.poly, 0), x.bounds + y.bounds

    def _as_parameter(self, product: IntegerForm) -> IntegerForm:
        """Returns a product of parameters, such as the bound `width * height`, as a parameter of its own."""
        return replace(product.within(-(1 << 62), 1 << 62), poly=Poly.of(self._parameter(Index(product.poly))))

    def affine_condition(self, expr: Expr) -> tuple[Expr, tuple[Bound, ...]] | None:
        """Returns what `condition` does, or None if the condition depends on data."""
        found = self.condition(expr)
        if found is None and self.is_invariant(expr):
            return compare("ne", self.form(Apply("arith.extui", (expr,), types.i32)).poly, 0), ()
        return found if found and self._is_decided(found[0]) else None

    def _is_decided(self, condition: Expr) -> bool:
        return all(self.is_known(part.poly) for part in condition.parts if isinstance(part, Index))

    def counted_test(self, test: Expr, index: Symbol) -> tuple[Expr, tuple[Bound, ...]] | None:
        """Returns a loop's test as a bound on its iterations, if its step is a parameter; otherwise None."""
        holds = not (isinstance(test, Apply) and test.name == "arith.xori")
        test = test if holds else test.operands[0]
        if not isinstance(test, Apply) or test.name != "arith.cmpi" or not _is_number(test.arguments[0]):
            return None
        predicate = test.properties["predicate"]
        x, y = map(self.unsigned if predicate[0] == "u" else self.signed, test.arguments)
        relation = predicate[-2:] if holds else OPPOSITE[predicate.replace("u", "s")][-2:]
        excess = y.poly - x.poly if relation[0] == "g" else x.poly - y.poly
        step, room = excess.step(index), excess.substitute({index: Poly()}) * -1 + int(relation in ("le", "ge"))
        if relation == "eq" or not (step.is_invariant and step.symbols and room.is_invariant):
            return None
        divisor = Apply("arith.maxsi", (Index(step), Index(Poly.of(1))), types.index)
        count, extra = (Apply(f"arith.{x}si", (Index(room + step - 1), divisor), types.index) for x in ("div", "rem"))
        bounds = (*x.bounds, *y.bounds, (step, 1, 1 << 61), (room, 0 if relation == "ne" else -(1 << 61), 1 << 61))
        if relation == "ne":
            bounds += ((step - 1 - self._parameter(extra), 0, 0),)
        return compare("slt", Poly.of(index) - self._parameter(count), 0), bounds


def _is_distance(expr: Expr) -> bool:
    is_difference = isinstance(expr, Apply) and expr.name == "arith.subi"
    return is_difference and all(isinstance(each, Apply) and each.name == ADDRESS for each in expr.operands)


def _is_number(expr: Expr) -> bool:
    return types.is_integer(expr.type) and not types.is_bool(expr.type)
