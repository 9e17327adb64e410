"""Lowers `memref.copy`. Where the two sides are contiguous along different axes, square tiles are
loaded a row at a time, transposed in registers, and stored a row at a time.
"""

from collections.abc import Sequence

from lowtide.codegen.memory import views
from lowtide.dialects import types
from lowtide.dialects.core import ModuleOp, Operation, Value, walk
from lowtide.dialects.spec import Index
from lowtide.rewrite.builder import Builder, simplest
from lowtide.rewrite.loops import each_lane
from lowtide.rewrite.passes import Context
from lowtide.rewrite.rules import Declined, Outcome, Rules, rewrite_each
from lowtide.target import Target

rules = Rules[Target]()


def lower_copies(module: ModuleOp, context: Context) -> None:
    rewrite_each(walk(module, "memref.copy"), rules, context.target)


@rules.on("memref.copy")
def transpose_tiles(b: Builder, op: Operation, target: Target) -> Outcome:
    source, destination = op.operands
    across, down, element = views.unit_axis(source), views.unit_axis(destination), types.element(source.type)
    if across is None or down is None or across == down or types.is_bool(element):
        return Declined("it is no transpose")
    sizes, bounds = views.sizes(destination), views.bounds(source)
    side = min(target.lanes * 32 // max(types.bits(element), 32), bounds[across], bounds[down])
    side = 1 << side.bit_length() - 1
    whole = {axis: simplest(b.apply("arith.andi", sizes[axis], -side)) for axis in (across, down)}
    with b.loops([1 if axis in whole else size for axis, size in enumerate(sizes)]) as outer:

        def at(column: Value, row: Value) -> list[Value]:
            return [{across: column, down: row}.get(axis, index) for axis, index in enumerate(outer)]

        with b.loop(0, whole[across], side) as columns, b.loop(0, whole[down], side) as rows:
            type = types.vector(side, element)
            tile = [
                b.value("vector.load", [source, at(columns.index, b.add(rows.index, n))], type) for n in range(side)
            ]
            for n, vector in enumerate(_transpose(b, tile)):
                b.op("vector.store", [vector, destination, at(b.add(columns.index, n), rows.index)])
    for axis, other in ((across, down), (down, across)):  # The ragged edges.
        if whole[axis] != sizes[axis]:
            part = [b.sub(size, whole[axis]) if n == axis else size for n, size in enumerate(sizes)]
            _copy(b, source, destination, part, other, {axis: whole[axis]})
    return []


@rules.on("memref.copy")
def copy_elements(b: Builder, op: Operation, target: Target) -> Outcome:
    source, destination = op.operands
    sizes, axis = views.sizes(destination), views.unit_axis(destination)
    _copy(b, source, destination, sizes, len(sizes) - 1 if axis is None else axis, {})
    return []


def _copy(
    b: Builder, source: Value, destination: Value, sizes: Sequence[Index], axis: int, starts: dict[int, Index]
) -> None:
    others = [size for other, size in enumerate(sizes) if other != axis]
    with b.loops(others) as outer, each_lane(b, sizes[axis], views.bounds(source)[axis]) as lane:
        at = [b.add(index, starts.get(n, 0)) for n, index in enumerate([*outer[:axis], lane, *outer[axis:]])]
        b.store(b.load(source, at), destination, at)


def _transpose(b: Builder, rows: list[Value]) -> list[Value]:
    """Transposes a square of vectors, by swapping the off-diagonal blocks of each 2x2 group of size 1, 2, 4
    and so on.
    """
    side, block = len(rows), 1
    while block < side:
        upper = [side + n - block if n & block else n for n in range(side)]
        lower = [side + n if n & block else n + block for n in range(side)]
        rows = [b.shuffle(rows[n & ~block], rows[n | block], lower if n & block else upper) for n in range(side)]
        block *= 2
    return rows
