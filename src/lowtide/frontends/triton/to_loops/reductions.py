"""Builds the loops for reductions, scans and histograms.

Along the axis of the vectors they become `simd.reduce` and `simd.scan`. Across it, each row is combined
into the result an element at a time, so that memory is still read in order.
"""

import functools
from collections.abc import Sequence
from math import gcd

from lowtide.dialects import types
from lowtide.dialects.core import Block, Operation, Type, Value, body
from lowtide.dialects.spec import prop
from lowtide.frontends.triton.to_loops.buffers import Buffers, allocate
from lowtide.frontends.triton.to_loops.layouts import default_axis
from lowtide.frontends.triton.to_loops.nests import BlockNest, Indices
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.loops import each_lane

ROWS_AT_ONCE, SHORT_ROWS_AT_ONCE, SHORT_ROW = 4, 8, 32
"""This many rows are combined in registers, to save loading and storing the result for each.

A short row is so few vectors that the next would wait for the store.
"""


def reduce(b: Builder, buffers: Buffers, op: Operation) -> Sequence[Value]:
    """Builds the loops of a reduction, and returns a buffer for each result, or the results if they are scalars."""
    shape, axis, lanes, nest = (
        types.shape(op.operands[0].type),
        prop(op, "axis"),
        _lanes(buffers, op),
        BlockNest(b, buffers),
    )
    layout = None if lanes == axis else lanes - (lanes > axis)
    outputs = [allocate(b, type, layout) for type in op.result_types if types.is_tensor(type)]
    kept_sizes = buffers.demand.sizes(b, op.results[0], layout) if len(outputs) == 1 else None
    sizes = shape if kept_sizes is None else [*kept_sizes[:axis], shape[axis], *kept_sizes[axis:]]
    if lanes != axis:
        together = gcd(shape[axis], SHORT_ROWS_AT_ONCE if shape[lanes] <= SHORT_ROW else ROWS_AT_ONCE)
        together = together if buffers.plan.is_cheap(op.operands) else 1
        with nest.each([*sizes[:axis], shape[axis] // together, *sizes[axis + 1 :]], lanes, shape) as at:
            kept, first = [*at[:axis], *at[axis + 1 :]], nest.b.mul(at[axis], together)
            rows = [_inputs(nest, op, [*at[:axis], nest.b.add(first, n), *at[axis + 1 :]]) for n in range(together)]
            combined = functools.reduce(lambda x, y: nest.b.inline(body(op), [*x, *y]), rows)
            _accumulate(nest, op, combined, nest.b.compare("eq", at[axis], 0), outputs, kept, kept)
        return outputs
    with nest.rows(sizes, axis, shape) as complete:
        elements = nest.b.region([types.index], "simd.yield", lambda lane: _inputs(nest, op, complete(lane)))
        count = nest.b.index(shape[axis])
        totals = nest.b.op("simd.reduce", [count], _scalar_types(op), elements, _combiner(nest.b, op)).results
        for total, output in zip(totals, outputs):
            nest.b.store(total, output, [index for index in complete(count) if index is not count])
    return outputs or totals


def scan(b: Builder, buffers: Buffers, op: Operation) -> Sequence[Value]:
    shape, axis, lanes, nest = (
        types.shape(op.operands[0].type),
        prop(op, "axis"),
        _lanes(buffers, op),
        BlockNest(b, buffers),
    )
    outputs = [allocate(b, type, lanes) for type in op.result_types]
    inner = nest.b

    def position(step: Value) -> Value:
        return inner.sub(shape[axis] - 1, step) if prop(op, "reverse") else step

    if lanes != axis:
        with nest.each(shape, lanes, shape) as at:
            step = at[axis]
            now, before = ([*at[:axis], position(n), *at[axis + 1 :]] for n in (step, inner.max(inner.sub(step, 1), 0)))
            _accumulate(nest, op, _inputs(nest, op, now), inner.compare("eq", step, 0), outputs, before, now)
        return outputs

    def record(step: Value, *totals: Value) -> list[Value]:
        for total, output in zip(totals, outputs):
            inner.store(total, output, complete(position(step)))
        return []

    with nest.rows(shape, axis, shape) as complete:
        elements = inner.region([types.index], "simd.yield", lambda step: _inputs(nest, op, complete(position(step))))
        recorder = inner.region([types.index, *_scalar_types(op)], "simd.yield", record)
        inner.op("simd.scan", [inner.index(shape[axis])], [], elements, _combiner(inner, op), recorder)
    return outputs


def histogram(b: Builder, values: Value, type: Type) -> Value:
    counts, bins = allocate(b, type), types.count(type)
    with each_lane(b, bins) as index:
        b.store(b.zero(types.element(type)), counts, [index])
    with b.loops(types.shape(values.type)) as at:
        index = b.cast(b.load(values, at), types.index)
        with b.when(b.compare("ult", index, bins)):
            b.store(b.add(b.load(counts, [index]), 1), counts, [index])
    return counts


def _lanes(buffers: Buffers, op: Operation) -> int:
    return default_axis(types.shape(op.operands[0].type), buffers.layouts.common_axis(op.operands))


def _scalar_types(op: Operation) -> list[Type]:
    return [types.element(type) for type in op.result_types]


def _inputs(nest: BlockNest, op: Operation, at: Indices) -> list[Value]:
    return [nest.element(operand, at) for operand in op.operands]


def _combiner(b: Builder, op: Operation) -> Block:
    return b.region(body(op).arg_types, "simd.yield", lambda *pair: b.inline(body(op), pair))


def _accumulate(
    nest: BlockNest,
    op: Operation,
    elements: list[Value],
    is_first: Value,
    outputs: Sequence[Value],
    old: Indices,
    new: Indices,
) -> None:
    b = nest.b
    totals = b.branch(
        b.negate(is_first),
        lambda: b.inline(body(op), [*(b.load(output, old) for output in outputs), *elements]),
        lambda: elements,
    )
    for total, output in zip(totals, outputs):
        b.store(total, output, new)
