"""Loops beyond the builder's own: over the lanes of a vector, and nests that carry values."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from lowtide.dialects import types
from lowtide.dialects.core import Block, Value, terminator
from lowtide.dialects.spec import Index
from lowtide.rewrite.builder import Builder

Range = Index | tuple[Index, Index, Index]
"""A length, or a start, stop and step."""


def ceiling(b: Builder, x: Index, y: Index) -> Value:
    """Computes the quotient of two positive numbers, rounded up."""
    return b.div(b.sub(b.add(x, y), 1), y)


@contextmanager
def each_lane(b: Builder, count: Index, at_most: int | None = None, *, masked: bool = False) -> Iterator[Value]:
    block, bound = Block(arg_types=[types.index]), None if isinstance(count, int) else at_most
    b.op("simd.map", [b.index(count)], [], block, at_most=bound, masked=masked or None)
    with b.inside(block) as (lane,):
        yield lane
        b.op("simd.yield")


def reduce_lanes(b: Builder, count: Index, name: str, elements: Callable[[Value], Sequence[Value]]) -> Sequence[Value]:
    """Combines the elements of at least one lane with the op of that name, and returns a total for each sequence."""
    first = b.region([types.index], "simd.yield", elements)
    kinds = list(terminator(first).operand_types)
    combiner = b.region(kinds * 2, "simd.yield", lambda *xs: [b.apply(name, *x) for x in zip(xs, xs[len(kinds) :])])
    return b.op("simd.reduce", [b.index(count)], kinds, first, combiner).results


def nest(
    b: Builder, ranges: Sequence[Range], start: Sequence[Value], step: Callable[..., Sequence[Value]]
) -> Sequence[Value]:
    """Builds a loop nest that carries values.

    `step` gets the list of indices and those values, and returns the next.
    """
    if not ranges:
        return step([], *start)
    first, stop, stride = ranges[0] if isinstance(ranges[0], tuple) else (0, ranges[0], 1)
    with b.loop(first, stop, stride, start) as loop:
        loop.next = nest(b, ranges[1:], loop.carried, lambda at, *values: step([loop.index, *at], *values))
    return loop.results
