"""Cuts a block that is no single strided view into pieces that are, for `structured_to_memref`.

    side by side            stacked              indexed
    +-----+--+-------+      +--+-------+--+      +--+-------+--+
    |  2  |  |   1   |      |  |   2   |  |      |  | row 1 |  |
    +-----+--+-------+      |  +-------+  |      |  +-------+  |
                            |  |   1   |  |      |  | row 0 |  |

A block that wraps around is two views if a test at run time shows that it wraps at most once. An indexed
block is a loop with one view for each live row.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

from lowtide.dialects import tt, types
from lowtide.dialects.core import Operation, Value
from lowtide.dialects.spec import Index, mixed, operand, optional, prop
from lowtide.frontends.triton.addresses.structured_to_ptr import wrapped_axes
from lowtide.rewrite.builder import Builder, simplest
from lowtide.rewrite.dynamic_tensors import extract
from lowtide.rewrite.terms import Term

MAX_STRIDE = 1 << 38
"""This is further than any storage reaches, yet small enough that a block's span in bytes cannot overflow."""


@dataclass(frozen=True)
class BlockPart:
    """A view of memory holds one part of a block, at these offsets and with these sizes."""

    view: Value
    offsets: Sequence[Index]
    sizes: Sequence[Index]


Carried = Sequence[Value]
Visit = Callable[[BlockPart, Carried], Carried]
"""Builds the access to one piece. It takes the values that are carried from piece to piece, and returns the next."""


def base_memref(b: Builder, maker: Operation) -> Value:
    base = operand(maker, "base")
    return b.unrealized_cast(base, types.unranked_memref(tt.pointee(base.type)))


def can_cut(maker: Operation) -> bool:
    """Returns whether a block has one irregular axis, and is more than single elements if that axis is indexed."""
    if maker.name == "tts.make_tptr":
        return len(wrapped_axes(maker)) == 1
    return len(prop(maker, "sizes")) > 1


def each_piece(
    b: Builder,
    maker: Operation,
    extents: Sequence[Index],
    start: Callable[[], Carried],
    visit: Visit,
    otherwise: Callable[[], Carried],
) -> Carried:
    """Visits the pieces that cover the live part of a block, or builds `otherwise` for where there are none."""
    if maker.name == "tts.make_gather_scatter_tptr":
        return _each_row(b, maker, extents, start(), visit)
    ((axis, shape),) = wrapped_axes(maker).items()
    offset, stride, modulus, count = (
        Term(b, b.index(each))
        for each in (mixed(maker, "offsets")[axis], mixed(maker, "strides")[axis], shape, extents[axis])
    )
    first = offset.apply("arith.remui", modulus.apply("arith.maxsi", 1))
    ascends = (offset >= 0) & (stride > 0) & (stride < MAX_STRIDE) & (modulus > 0)
    wraps_at_most_once = ascends & (first + (count - 1) * stride - modulus < modulus)

    def pair() -> Carried:
        before = ((modulus - first - 1).apply("arith.divui", stride) + 1).apply("arith.minsi", count)
        second = first + before * stride - modulus
        carried = visit(_piece(b, maker, extents, axis, first.value, 0, before.value), start())
        return visit(_piece(b, maker, extents, axis, second.value, before.value, (count - before).value), carried)

    return b.branch(wraps_at_most_once.value, pair, otherwise)


def _each_row(b: Builder, maker: Operation, extents: Sequence[Index], start: Carried, visit: Visit) -> Carried:
    axis, mask = prop(maker, "gather_scatter_dim"), optional(maker, "mask")
    with b.loop(0, extents[axis], 1, start) as loop:

        def row() -> Carried:
            index = b.index(extract(b, operand(maker, "indices"), [loop.index]))
            offset = b.add(mixed(maker, "offsets")[axis], b.mul(index, mixed(maker, "strides")[axis]))
            return visit(_piece(b, maker, extents, axis, offset, loop.index, 1), loop.carried)

        loop.next = b.branch(extract(b, mask, [loop.index]), row, lambda: loop.carried) if mask else row()
    return loop.results


def _piece(
    b: Builder, maker: Operation, extents: Sequence[Index], axis: int, offset: Value, first: Index, count: Index
) -> BlockPart:
    """Returns the piece with `count` indices from `first` along the irregular axis, which there adds `offset`."""

    def along(entries: Sequence[Index], entry: Index) -> list[Index]:
        return [*entries[:axis], simplest(entry), *entries[axis + 1 :]]

    start = simplest(reduce(b.add, along(mixed(maker, "offsets"), offset), b.index(0)))
    largest, strides = prop(maker, "sizes"), mixed(maker, "strides")
    if count == 1:
        largest = along(largest, 1)
    sizes = along(extents, count)
    view = b.view(base_memref(b, maker), start, largest, strides)
    return BlockPart(b.corner(view, sizes), along([0] * len(sizes), first), sizes)
