"""Gives every buffer a fixed place in the thread's scratch memory, so that a kernel never allocates.

    %buffer = memref.alloc()   ->   %buffer = view of (rt.arena + offset)

Buffers whose lifetimes do not meet share a place, which keeps the scratch memory in cache.
"""

from lowtide.dialects import control, ptr, types
from lowtide.dialects.core import ModuleOp, Operation, Value, level_with, position, replace, walk
from lowtide.errors import Error, located
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.passes import Context
from lowtide.target import CACHE_LINE
from lowtide.transforms.bufferize.buffers import accesses

MAX_SCRATCH = 1 << 30


def plan_arena(module: ModuleOp, context: Context) -> None:
    for function in control.functions(module):
        time = {op: tick for tick, op in enumerate(walk(function))}
        live: list[tuple[int, int, int]] = []  # Start, end, and the last time of use.
        places = {}
        for op in walk(function, "memref.alloc"):
            live = sorted(entry for entry in live if entry[2] >= time[op])
            size, offset = buffer_size(op.results[0]), 0
            for start, end, _ in live:
                offset = offset if offset + size <= start else max(offset, end)
            if offset + size > MAX_SCRATCH:
                message = f"the blocks that are live here need more than {MAX_SCRATCH >> 20} MiB; use smaller blocks"
                raise Error(located(position(op), message))
            places[op] = offset
            live.append((offset, offset + size, _last_use(op, time)))
            context.scratch = max(context.scratch, offset + size)
        for op, offset in places.items():
            b, type = Builder.at(op), op.results[0].type
            first = b.advance(b.value("rt.arena", [], ptr.POINTER), offset)
            whole = b.buffer_at(first, types.element(type))
            replace(op, [b.view(whole, 0, types.shape(type), [stride or 0 for stride in types.strides(type)])])


def buffer_size(buffer: Value) -> int:
    axes = zip(types.shape(buffer.type), types.strides(buffer.type))
    elements = 1 + sum((size - 1) * (stride or 0) for size, stride in axes)
    return -(-elements * types.size(buffer.type) // CACHE_LINE) * CACHE_LINE


def _last_use(alloc: Operation, time: dict[Operation, int]) -> int:
    """The end of the last op in the allocation's own block that uses it or a view of it."""
    ops = (level_with(use.operation, alloc) for use in accesses(alloc.results[0]))
    last = max(ops, key=time.__getitem__, default=alloc)
    return time[(walk(last) or [last])[-1]]
