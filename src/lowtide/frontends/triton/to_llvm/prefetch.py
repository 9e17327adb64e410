"""Asks for memory before it is needed, where the hardware cannot see it coming. Only speed depends on this.

- A tile of short rows: while one row is read, a later one is fetched.
- A row that is read twice, as in a softmax: during the second reading, the next program's row is fetched,
  and the row that will be written.

An address ahead is found by repeating the ops that compute it, with some of their inputs moved on.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from lowtide.codegen.vectorize.lanes import Lanes
from lowtide.dialects import control, simd, types
from lowtide.dialects.arith import constant_int
from lowtide.dialects.core import ModuleOp, Operation, Value, body, free_operands, producer, walk
from lowtide.dialects.spec import Effect, effect, operand, prop
from lowtide.frontends.triton.addresses.origins import UNKNOWN, Origins
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.passes import Context
from lowtide.target import CACHE_LINE

SHORT_ROW = 1024
"""Rows of up to this many bytes are prefetched. Along a longer row, the hardware's own prefetcher gets going."""
LINES_AHEAD = 128
"""Fetching this many cache lines ahead is enough to cover a miss in the last-level cache and a page walk."""
MAX_SLICE = 100


@dataclass(frozen=True)
class _Stream:
    """A stream is a contiguous access to the user's memory in a `simd` loop."""

    access: Operation
    address: Value
    loop: Operation
    rows: Operation | None
    """This is the loop over the rows of the block, or None if it has one dimension."""
    lines: int

    @property
    def lane(self) -> Value:
        return body(self.loop).args[0]

    @property
    def is_write(self) -> bool:
        return self.access.name == "ptr.store"


def insert_prefetches(module: ModuleOp, context: Context) -> None:
    for function in control.functions(module):
        origins = Origins(function)
        streams = list(_streams(function, origins))
        writers = {stream.loop for stream in streams if stream.is_write}  # These keep memory busy as it is.
        readings: Counter[frozenset[int]] = Counter()
        for number, stream in enumerate(streams):
            if stream.is_write:
                continue
            readings[origin := origins.of(stream.address)] += 1
            if stream.rows and stream.lines * CACHE_LINE <= SHORT_ROW:
                _rows_ahead(stream, siblings=sum(other.loop is stream.loop for other in streams))
            elif not stream.rows and readings[origin] == 2 and stream.loop not in writers:
                _next_program(stream, function)
                for later in streams[number:]:
                    if later.is_write and later.loop.parent is stream.loop.parent:
                        _output(stream, later, function)


def _streams(function: Operation, origins: Origins) -> Iterator[_Stream]:
    for loop in walk(function, *simd.LOOPS):
        count, lanes = constant_int(operand(loop, "count")) or prop(loop, "at_most"), None
        parent = loop.parent_op()
        rows = parent if parent and parent.name == "scf.for" and simd.ROWS in parent.attributes else None
        for access in walk(body(loop), "ptr.load", "ptr.store"):
            address, data = operand(access, "ptr"), access.results[0] if access.results else operand(access, "value")
            if count and UNKNOWN not in origins.of(address):
                lanes = lanes or Lanes([body(loop)])
                if lanes.step(address) == types.size(data.type):
                    yield _Stream(access, address, loop, rows, -(-count * types.size(data.type) // CACHE_LINE))


def _slice(value: Value, within: Operation, stops: Mapping[Value, object]) -> list[Operation] | None:
    """Returns the ops in `within` that compute a value from `stops`, in order, or None if there are too many."""
    found: dict[Operation, None] = {}

    def visit(value: Value) -> None:
        op = producer(value)
        if op and value not in stops and op not in found and within.is_ancestor(op) and len(found) <= MAX_SLICE:
            for source in free_operands(op):
                visit(source)
            found[op] = None

    visit(value)
    return list(found) if len(found) <= MAX_SLICE else None


def _is_pure(ops: list[Operation] | None) -> bool:
    return ops is not None and all(effect(op) == Effect.NONE and not op.regions for op in ops)


def _repeat(b: Builder, value: Value, ops: list[Operation] | None, inputs: Mapping[Value, Value]) -> Value:
    mapping = dict(inputs)
    for op in ops or ():
        b.clone(op, mapping)
    return mapping.get(value, value)


def _rows_ahead(stream: _Stream, siblings: int) -> None:
    """Prefetches a later row. Loads behind its address are safe to repeat, since the loop will reach that row."""
    assert stream.rows is not None
    row, rows, ops = body(stream.rows).args[0], operand(stream.rows, "upper"), _slice(stream.address, stream.rows, {})
    if ops is None or not any(row in free_operands(op) for op in ops):
        return
    is_scattered = not _is_pure(ops)
    if is_scattered and constant_int(operand(stream.loop, "count")) is None:
        return  # The row may be empty, and then its loads are never made.
    distance = max(LINES_AHEAD // (stream.lines * siblings), 1)

    def fetch(b: Builder, number: Value) -> None:
        with b.when(b.compare("slt", number, rows)):
            start = _repeat(b, stream.address, ops, {row: number, stream.lane: b.index(0)})
            for line in range(stream.lines):
                b.op("rt.prefetch", [b.advance(start, line * CACHE_LINE)], write=False, level=2 if is_scattered else 1)

    b = Builder.at(stream.loop)
    fetch(b, b.add(row, distance))
    if is_scattered:  # Nothing else would fetch the first ones.
        with (b := Builder.at(stream.rows)).loop(0, distance) as first:
            fetch(b, first.index)


def _output(stream: _Stream, output: _Stream, function: Operation) -> None:
    """Prefetches the row that will be written. The ops behind its address may come later, so all are repeated."""
    if _is_pure(ops := _slice(output.address, function, {})):
        b = Builder.at(stream.loop)
        start, size = (
            _repeat(b, output.address, ops, {output.lane: b.index(0)}),
            types.size(operand(output.access, "value").type),
        )
        b = Builder.at(stream.access)
        b.op("rt.prefetch", [b.advance(start, b.mul(stream.lane, size))], write=True)


def _next_program(stream: _Stream, function: Operation) -> None:
    ops = _slice(stream.address, function, {})
    ids = [op for op in ops or () if op.name == "rt.program_id" and prop(op, "axis") == 0]
    if ids and _is_pure(ops):
        b = Builder.at(stream.access)
        following: dict[Value, Value] = {op.results[0]: b.add(op.results[0], 1) for op in ids}
        address = _repeat(b, stream.address, _slice(stream.address, function, following), following)
        b.op("rt.prefetch", [address], write=False)
