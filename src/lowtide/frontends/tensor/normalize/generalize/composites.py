"""Lowers the ops that take several generics or a loop over elements: softmax, scans and scatters."""

import math
from collections.abc import Callable, Sequence

from lowtide.codegen.attention.problem import working_type
from lowtide.dialects import types
from lowtide.dialects.core import Operation, Type, Value, body
from lowtide.dialects.spec import Index, operand_groups, prop
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.dynamic_tensors import (
    all_sizes,
    empty,
    expect_equal,
    extract,
    filled,
    generic,
    insert,
    tensor_type,
)
from lowtide.rewrite.loops import nest
from lowtide.rewrite.rules import Outcome, Rules
from lowtide.rewrite.static_tensors import Subscripts

rules = Rules[None]()


def _map(
    b: Builder,
    type: Type,
    sizes: Sequence[Index],
    inputs: Sequence[tuple[Value, Subscripts]],
    element: Callable[..., Value],
) -> Value:
    output = empty(b, type, sizes), range(len(sizes))
    return generic(b, len(sizes), inputs, output, lambda *xs: b.resize(element(*xs[:-1]), types.element(type)))


def powers_of(b: Builder, x: Value, axis: int, *, masked: bool = False) -> tuple[Value, Value, Value]:
    """Returns a softmax's numerators, their sum, and what was subtracted before `exp`.

    With `masked`, a row that is all minus infinity gives zeros over a sum of one.
    """
    sizes, wide = all_sizes(b, x), working_type(x.type)
    every, rest = range(len(sizes)), [each for each in range(len(sizes)) if each != axis]
    outer = [sizes[each] for each in rest]

    def reduce(source: Value, name: str, start: float, stand_in: float) -> Value:
        total = filled(b, b.constant(start, wide), outer), rest
        row = generic(b, len(sizes), [(source, every)], total, lambda x, y: b.apply(name, b.resize(x, wide), y))
        if not masked:
            return row
        inputs = [(row, range(len(rest)))]
        return _map(b, row.type, outer, inputs, lambda x: b.select(b.compare("oeq", x, start), stand_in, x))

    def exponential(x: Value, top: Value) -> Value:
        return b.apply("math.exp", b.sub(b.resize(x, wide), top))

    top = reduce(x, "arith.maxnumf", -math.inf, 0.0)  # A NaN reaches the whole row through the sum.
    powers = _map(b, tensor_type(sizes, wide), sizes, [(x, every), (top, rest)], exponential)
    return powers, reduce(powers, "arith.addf", 0.0, 1.0), top


def divided(b: Builder, x: Value, total: Value, axis: int, type: Type) -> Value:
    sizes = all_sizes(b, x)
    inputs = [(x, range(len(sizes))), (total, [each for each in range(len(sizes)) if each != axis])]
    return _map(b, type, sizes, inputs, lambda x, total: b.mul(x, b.div(1.0, total)))


def softmax_of(b: Builder, x: Value, axis: int, type: Type, *, masked: bool = False) -> Value:
    powers, total, _ = powers_of(b, x, axis, masked=masked)
    return divided(b, powers, total, axis, type)


@rules.on("linalg.softmax")
def softmax(b: Builder, op: Operation, _: None) -> Outcome:
    source, output = op.operands
    expect_equal(b, all_sizes(b, source), all_sizes(b, output), "linalg.softmax has an output of another shape")
    return softmax_of(b, source, prop(op, "dimension"), output.type)


@rules.on("tm_tensor.scan")
def scan(b: Builder, op: Operation, _: None) -> Outcome:
    (source, *outputs), axis, is_inclusive = op.operands, prop(op, "dimension"), prop(op, "inclusive")

    def step(at: list[Value], results: Value, totals: Value) -> list[Value]:
        row, before = [*at[:axis], *at[axis + 1 :]], [*at[:axis], b.sub(at[axis], 1), *at[axis + 1 :]]
        (total,) = b.branch(
            b.compare("eq", at[axis], 0),
            lambda: [extract(b, source, at) if is_inclusive else extract(b, totals, row)],
            lambda: b.inline(body(op), [extract(b, totals, row), extract(b, source, at if is_inclusive else before)]),
        )
        return [insert(b, total, results, at), insert(b, total, totals, row)]

    return nest(b, all_sizes(b, source), outputs, step)


@rules.on("tm_tensor.scatter")
def scatter(b: Builder, op: Operation, _: None) -> Outcome:
    (updates, indices), (original,) = operand_groups(op).values()

    def step(at: list[Value], result: Value) -> list[Value]:
        place = [*[b.index(0)] * (len(types.shape(original.type)) + 1 - len(at)), *at[1:]]
        for n, axis in enumerate(prop(op, "dimension_map")):
            place[axis] = b.add(place[axis], b.index(extract(b, indices, [at[0], n])))
        (combined,) = b.inline(body(op), [extract(b, updates, at), extract(b, result, place)])
        return [insert(b, combined, result, place)]

    return nest(b, all_sizes(b, updates), [original], step)
