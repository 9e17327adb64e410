"""Builds the ops for isl's formulas: whether a condition holds, and the bounds of a loop."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import islpy as isl

from lowtide.dialects import types
from lowtide.dialects.core import Type, Value
from lowtide.frontends.c.model.model import (
    Array,
    Poly,
    Unsupported,
    iterator,
)
from lowtide.frontends.c.schedule.plan import variable
from lowtide.rewrite.builder import Builder

Cell = tuple[Array, Poly, Type]
_OP: Any = isl.ast_expr_op_type
_PREDICATES = {_OP.eq: "eq", _OP.le: "sle", _OP.lt: "slt", _OP.ge: "sge", _OP.gt: "sgt"}
_ARITHMETIC = {
    **{_OP.add: "addi", _OP.sub: "subi", _OP.mul: "muli", _OP.min: "minsi", _OP.max: "maxsi"},
    **{_OP.and_: "andi", _OP.and_then: "andi", _OP.or_: "ori", _OP.or_else: "ori"},
    **{_OP.div: "divsi", _OP.pdiv_q: "divsi", _OP.pdiv_r: "remsi", _OP.zdiv_r: "remsi"},
}


@dataclass
class Iteration:
    """This is the state of one iteration. Where several are jammed together, each has its own."""

    symbols: dict[str, Value] = field(default_factory=dict)
    registers: dict[Cell, Value] = field(default_factory=dict)

    def bind(self, axis: int, value: Value) -> None:
        self.symbols[iterator(axis).name] = self.symbols[variable(axis).name] = value

    def copy(self) -> "Iteration":
        return Iteration(dict(self.symbols), dict(self.registers))


class IslEvaluator:
    def __init__(self, b: Builder) -> None:
        self.b, self.frame = b, Iteration()
        self.known = isl.Set("{ : }")
        """These constraints hold of the parameters and the loops around the insertion point."""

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
        """Computes the least and greatest member of a one-dimensional set. They mean nothing if it is empty."""
        line = line.intersect_params(self.known)
        if line.is_empty():
            return self.b.index(0), self.b.index(-1)
        build = isl.AstBuild.from_context(line.params().coalesce())
        low, high = (
            self._formula(build.expr_from_pw_aff(each.coalesce())) for each in (line.dim_min(0), line.dim_max(0))
        )
        return low, high

    def span(self, line: isl.Set) -> tuple[Value, Value]:
        """Computes the least member of a one-dimensional set, and the count of numbers from it to the greatest."""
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
            test, yes, no = operands
            return b.select(self._truth(test), yes, no)
        if kind == _OP.minus:
            return b.sub(0, operands[0])
        if kind == _OP.fdiv_q:
            x, y = operands
            return b.div(b.select(b.compare("slt", x, 0), b.add(b.sub(x, y), 1), x), y)
        if _ARITHMETIC[kind] in ("andi", "ori"):
            operands = [*map(self._truth, operands)]
        return reduce(lambda x, y: b.apply(f"arith.{_ARITHMETIC[kind]}", x, y), operands)
