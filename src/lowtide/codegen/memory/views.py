"""Questions about strided views."""

from collections.abc import Sequence

from lowtide.dialects import types
from lowtide.dialects.core import Value, producer
from lowtide.dialects.spec import Index, mixed, operand


def sizes(value: Value) -> Sequence[Index]:
    """Returns the extents of a memref or tensor."""
    shape = types.shape(value.type)
    if types.DYNAMIC not in shape:
        return shape
    op = producer(value)
    assert op is not None
    return sizes(operand(op, "buffer")) if op.name == "bufferization.to_tensor" else mixed(op, "sizes")


def bounds(memref: Value) -> types.Shape:
    """Returns the largest extents that a view can have."""
    return types.shape((operand(op, "source") if (op := producer(memref, "memref.subview")) else memref).type)


def whole(memref: Value) -> Value:
    """Returns the view that a memref is a corner of, in which the same indices reach the same elements."""
    while op := producer(memref, "memref.subview"):
        source = operand(op, "source")
        is_corner = set(mixed(op, "offsets")) == {0} and set(mixed(op, "strides")) == {1}
        if not is_corner or len(types.shape(source.type)) != len(types.shape(memref.type)):
            break
        memref = source
    return memref


def unit_axis(memref: Value) -> int | None:
    """Returns the last axis longer than 1 whose stride is known to be 1, or None."""
    pairs = enumerate(zip(bounds(memref), types.strides(memref.type)))
    return max((axis for axis, (size, stride) in pairs if stride == 1 and size != 1), default=None)


def is_injective(memref: Value) -> bool:
    """Returns whether it is certain that no two indices of a view share an element."""
    axes = [(stride, size) for stride, size in zip(types.strides(memref.type), bounds(memref)) if size != 1]
    if any(stride is None or size == types.DYNAMIC for stride, size in axes):
        return False
    reach = 0
    for stride, size in sorted((abs(stride or 0), size) for stride, size in axes):
        if stride <= reach:
            return False
        reach += stride * (size - 1)
    return True


def has_rows(memref: Value, *, dense: bool = False) -> bool:
    """Returns whether a buffer is contiguous along its last axis, or with `dense`, in row-major order throughout."""
    shape = types.shape(memref.type)
    axes = list(zip(shape, types.strides(memref.type), types.row_major(shape)))
    return all(size == 1 or stride == wanted for size, stride, wanted in (axes if dense else axes[-1:]))
