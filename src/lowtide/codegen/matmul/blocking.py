"""Cuts a product into blocks that stay in the caches, and that give the threads enough tasks.

If the left side is read where it lies, a block is one panel wide, and a slab of that panel stays in the second-level
cache while the rows stream past, or in the first if they are few. If it must be packed, a block is several panels wide,
to pay for that. Then the packed rows and the totals stay in the second-level cache, and a slab of a panel in the first.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from lowtide.codegen.matmul.product import InBuffer, Panels, Piece, Product
from lowtide.dialects import types
from lowtide.dialects.core import Value
from lowtide.dialects.spec import Index
from lowtide.rewrite.builder import Builder, simplest
from lowtide.rewrite.loops import ceiling
from lowtide.target import Target

ROWS, LEAST_ROWS = 256, 24
"""A block has at most and, if the product has them, at least this many rows."""
PACKED_SIDE, LEAST_PACKED_ROWS = 192, 128
"""A block whose left side is packed has at most this many rows and columns, and is cut no lower for the threads."""
THIN_ROWS = 32
"""With no more rows, packed panels take as long to fetch as to multiply, and short slabs let the two overlap."""
ENOUGH_PANELS, ENOUGH_TASKS = 8, 16
"""With fewer than `ENOUGH_PANELS` blocks side by side, they get lower until the threads have `ENOUGH_TASKS`."""


def _count(b: Builder, length: Index, size: Index) -> Index:
    return simplest(ceiling(b, length, size))


@dataclass(frozen=True)
class Axis:
    """An axis of `length` is cut into `count` pieces of `size`, of which the last may be shorter."""

    length: Index
    size: Index
    count: Index
    most: int

    @staticmethod
    def cut(b: Builder, length: Index, size: int) -> "Axis":
        size = min(size, max(length, 1)) if isinstance(length, int) else size
        return Axis(length, size, _count(b, length, size), size)

    @staticmethod
    def evenly(b: Builder, length: Index, pieces: Index, unit: int, most: int) -> "Axis":
        """Cuts an axis into at most that many pieces, which are about equal and hold whole units."""
        size = simplest(b.mul(b.max(_count(b, length, b.mul(b.max(pieces, 1), unit)), 1), unit))
        if isinstance(size, int):
            return Axis.cut(b, length, size)
        return Axis(length, size, _count(b, length, size), -(-most // unit) * unit)

    def piece(self, b: Builder, number: Value) -> Piece:
        start = b.mul(number, self.size)
        if isinstance(self.length, int) and isinstance(self.size, int) and self.length % self.size == 0:
            return Piece(number, start, self.size, self.most)
        return Piece(number, start, simplest(b.min(b.sub(self.length, start), self.size)), self.most)


@dataclass(frozen=True)
class Blocking:
    """Says how each axis is cut. A *slab* of the depth is a piece of `runs` by a piece of `steps`."""

    rows: Axis
    columns: Axis
    runs: Axis
    steps: Axis

    @property
    def is_one_slab(self) -> bool:
        return self.runs.count == self.steps.count == 1


def _whole(length: Index, most: int = 0) -> Axis:
    return Axis(length, length, 1, length if isinstance(length, int) else most)


def choose_blocking(b: Builder, p: Product, target: Target, has_threads: bool) -> Blocking:
    tile = p.tile
    if isinstance(p.result, InBuffer):  # Whoever made the buffers chose their sizes.
        panels = Axis(p.columns, tile.width, _count(b, p.columns, tile.width), tile.width)
        return Blocking(_whole(p.rows, p.most_rows or ROWS), panels, _whole(p.runs), _whole(p.steps))
    if p.is_streamed:  # Nothing is read twice, so nothing need stay in a cache.
        return Blocking(_whole(p.rows), Axis.cut(b, p.columns, tile.width), _whole(p.runs), _whole(p.steps))
    (first_level, second_level), line = target.caches, p.line
    if isinstance(p.left, Sequence):
        column = PACKED_SIDE * sum(types.size(each.word) for each in p.left)
        depth, most, least = min(first_level // line, second_level // 4 // column), PACKED_SIDE, LEAST_PACKED_ROWS
        depth = 1 << max(depth, 16).bit_length() - 1
        columns = Axis.evenly(b, p.columns, _count(b, p.columns, PACKED_SIDE), tile.width, PACKED_SIDE)
    else:
        is_thin = isinstance(p.right, Panels) and isinstance(p.rows, int) and p.rows <= THIN_ROWS
        depth = (first_level // 2 if is_thin else second_level // 4) // line
        most, least, columns = ROWS, LEAST_ROWS, Axis.cut(b, p.columns, tile.width)

    if isinstance(p.steps, int):
        steps = Axis.evenly(b, p.steps, _count(b, p.steps, depth), 2, depth)
    else:  # An empty sum still has a slab, in which its totals are finished.
        steps = Axis(p.steps, depth, b.max(_count(b, p.steps, depth), 1), depth)
    # A slab takes several runs only if each fits whole, and then a number that divides them evenly.
    assert isinstance(p.runs, int)
    fitting = max(depth // steps.most, 1) if steps.count == 1 else 1
    runs = Axis.cut(b, p.runs, max(n for n in range(1, min(fitting, p.runs) + 1) if p.runs % n == 0))

    pieces = _count(b, p.rows, most)
    if has_threads:
        across = reduce(b.mul, p.batch, b.index(columns.count))
        height = b.min(b.max(b.apply("arith.divui", b.mul(p.rows, across), ENOUGH_TASKS), least), most)
        more = _count(b, p.rows, height)
        is_odd = b.apply("arith.andi", b.mul(more, across), 1)  # Then one of two threads would wait for the other.
        more = b.select(b.compare("eq", more, 1), 1, b.add(more, is_odd))
        pieces = simplest(b.select(b.compare("ult", across, ENOUGH_PANELS), more, pieces))
    return Blocking(Axis.evenly(b, p.rows, pieces, tile.rows, most), columns, runs, steps)
