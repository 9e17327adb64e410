"""Writes formulas as scalar ops."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce

from lowtide.dialects import control
from lowtide.dialects.core import Block, Region, Value
from lowtide.frontends.tensor.formulas.indices import is_nonnegative
from lowtide.frontends.tensor.formulas.nodes import FlatBuffer, Formula, in_order, number_of
from lowtide.rewrite.builder import Builder


class Writer:
    def __init__(self, b: Builder, load: Callable[[FlatBuffer, Value], Value]) -> None:
        self.b, self._load = b, load
        self._values: dict[Formula, Value] = {}
        self._results: dict[Formula, Sequence[Value]] = {}

    @contextmanager
    def given(self, values: Mapping[Formula, Value]) -> Iterator[None]:
        """Binds some loops, variables or inputs to values for the length of a `with` block."""
        saved = self._values, self._results
        self._values, self._results = {**self._values, **values}, dict(self._results)
        yield
        self._values, self._results = saved

    def __call__(self, formula: Formula) -> Value:
        return self.all([formula])[0]

    def all(self, formulas: Sequence[Formula]) -> list[Value]:
        """Writes several formulas, computing their common subexpressions once."""
        with self.given({}):
            self._do(formulas)
            return [self._values[formula] for formula in formulas]

    def _do(self, formulas: Sequence[Formula]) -> None:
        for x in in_order(formulas, lambda x: x not in self._values and x not in self._results and x.kind != "region"):
            if x.kind == "assert":
                with self.b.placed(x.data[1]):
                    self._results[x] = self.b.op("rt.assert", [self._values[x.operands[0]]], message=x.data[0]).results
            elif x.kind in control.STRUCTURED:
                self._results[x] = self._structured(x)
            else:
                self._values[x] = self._value(x)

    def _value(self, x: Formula) -> Value:
        b, values = self.b, self._values
        if (number := number_of(x)) is not None:
            return b.constant(number, x.type)
        if x.kind in ("input", "size"):
            assert isinstance(x.data, Value)
            return x.data
        if x.kind == "sum":
            return reduce(b.add, (reduce(b.mul, (values[each] for each in fs), b.index(n)) for fs, n in x.terms))
        if x.kind in ("below", "after"):
            return values[x.operands[0 if x.kind == "below" else -1]]
        if x.kind == "result":
            return self._results[x.operands[0]][int(x.data)]
        operands = [values[operand] for operand in x.operands]
        if x.kind == "load":
            return self._load(x.data, *operands)
        if x.kind not in ("div", "mod"):
            return b.encoded(x.kind, operands, dict(x.data), x.type)
        if is_nonnegative(x.operands[0]):
            return b.apply("arith.divui" if x.kind == "div" else "arith.remui", *operands)
        quotient = b.apply("arith.floordivsi", *operands)
        return quotient if x.kind == "div" else b.sub(operands[0], b.mul(quotient, operands[1]))

    def _structured(self, x: Formula) -> Sequence[Value]:
        def block(region: Formula) -> Block:
            arguments, end, count = region.data

            def fill(*values: Value) -> list[Value]:
                with self.given(dict(zip(arguments, values))):
                    self._do(region.operands)
                    return self.all(region.operands[len(region.operands) - count :])

            return self.b.region([each.type for each in arguments], end, fill)

        count, results = x.data
        blocks = [block(each) for each in x.operands if each.kind == "region"]
        op = self.b.op(x.kind, [self.all(x.operands[:count])], results, *blocks)
        if x.kind == "scf.if" and len(blocks) == 1:
            op.add_region(Region())
        return op.results
