"""Asks for the right side's next slab while the micro-kernel works on this one, a few bytes at each step.

A product that streams its panels asks for all of each, a fixed distance ahead.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from lowtide.codegen.matmul.blocking import Blocking
from lowtide.codegen.matmul.product import Computed, Panels, Piece, Place, Product
from lowtide.dialects import types
from lowtide.dialects.core import Value
from lowtide.rewrite.builder import Builder
from lowtide.target import CACHE_LINE

Ahead = Callable[[Value], Value]
"""Gives the address of a byte of the next slab, from its number."""
STREAMING_DISTANCE = 2048


def prefetcher(
    b: Builder, p: Product, blocking: Blocking, at: Place, block: Piece, panel: Callable[[], Value]
) -> Callable[[Value, int], object] | None:
    """Returns what asks for memory during some steps, or None if nothing is fetched.

    It takes the number of steps that the slab's strips have taken, and how many they are about to take.
    `block` is the columns of the current block, and `panel` gives the address of the current slab of packed panels.
    """
    line = p.packed_line

    def stream(done: Value, count: int) -> None:
        here = b.advance(panel(), b.mul(done, line))
        for offset in range(0, count * line, CACHE_LINE):
            b.op("rt.prefetch", [b.advance(here, STREAMING_DISTANCE + offset)], write=False, level=1)

    if p.is_streamed:
        return stream
    pace = -(-line // -(-blocking.rows.most // p.tile.rows))
    if isinstance(p.right, Panels):
        following = b.advance(panel(), blocking.runs.most * blocking.steps.most * line)
        ahead: Ahead = lambda byte: b.advance(following, byte)  # noqa: E731
    elif isinstance(p.right, Sequence) and p.right[0].is_large and p.runs == 1 and pace <= CACHE_LINE:
        ahead = _in_source(b, p, p.right[0], _next_place(b, blocking, at, block))
    else:
        return None

    def next_slab(done: Value, count: int) -> None:
        for offset in range(0, count * pace, CACHE_LINE):
            b.op("rt.prefetch", [ahead(b.add(b.mul(done, pace), offset))], write=False, level=2)

    return next_slab


def _next_place(b: Builder, blocking: Blocking, at: Place, block: Piece) -> Place:
    """Returns what is packed next: the block's next panel, or else its next slab, or else the next block."""
    step, column = b.add(at.steps.start, at.steps.length), b.add(at.columns.start, at.columns.most)
    ends_slab = b.compare("uge", column, b.add(block.start, block.length))
    has_slab = b.all(ends_slab, b.compare("ult", step, blocking.steps.length))
    step = b.select(ends_slab, b.select(has_slab, step, 0), at.steps.start)
    column = b.select(has_slab, block.start, column)
    number = b.apply("arith.divui", column, at.columns.most)
    return Place(at.batch, replace(at.columns, number=number, start=column), replace(at.steps, start=step))


def _in_source(b: Builder, p: Product, operand: Computed, at: Place) -> Ahead:
    assert operand.address is not None
    zero, one = b.index(0), b.index(1)
    first = operand.address(at, zero, at.steps.start, zero)
    step, column = (at.steps.start, one) if operand.is_along_depth else (b.add(at.steps.start, 1), zero)
    second = operand.address(at, zero, step, column)
    apart = b.index(b.sub(*(b.convert("rt.to_address", each, types.i64) for each in (second, first))))
    length = (at.steps.most if operand.is_along_depth else p.tile.width) * types.size(operand.word)

    def ahead(byte: Value) -> Value:
        row, rest = (b.apply(name, byte, length) for name in ("arith.divui", "arith.remui"))
        return b.advance(first, b.add(b.mul(row, apart), rest))

    return ahead
