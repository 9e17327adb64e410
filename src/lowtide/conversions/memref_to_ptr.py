"""Turns accesses to strided views into pointer arithmetic.

    memref.load %view[%i, %j]   ->   ptr.load (%first + (%i * stride + %j) * size)

A bool takes a byte in memory.
"""

from collections.abc import Sequence
from functools import reduce

from lowtide.dialects import control, ptr, types
from lowtide.dialects.core import ModuleOp, Operation, Value, erase, producer, walk
from lowtide.dialects.spec import Index, mixed, operand_groups
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.conversion import Conversion, ConversionTarget
from lowtide.rewrite.passes import Context
from lowtide.rewrite.rules import Declined, Outcome, Rules

rules = Rules[Conversion]()
TARGET = ConversionTarget(illegal={"memref.load", "memref.store", "vector.load", "vector.store"})
_VIEWS = ("memref.reinterpret_cast", "memref.subview", control.CAST)


def memref_to_ptr(module: ModuleOp, context: Context) -> None:
    Conversion(rules, TARGET).run(module)
    for view in reversed(walk(module, *_VIEWS)):
        if not view.results[0].uses:
            erase(view)


def _layout(b: Builder, memref: Value) -> tuple[Value, Index, Sequence[Index]] | None:
    """The base pointer, offset and strides of a view."""
    op = producer(memref, *_VIEWS)
    if op is None:
        return None
    if ptr.is_pointer(op.operands[0].type) and not types.is_memref(op.operands[0].type):
        return op.operands[0], 0, ()
    if (source := _layout(b, op.operands[0])) is None or op.name == control.CAST:
        return source
    base, offset, strides = source
    if op.name == "memref.reinterpret_cast":
        return base, mixed(op, "offsets")[0], mixed(op, "strides")
    return base, _dot(b, offset, mixed(op, "offsets"), strides), [*map(b.mul, strides, mixed(op, "strides"))]


def _dot(b: Builder, start: Index, indices: Sequence[Index], strides: Sequence[Index]) -> Value:
    return reduce(b.add, map(b.mul, indices, strides), b.index(start))


def _address(b: Builder, op: Operation) -> Value | Declined:
    groups = operand_groups(op)
    (memref,) = groups["memref"]
    if (layout := _layout(b, memref)) is None:
        return Declined("its memref is not a view of a pointer")
    base, offset, strides = layout
    size = types.size(memref.type)
    return b.advance(b.advance(base, b.mul(offset, size)), b.mul(_dot(b, 0, groups["indices"], strides), size))


@rules.on("memref.load", "vector.load")
def load(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    if isinstance(address := _address(b, op), Declined):
        return address
    type = op.results[0].type
    if types.is_bool(type):
        return b.compare("ne", b.value("ptr.load", [address], types.like(type, types.i8)), 0)
    return b.value("ptr.load", [address], type)


@rules.on("memref.store", "vector.store")
def store(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    if isinstance(address := _address(b, op), Declined):
        return address
    value = op.operands[0]
    b.op("ptr.store", [b.cast(value, types.i8, signed=False) if types.is_bool(value.type) else value, address])
    return []
