"""The ops that take several generics, or a loop over elements: softmax, attention, scans and scatters."""

import math
from collections.abc import Callable, Sequence

from lowtide.dialects import types
from lowtide.dialects.core import Operation, Type, Value, body
from lowtide.dialects.spec import Index, operand_groups, prop
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.loops import nest
from lowtide.rewrite.rules import Outcome, Rules
from lowtide.rewrite.tensors import Subscripts
from lowtide.transforms.sizes import all_sizes, empty, expect_equal, extract, filled, generic, insert, tensor_type

rules = Rules[None]()


def _working_type(tensor: Value) -> Type:
    return types.f32 if types.is_narrow_float(tensor.type) else types.element(tensor.type)


def _map(
    b: Builder,
    type: Type,
    sizes: Sequence[Index],
    inputs: Sequence[tuple[Value, Subscripts]],
    element: Callable[..., Value],
) -> Value:
    output = empty(b, type, sizes), range(len(sizes))
    return generic(b, len(sizes), inputs, output, lambda *xs: b.resize(element(*xs[:-1]), types.element(type)))


def _softmax(b: Builder, x: Value, axis: int, type: Type, *, masked: bool = False) -> Value:
    """With `masked`, a row that is all minus infinity gives zeros."""
    sizes, wide = all_sizes(b, x), _working_type(x)
    every, rest = range(len(sizes)), [each for each in range(len(sizes)) if each != axis]

    def reduce(source: Value, name: str, start: float) -> Value:
        total = filled(b, b.constant(start, wide), [sizes[each] for each in rest]), rest
        return generic(b, len(sizes), [(source, every)], total, lambda x, y: b.apply(name, b.resize(x, wide), y))

    def exponential(x: Value, top: Value) -> Value:
        top = b.select(b.compare("oeq", top, -math.inf), 0.0, top) if masked else top
        return b.apply("math.exp", b.sub(b.resize(x, wide), top))

    top = reduce(x, "arith.maxnumf", -math.inf)  # A NaN reaches the whole row through the sum.
    powers = _map(b, tensor_type(sizes, wide), sizes, [(x, every), (top, rest)], exponential)
    inputs = [(powers, every), (reduce(powers, "arith.addf", 0.0), rest)]
    return _map(
        b,
        type,
        sizes,
        inputs,
        lambda x, total: b.div(x, b.select(b.compare("oeq", total, 0.0), 1.0, total) if masked else total),
    )


@rules.on("linalg.softmax")
def softmax(b: Builder, op: Operation, _: None) -> Outcome:
    source, output = op.operands
    expect_equal(b, all_sizes(b, source), all_sizes(b, output), "linalg.softmax has an output of another shape")
    return _softmax(b, source, prop(op, "dimension"), output.type)


@rules.on("tm_tensor.attention")
def attention(b: Builder, op: Operation, _: None) -> Outcome:
    query, key, value, *mask, output = op.operands
    wide, rank = _working_type(query), len(types.shape(query.type))
    *batch, rows, depth = all_sizes(b, query)
    outer, (m, n, k), every = range(rank - 2), range(rank - 2, rank + 1), range(rank)

    def product(x: Value, y: Value, subscripts: Subscripts, columns: Index) -> Value:
        inputs, zeros = (
            [(x, [*outer, m, k]), (y, [*outer, *subscripts])],
            filled(b, b.constant(0, wide), [*batch, rows, columns]),
        )
        return generic(
            b,
            rank + 1,
            inputs,
            (zeros, every),
            lambda x, y, z: b.add(z, b.mul(b.resize(x, wide), b.resize(y, wide))),
        )

    def logit(score: Value, *masks: Value) -> Value:
        if stated := prop(op, "scale"):
            score = b.mul(score, stated.value.data)
        else:
            root = b.apply("math.sqrt", b.convert("arith.sitofp", b.cast(b.index(depth), types.i64), wide))
            score = b.mul(score, b.div(1.0, root))
        for each in masks:
            score = b.select(each, score, -math.inf) if types.is_bool(each.type) else b.add(score, b.resize(each, wide))
        return score

    scores = product(query, key, [n, k], all_sizes(b, key)[-2])
    sizes = all_sizes(b, scores)
    masks = [(each, [None if size == 1 else axis for axis, size in enumerate(types.shape(each.type))]) for each in mask]
    logits = _map(b, scores.type, sizes, [(scores, every), *masks], logit)
    weights = _softmax(b, logits, rank - 1, types.like(scores.type, types.element(value.type)), masked=bool(mask))
    result = product(weights, value, [k, n], all_sizes(b, value)[-1])
    return _map(b, output.type, all_sizes(b, output), [(result, every)], lambda x: x)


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
