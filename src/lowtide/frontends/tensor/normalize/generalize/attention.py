"""Lowers attention and its gradients to products and a softmax. This is the general path, which stores every score."""

import math
from collections.abc import Callable

from lowtide.codegen.attention.problem import working_type
from lowtide.dialects import attention, types
from lowtide.dialects.core import Operation, Type, Value
from lowtide.dialects.spec import prop
from lowtide.frontends.tensor.normalize.attention import ATTENTIONS
from lowtide.frontends.tensor.normalize.generalize.composites import divided, powers_of
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.dynamic_tensors import all_sizes, empty, filled, generic, tensor_type
from lowtide.rewrite.rules import Outcome, Rules
from lowtide.rewrite.static_tensors import Subscripts, loop_index
from lowtide.rewrite.terms import Term

rules = Rules[None]()
Operand = tuple[Value, str]
"""An operand is a tensor with the letters of its axes, as in `attention.AXES`."""


@rules.on(*ATTENTIONS)
def expand(b: Builder, op: Operation, _: None) -> Outcome:
    expansion = _Expansion(b, op)
    return expansion.backward() if attention.is_backward(op) else expansion.forward()


class _Expansion:
    def __init__(self, b: Builder, op: Operation) -> None:
        self.b, self.op = b, op
        self.inputs = {name: (value, attention.AXES[name]) for name, value in attention.inputs(op).items()}
        (*self.batch, m, d), (*self.shared, n, _), (*_, e) = (all_sizes(b, x) for x in op.operands[:3])
        self.lengths, self.type = {"m": m, "n": n, "d": d, "e": e}, working_type(op.operands[0].type)
        if stated := prop(op, "scale"):
            self.scale = Term(b, b.constant(stated.value.data, self.type))
        else:
            self.scale = 1.0 / Term(b, b.index(d)).cast(types.i64).convert("arith.sitofp", self.type).apply("math.sqrt")

    def _subscripts(self, operand: Operand, loops: str) -> tuple[Value, Subscripts]:
        (value, letters), rank = operand, len(self.batch)
        axes = [*range(rank), *(rank + loops.index(letter) for letter in letters)]
        is_mask = operand is self.inputs.get("mask")
        broadcast = range(len(axes) if is_mask else rank if letters[0] == "n" and "m" in loops else 0)
        sizes = types.shape(value.type)
        return value, [None if n in broadcast and sizes[n] == 1 else axis for n, axis in enumerate(axes)]

    def _generic(self, output: Operand, loops: str, inputs: list[Operand], element: Callable[..., Term]) -> Operand:
        b = self.b

        def fill(*xs: Value) -> Value:
            terms = (Term(b, x if types.is_bool(x.type) else b.resize(x, self.type)) for x in xs)
            return b.resize(element(*terms).value, xs[-1].type)

        operands = [self._subscripts(each, loops) for each in (*inputs, output)]
        return generic(b, len(self.batch) + len(loops), operands[:-1], operands[-1], fill), output[1]

    def map(self, inputs: list[Operand], element: Callable[..., Term], type: Type | None = None) -> Operand:
        """Computes a tensor that has the shape of the first input."""
        sizes, letters = all_sizes(self.b, inputs[0][0]), inputs[0][1]
        output = empty(self.b, type or tensor_type(sizes, self.type), sizes), letters
        return self._generic(output, letters, inputs, lambda *xs: element(*xs[:-1]))

    def product(self, x: Operand, y: Operand, letters: str) -> Operand:
        """Sums over the axes that the result lacks."""
        sizes = [*(self.shared if letters[0] == "n" else self.batch), *map(self.lengths.__getitem__, letters)]
        zeros, loops = filled(self.b, self.b.zero(self.type), sizes), "".join(dict.fromkeys(letters + x[1] + y[1]))
        return self._generic((zeros, letters), loops, [x, y], lambda x, y, total: total + x * y)

    def scores(self) -> Operand:
        b, rank = self.b, len(self.batch)

        def logit(score: Term, *masks: Term) -> Term:
            score *= self.scale
            for each in masks:
                score = each.choose(score, -math.inf) if types.is_bool(each.type) else score + each
            if "causal" in self.op.properties:
                score = (Term(b, loop_index(b, rank + 1)) <= Term(b, loop_index(b, rank))).choose(score, -math.inf)
            return score

        products = self.product(self.inputs["query"], self.inputs["key"], "mn")
        return self.map([products, *filter(None, [self.inputs.get("mask")])], logit)

    def forward(self) -> list[Value]:
        b, value, last = self.b, self.inputs["value"], len(self.batch) + 1
        powers, total, top = powers_of(b, self.scores()[0], last, masked=True)
        weights = powers, "mn"
        if types.is_narrow_float(value[0].type):
            weights = self.map([weights], lambda x: x, types.like(powers.type, types.element(value[0].type)))
        results = [divided(b, self.product(weights, value, "me")[0], total, last, self.op.result_types[0])]
        for type in self.op.result_types[1:]:
            results.append(self.map([(top, "m"), (total, "m")], lambda top, x: top + x.apply("math.log"), type)[0])
        return results

    def backward(self) -> list[Value]:
        inputs, gradient = self.inputs, self.inputs["result_gradient"]
        weights = self.map([self.scores(), inputs["logarithm"]], lambda x, y: (x - y).apply("math.exp"))
        terms = [weights, self.product(gradient, inputs["value"], "mn"), self.product(gradient, inputs["result"], "m")]
        slopes = self.map(terms, lambda weight, x, mean: weight * (x - mean) * self.scale)
        sums = (slopes, inputs["key"], "md"), (slopes, inputs["query"], "nd"), (weights, gradient, "ne")
        return [self.map([self.product(*x)], lambda y: y, type)[0] for x, type in zip(sums, self.op.result_types)]
