"""Asks for memory before it is needed, where the hardware cannot see it coming. Only speed depends on this.

- A tile of short rows: while one row is used, a later one is fetched, of this tile or of the next.
- A row that takes several loops, as in a softmax: the next row is fetched by a loop that leaves memory idle, or else by
  the one that reads this row.
"""

from collections.abc import Hashable, Sequence
from functools import partial

from lowtide.codegen.costs import EXPENSIVE, cost, total_cost
from lowtide.dialects import control, simd
from lowtide.dialects.arith import constant_int
from lowtide.dialects.core import ModuleOp, Operation, Value, body, free_operands, walk
from lowtide.dialects.spec import operand
from lowtide.frontends.triton.addresses.origins import Origins
from lowtide.frontends.triton.to_llvm.ahead import NextInstance, is_pure, ops_behind, repeat
from lowtide.frontends.triton.to_llvm.streams import Stream, longest, streams
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.passes import Context
from lowtide.target import CACHE_LINE

LINES_AHEAD = 128
"""Fetching this many cache lines ahead is enough to cover a miss in the last-level cache and a page walk."""
LONG_ROW = 1 << 16
"""A row of more bytes than this would leave the cache before its turn."""


def insert_prefetches(module: ModuleOp, context: Context) -> None:
    for function in control.functions(module):
        origins, firsts = Origins(function), dict[Hashable, Stream]()
        for stream in streams(function, origins, "ptr.load"):
            firsts.setdefault(stream.identity(), stream)
        for stream in firsts.values():
            following = partial(NextInstance, stream.address, stream.access, origins, context.fastest_axis)
            if stream.is_tile:
                _rows_ahead(stream, following(), sum(other.rows is stream.rows for other in firsts.values()))
            elif not stream.rows and stream.lines * CACHE_LINE <= LONG_ROW and len(_loops_from(stream.loop)) > 1:
                _next_row(stream, following())


def _rows_ahead(stream: Stream, following: NextInstance, siblings: int) -> None:
    """Prefetches a later row. Loads behind its address are safe to repeat, since the loop will reach that row."""
    assert stream.rows is not None
    row, rows = body(stream.rows).args[0], operand(stream.rows, "upper")
    ops = ops_behind(stream.address, stream.rows)
    if ops is None or not any(row in free_operands(op) for op in ops):
        return
    is_scattered, most = not is_pure(ops), simd.most_rows(stream.rows) or 1
    if is_scattered and constant_int(operand(stream.loop, "count")) is None:
        return  # The row may be empty, and then its loads are never made.
    distance = max(LINES_AHEAD // (stream.lines * siblings), 1)

    def fetch(b: Builder, start: Value) -> None:
        for line in range(stream.lines):
            b.op("rt.prefetch", [b.advance(start, line * CACHE_LINE)], write=False)

    def in_this_tile(b: Builder, number: Value) -> None:
        with b.when(b.compare("slt", number, rows)):
            fetch(b, repeat(b, stream.address, ops, {row: number, stream.lane: b.index(0)}))

    b = Builder.at(stream.loop)
    if distance < most:
        in_this_tile(b, b.add(row, distance))
    if following.is_known:
        number = b.sub(b.add(row, b.min(distance, rows)), rows) if distance < most else row
        with b.when(b.compare("sge", number, 0) if distance < most else b.all()):
            fetch(b, following.address(b, {row: number, stream.lane: b.index(0)}))
    elif is_scattered:  # Nothing else would fetch the first ones.
        with (b := Builder.at(stream.rows)).loop(0, distance) as first:
            in_this_tile(b, first.index)


def _next_row(stream: Stream, following: NextInstance) -> None:
    later = _loops_from(stream.loop)
    if not following.is_known:
        return
    host = max(later, key=lambda loop: total_cost(body(loop), 1))
    host = host if any(cost(op) > EXPENSIVE for op in walk(host)) else stream.loop
    b = Builder.at(host)
    start = following.address(b, {stream.lane: b.index(0)})
    b = Builder(body(host), body(host).first_op, stream.access.location)
    b.op("rt.prefetch", [b.advance(start, b.mul(body(host).args[0], stream.size))], write=False)


def _loops_from(loop: Operation) -> Sequence[Operation]:
    """Returns a loop, and the later ones in its block that are at least half as long."""
    assert loop.parent is not None
    ops = list(loop.parent.ops)
    return [op for op in ops[ops.index(loop) :] if op.name in simd.LOOPS and 2 * longest(op) >= longest(loop)]
