"""Gives every buffer a fixed place in the thread's scratch memory, so that a kernel never allocates.

    %buffer = memref.alloc()   ->   %buffer = view of (rt.arena + offset)

Buffers whose lifetimes do not meet share a place, which keeps the scratch memory in cache.
"""

from lowtide.codegen.memory.allocations import accesses, buffer_size, static_strides
from lowtide.codegen.memory.places import Places
from lowtide.dialects import control, ptr, types
from lowtide.dialects.core import ModuleOp, Operation, Value, ancestor_beside, body, position, replace, terminator, walk
from lowtide.dialects.properties import UNIT
from lowtide.errors import Error, located
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.passes import Context

MAX_SCRATCH = 1 << 30
_KEPT = "lowtide.kept"


def keep_between_programs(buffer: Value) -> None:
    """Gives a buffer a place that no other shares. It must be allocated before any that is not kept."""
    assert isinstance(buffer.owner, Operation)
    buffer.owner.attributes[_KEPT] = UNIT.encode(True)


def plan_arena(module: ModuleOp, context: Context) -> None:
    for function in control.functions(module):
        places, offsets = Places(function), {}
        for op in walk(function, "memref.alloc"):
            last = places.last(op, *(ancestor_beside(use.operation, op) for use in accesses(op.results[0])))
            last = terminator(body(function)) if _KEPT in op.attributes else last
            offsets[op] = places.take(buffer_size(op.results[0]), op, last)
            if places.size > MAX_SCRATCH:
                message = f"the blocks that are live here need more than {MAX_SCRATCH >> 20} MiB; use smaller blocks"
                raise Error(located(position(op), message))
        context.scratch = max(context.scratch, places.size)
        for op, offset in offsets.items():
            b, type = Builder.at(op), op.results[0].type
            whole = b.buffer_at(b.advance(b.value("rt.arena", [], ptr.POINTER), offset), types.element(type))
            replace(op, [b.view(whole, 0, types.shape(type), static_strides(type))])
