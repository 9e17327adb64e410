"""Finds which values of an `scf.while` advance by fixed steps, and which iterations its test lets run."""

from collections.abc import Callable

from lowtide.dialects import types
from lowtide.dialects.arith import never_overflows
from lowtide.dialects.core import Operation, Value, body, producer, terminator
from lowtide.dialects.spec import operand, prop
from lowtide.frontends.c.model.carried import Carried, carried, outcome_of_test
from lowtide.frontends.c.model.indices import OPPOSITE, IndexAnalysis, IntegerForm
from lowtide.frontends.c.model.model import Apply, Constant, Expr, Index, Poly, Symbol, Unsupported

_APPROACHES = ((1, "lt"), (1, "le"), (1, "ne"), (-1, "gt"), (-1, "ge"), (-1, "ne"))
NOT_A_BOUND = "{} is not a bound on a counter that moves towards it"


class Steps:
    def __init__(self, indices: IndexAnalysis, outside: Callable[[Value], Expr | None]) -> None:
        """`outside` returns the expression for a value if it can be computed before the loop, and otherwise None."""
        self._indices, self._outside = indices, outside

    def of(self, value: Carried) -> IntegerForm | None:
        """Returns what each iteration adds to an integer, or None if that is not the same in every iteration."""
        is_counter = types.is_integer(value.tested.type) and not types.is_bool(value.tested.type)
        return self._added(value.following, value.inside) if is_counter else None

    def _fixed(self, value: Value) -> IntegerForm | None:
        """Returns the value as a polynomial in the nest's parameters, or None if it depends on more than those."""
        if expr := self._outside(value):
            form = self._indices.signed(expr)
            return form if form.poly.is_invariant else None
        if loop := producer(value, "scf.while"):
            inner = next((each for each in carried(loop) if each.result is value), None)
            last = self._after(loop, inner, self._fixed(inner.initial)) if inner else None
            return last if last and last.is_exact else None
        if (op := producer(value, "arith.muli")) and never_overflows(op):
            x, y = map(self._fixed, op.operands)
            return IntegerForm(x.poly * y.poly, True, x.bounds + y.bounds) if x and y else None
        return None

    def _added(self, value: Value, start: Value | None) -> IntegerForm | None:
        """Returns `value - start`, if that is the same in every iteration."""
        if value is start:
            return IntegerForm(Poly())
        op = producer(value, "arith.addi", "arith.subi", "scf.while")
        if op is None:
            return None
        if op.name == "scf.while":
            inner = next(each for each in carried(op) if each.result is value)
            return self._after(op, inner, self._added(inner.initial, start))
        lhs, rhs = operand(op, "lhs"), operand(op, "rhs")
        readings = [(lhs, rhs, 1), (rhs, lhs, 1)] if op.name == "arith.addi" else [(lhs, rhs, -1)]
        for moving, other, sign in readings:
            if (before := self._added(moving, start)) and (step := self._fixed(other)):
                is_exact = before.is_exact and never_overflows(op)
                return IntegerForm(before.poly + step.poly * sign, is_exact, before.bounds + step.bounds)
        return None

    def _after(self, loop: Operation, value: Carried, before: IntegerForm | None) -> IntegerForm | None:
        """Returns `before` plus all that an inner loop adds to one of its values."""
        step, count = self.of(value), self._count(loop)
        if not (before and step and count):
            return None
        bounds = before.bounds + step.bounds + count.bounds
        return IntegerForm(before.poly + step.poly * count.poly, before.is_exact and step.is_exact, bounds)

    def _count(self, loop: Operation) -> IntegerForm | None:
        """Returns the trip count of a loop whose counter moves by one towards a fixed limit; otherwise None."""
        flag = outcome_of_test(loop)
        test = producer(flag.following if flag else operand(terminator(body(loop)), "condition"), "arith.cmpi")
        if test is None:
            return None
        (index, limit), predicate = test.operands, prop(test, "predicate")
        for counter in carried(loop):
            if (ahead := self._added(index, counter.inside if flag else counter.tested)) is None:
                continue
            step, first, last = self.of(counter), self._fixed(counter.initial), self._fixed(limit)
            if not (step and first and last) or (step.poly.number, predicate[-2:]) not in _APPROACHES:
                return None
            start, is_up = first.poly + ahead.poly, step.poly.number == 1
            count = (last.poly - start) * step.poly + int(predicate[-2:] in ("le", "ge")) + int(bool(flag))
            bounds = first.bounds + last.bounds + step.bounds + ahead.bounds
            if predicate[0] == "u":
                bounds += ((start if is_up else last.poly, 0, 1 << 62),)
            return IntegerForm(count, True, bounds).within(0, 1 << 62)
        return None


def loop_bounds(test: Expr, index: Symbol, holds: bool = True) -> tuple[list[Poly], list[Poly]]:
    """Returns a loop's test as polynomials that never grow with the index, and are not negative while the loop runs.

    The second list has those of them that come from a `!=`, which is a bound only if the index starts on its near side.
    """
    if isinstance(test, Apply) and test.name == "arith.xori":
        return loop_bounds(test.arguments[0], index, not holds)
    if isinstance(test, Apply) and test.name == ("arith.andi" if holds else "arith.ori"):
        x, y = (loop_bounds(each, index, holds) for each in test.arguments)
        return x[0] + y[0], x[1] + y[1]
    if isinstance(test, Constant) or not isinstance(test, Apply) or not isinstance(side := test.arguments[0], Index):
        raise Unsupported(NOT_A_BOUND)
    predicate, difference = test.properties["predicate"], side.poly
    predicate, step = predicate if holds else OPPOSITE[predicate], difference.step(index).number
    if step is not None and not any(int(index.name[1:]) in each.depths for each in side.operands):
        if predicate == "ne" and step and (unit := difference.divided(-step)):
            return [unit - 1], [unit - 1]
        sides = {"slt": difference * -1 - 1, "sle": difference * -1, "sgt": difference - 1, "sge": difference}
        if predicate in sides and (sides[predicate].step(index).number or 0) <= 0:
            return [sides[predicate]], []
    raise Unsupported(NOT_A_BOUND)
