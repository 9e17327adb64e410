"""Computes an operand into the layout that the micro-kernel reads, always in vectors along what it reads."""

from collections.abc import Callable, Sequence

from lowtide.codegen.matmul.instructions import join
from lowtide.codegen.matmul.microkernel import Right, store_tile
from lowtide.codegen.matmul.product import Computed, Piece, Place
from lowtide.codegen.matmul.windows import window
from lowtide.dialects import types
from lowtide.dialects.core import Type, Value
from lowtide.dialects.spec import Index
from lowtide.rewrite.builder import Builder, simplest
from lowtide.rewrite.loops import each_lane
from lowtide.target import CACHE_LINE

STAGED = 64
"""An operand that must be transposed is computed this many lanes at a time, so that it stays in the first level."""


def scratch(b: Builder, element: Type, *shape: int, is_padded: bool = False) -> Value:
    """Allocates a buffer. Padding each row with a cache line keeps the rows out of each other's cache sets."""
    strides = types.row_major([*shape[:-1], shape[-1] + is_padded * CACHE_LINE // types.size(element)])
    return b.value("memref.alloc", [], types.memref(shape, element, strides))


def fill(b: Builder, buffer: Value, sizes: Sequence[Index], element: Callable[[Value, Value], Value]) -> None:
    """Fills the corner of a matrix with a function of the row and the column."""
    with b.loops(sizes[:1]) as (row,), each_lane(b, sizes[1], types.shape(buffer.type)[1]) as column:
        b.store(element(row, column), buffer, [row, column])


def clear(b: Builder, buffer: Value, sizes: Sequence[Index]) -> None:
    """Fills the corner of a matrix with zeros, since scratch memory could hold subnormal numbers, which are slow."""
    fill(b, buffer, sizes, lambda *_: b.zero(types.element(buffer.type)))


def _fill_transposed(
    b: Builder, buffer: Value, sizes: Sequence[Index], element: Callable[[Value, Value], Value]
) -> None:
    (rows, columns), type = types.shape(buffer.type), types.element(buffer.type)
    lanes = min(STAGED, rows)
    with b.loop(0, sizes[0], lanes) as part:
        staged, height = scratch(b, type, columns, lanes), simplest(b.min(b.sub(sizes[0], part.index), lanes))
        fill(b, staged, [sizes[1], height], lambda column, row: element(b.add(part.index, row), column))
        source = b.corner(b.view(staged, 0, [lanes, columns], [1, lanes]), [height, sizes[1]])
        into = types.memref(types.shape(source.type), type, types.strides(buffer.type), None)
        into_part = b.slice("memref.subview", buffer, into, [part.index, 0], [height, sizes[1]], [1, 1])
        b.op("memref.copy", [source, into_part])


def pack_left(b: Builder, operand: Computed, at: Place, run: Value, rows: Piece, padded: Index, into: Value) -> None:
    """Packs a block's rows by the current steps, with zeros up to `padded` rows."""

    def word(row: Value, step: Value) -> Value:
        return join(b, operand.members(at, run, b.add(at.steps.start, step), b.add(rows.start, row)))

    with b.loop(rows.length, padded) as row, each_lane(b, at.steps.length, at.steps.most) as step:
        b.store(b.zero(operand.word), into, [row.index, step])
    (fill if operand.is_along_depth else _fill_transposed)(b, into, [rows.length, at.steps.length], word)


def pack_right(b: Builder, operand: Computed, at: Place, run: Value, into: Value) -> None:
    """Packs the current steps by the columns of a panel, which zeros pad to its full width."""
    shape, sizes = types.shape(into.type), [at.steps.length, at.columns.length]

    def word(step: Value, column: Value) -> Value:
        return join(b, operand.members(at, run, b.add(at.steps.start, step), column))

    if sizes[1] != shape[1]:
        with b.when(b.compare("ult", sizes[1], shape[1])):
            clear(b, into, [sizes[0], shape[1]])
    if operand.address and operand.pitch is not None:
        memory = b.buffer_at(operand.address(at, run, at.steps.start, b.index(0)), operand.word)
        b.op("memref.copy", [b.corner(each, sizes) for each in (b.view(memory, 0, shape, [1, operand.pitch]), into)])
    else:
        (_fill_transposed if operand.is_along_depth else fill)(b, into, sizes, word)


def copy_right(b: Builder, right: Right, depth: Index, into: Value) -> None:
    """Stores the words of a right side that is computed in vectors, so that several strips can share the work."""
    with b.loop(0, depth, right.together) as loop:
        lines = window(b, into, [loop.index, 0], {0: right.together, 1: types.shape(into.type)[1]})
        for n, columns in enumerate(right.steps(loop.index, right.together)):
            store_tile(b, [(lines, n)], [vector for (vector,) in columns])
