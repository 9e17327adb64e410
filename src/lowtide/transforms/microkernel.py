"""The matrix micro-kernel: a tile of the result stays in registers while k runs.

           n ->                        for each panel of columns:
         +--------+                      for each strip of rows:
       k | b b b b|  one vector each       tile = c[strip, panel]
    +----+--------+                        for k: tile += a[strip, k] * b[k, panel]
    | a  | c c c c|                        c[strip, panel] = tile
    | a  | c c c c|
    +----+--------+

The panel of b is reused by every strip, so it stays in the first-level cache.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lowtide.dialects import types
from lowtide.dialects.core import ModuleOp, Operation, Type, Value, walk
from lowtide.dialects.spec import optional, prop
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.passes import Context
from lowtide.rewrite.rules import Outcome, Rules, rewrite_each
from lowtide.target import Target

rules = Rules[Target]()
UNROLL = 2


def lower_matmul(module: ModuleOp, context: Context) -> None:
    rewrite_each(walk(module, "linalg_ext.matmul_into"), rules, context.target)


@dataclass(frozen=True)
class Tile:
    rows: int
    vectors: int
    lanes: int


def choose_tile(target: Target, rows: int, columns: int, element: Type) -> Tile:
    """Enough accumulators to hide the latency of a multiply-add, leaving registers for the operands."""
    lanes = min(target.lanes * 32 // max(types.bits(element), 32), columns & -columns)
    accumulators, wide = (16, 4) if target.registers == 32 else (12, 2)
    vectors = min(max(wide, 8 // rows), columns // lanes & -(columns // lanes))
    return Tile(min(rows, accumulators // vectors, 8), vectors, lanes)


def _strips(b: Builder, size: int, step: int) -> Iterator[tuple[Value, int]]:
    """Runs the caller's loop body inside a loop over the whole strips, and once more for what is left."""
    whole = size - size % step
    with b.loop(0, whole, step) as loop:
        yield loop.index, step
    if whole < size:
        yield b.index(whole), size - whole


@rules.on("linalg_ext.matmul_into")
def matmul(b: Builder, op: Operation, target: Target) -> Outcome:
    *batch, rows, columns = types.shape(op.operands[2].type)
    tile = choose_tile(target, rows, columns, op.operands[2].type)
    with b.loops(batch) as outer, b.loop(0, columns, tile.vectors * tile.lanes) as panel:
        starts = [b.add(panel.index, n * tile.lanes) for n in range(tile.vectors)]
        for top, height in _strips(b, rows, tile.rows):
            _tile(b, op, outer, [b.add(top, n) for n in range(height)], starts, tile.lanes)
    return []


def _tile(
    b: Builder, op: Operation, batch: Sequence[Value], rows: Sequence[Value], columns: Sequence[Value], lanes: int
) -> None:
    left, right, result = op.operands[:3]
    initial, depth = optional(op, "initial"), types.shape(left.type)[-1]
    places = [[*batch, row, column] for row in rows for column in columns]
    total_type, operand_type = (types.vector(lanes, types.element(each.type)) for each in (result, right))
    start = [
        b.spread(initial, total_type) if initial else b.value("vector.load", [result, at], total_type) for at in places
    ]
    unroll = UNROLL if depth % UNROLL == 0 else 1
    with b.loop(0, depth, unroll, start) as loop:
        loop.next = loop.carried
        for k in (b.add(loop.index, n) for n in range(unroll)):
            ys = [b.value("vector.load", [right, [*batch, k, column]], operand_type) for column in columns]
            totals, updated = iter(loop.next), []
            for row in rows:
                x = b.spread(b.load(left, [*batch, row, k]), operand_type)
                updated += [_multiply_add(b, x, y, next(totals), prop(op, "packed")) for y in ys]
            loop.next = updated
    for total, at in zip(loop.results, places):
        b.op("vector.store", [total, result, at])


def _multiply_add(b: Builder, x: Value, y: Value, total: Value, packed: str | None) -> Value:
    if packed == "bf16":
        lanes = types.count(x.type)
        pairs = [b.value("vector.bitcast", [each], types.vector(2 * lanes, types.bf16)) for each in (x, y)]
        name = f"llvm.x86.avx512bf16.dpbf16ps.{32 * lanes}"
        return b.value("llvm.call_intrinsic", [total, *pairs], total.type, intrin=name)
    return b.apply("llvm.intr.fmuladd", x, y, total) if types.is_float(x.type) else b.add(total, b.mul(x, y))
