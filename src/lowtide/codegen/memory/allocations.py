"""Questions about a `memref.alloc`: its strides, its size, and who uses it."""

from lowtide.dialects import control, types
from lowtide.dialects.core import Type, Use, Value, producer
from lowtide.target import CACHE_LINE


def static_strides(type: Type) -> list[int]:
    """Returns the strides of an allocation's type, which are all static."""
    return [stride or 0 for stride in types.strides(type)]


def buffer_size(buffer: Value) -> int:
    axes = zip(types.shape(buffer.type), static_strides(buffer.type))
    elements = 1 + sum((size - 1) * stride for size, stride in axes)
    return -(-elements * types.size(buffer.type) // CACHE_LINE) * CACHE_LINE


def allocation(buffer: Value) -> Value:
    """Returns the allocation that a buffer is a view of."""
    while op := producer(buffer, "memref.reinterpret_cast", control.CAST):
        buffer = op.operands[0]
    return buffer


def accesses(buffer: Value) -> list[Use]:
    """Returns every use of a buffer's allocation, directly or through views."""
    found, stack = [], [allocation(buffer)]
    while stack:
        for use in stack.pop().uses:
            stack += [result for result in use.operation.results if types.is_memref(result.type)]
            found.append(use)
    return found
