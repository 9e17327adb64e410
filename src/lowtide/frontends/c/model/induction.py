"""Finds which values of an `scf.while` advance by fixed steps, and which iterations its test lets run."""

from collections.abc import Callable
from dataclasses import dataclass

from lowtide.dialects import llvm_types, types
from lowtide.dialects.arith import never_overflows
from lowtide.dialects.core import BlockArgument, Operation, OpResult, Value, body, producer, terminator
from lowtide.dialects.spec import prop
from lowtide.frontends.c.model.indices import Indices, IntegerForm
from lowtide.frontends.c.model.model import Apply, Constant, Expr, Index, Poly, Symbol, Unsupported
from lowtide.passes.pointer_folds import GEP

_OPPOSITE = {"slt": "sge", "sge": "slt", "sgt": "sle", "sle": "sgt", "eq": "ne", "ne": "eq"}


@dataclass(frozen=True)
class Carried:
    """One value that a loop carries, as its test, its body and the code after it see it."""

    initial: Value
    tested: Value
    following: Value
    inside: Value | None = None
    result: Value | None = None


def carried(loop: Operation) -> list[Carried]:
    passed_on = dict(zip(terminator(body(loop)).operands[1:], zip(body(loop, 1).args, loop.results)))
    triples = zip(loop.operands, body(loop).args, terminator(body(loop, 1)).operands)
    return [Carried(first, arg, last, *passed_on.get(arg, ())) for first, arg, last in triples]


class Steps:
    def __init__(self, indices: Indices, outside: Callable[[Value], Expr | None]) -> None:
        """`outside` gives a value that can be computed before the loop."""
        self._indices, self._outside = indices, outside

    def of(self, value: Carried) -> IntegerForm | None:
        """What each iteration adds; to a pointer, in bytes."""
        is_counter = types.is_integer(value.tested.type) and not types.is_bool(value.tested.type)
        if not is_counter and not llvm_types.is_pointer(value.tested.type):
            return None
        return self._added(value.following, value.inside)

    def _fixed(self, value: Value) -> IntegerForm | None:
        expr = self._outside(value)
        form = self._indices.signed(expr) if expr else None
        return form if form and form.poly.is_invariant else None

    def _added(self, value: Value, start: Value | None) -> IntegerForm | None:
        if value is start:
            return IntegerForm(Poly())
        op = producer(value, "arith.addi", "arith.subi", GEP, "scf.while")
        if op is None:
            return None
        if op.name == "scf.while":
            inner = next(each for each in carried(op) if each.result is value)
            before, step, count = self._added(inner.initial, start), self.of(inner), self._count(op)
            if not (before and step and count):
                return None
            bounds = before.bounds + step.bounds + count.bounds
            return IntegerForm(before.poly + step.poly * count.poly, before.is_exact and step.is_exact, bounds)
        scale = llvm_types.allocation_size(prop(op, "elem_type")) if op.name == GEP else 1 - 2 * ("sub" in op.name)
        for moving, other in [op.operands, *[op.operands[::-1]] * (op.name == "arith.addi")]:
            if (before := self._added(moving, start)) and (step := self._fixed(other)):
                is_exact = before.is_exact and op.name != GEP and never_overflows(op)
                return IntegerForm(before.poly + step.poly * scale, is_exact, before.bounds + step.bounds)
        return None

    def _count(self, loop: Operation) -> IntegerForm | None:
        """The iterations of `for (i = first; i < last; i++)`, provided that `first <= last`."""
        test = terminator(body(loop)).operands[0]
        if not isinstance(test, OpResult) or test.op.name != "arith.cmpi" or prop(test.op, "predicate")[1:] != "lt":
            return None
        index, limit = test.op.operands
        if not isinstance(index, BlockArgument) or index.block is not body(loop):
            return None
        counter = carried(loop)[index.index]
        step, first, last = self.of(counter), self._fixed(counter.initial), self._fixed(limit)
        if not (step and first and last and step.poly.number == 1):
            return None
        bounds = first.within(0, 1 << 62).bounds + last.bounds + step.bounds
        return IntegerForm(last.poly - first.poly, True, bounds).within(0, 1 << 62)


def margins(test: Expr, index: Symbol, holds: bool = True) -> tuple[list[Poly], list[Poly]]:
    """Polynomials that never grow with the index, and are not negative for just as long as the loop runs.

    Also those of them that come from a `!=`. That is a bound only if the index starts on its near side.
    """
    if isinstance(test, Apply) and test.name == "arith.xori":
        return margins(test.arguments[0], index, not holds)
    if isinstance(test, Apply) and test.name == ("arith.andi" if holds else "arith.ori"):
        x, y = (margins(each, index, holds) for each in test.arguments)
        return x[0] + y[0], x[1] + y[1]
    if isinstance(test, Constant) or not isinstance(test, Apply) or not isinstance(side := test.arguments[0], Index):
        raise Unsupported("the test of a loop is not a bound on a counter")
    predicate, difference = test.properties["predicate"], side.poly
    predicate, step = predicate if holds else _OPPOSITE[predicate], difference.step(index).number
    if step is not None and not any(int(index.name[1:]) in each.depths for each in side.operands):
        if predicate == "ne" and step and (unit := difference.divided(-step)):
            return [unit - 1], [unit - 1]
        sides = {"slt": difference * -1 - 1, "sle": difference * -1, "sgt": difference - 1, "sge": difference}
        if predicate in sides and (sides[predicate].step(index).number or 0) <= 0:
            return [sides[predicate]], []
    raise Unsupported("the test of a loop is not a bound on a counter")
