"""Builds the scalar form of an op that treats each element of its tensors alike."""

from collections.abc import Sequence

from lowtide.dialects import types
from lowtide.dialects.core import Operation, Value
from lowtide.dialects.spec import prop
from lowtide.rewrite.builder import Builder


def scalar_op(b: Builder, op: Operation, operands: Sequence[Value]) -> Sequence[Value]:
    """Builds what an elementwise op, gather or scatter does to one element."""
    if op.name == "ptr.gather":
        pointer, mask, other = operands
        volatile = prop(op, "volatile_")
        return b.branch(mask, lambda: [b.value("ptr.load", [pointer], other.type, volatile_=volatile)], lambda: [other])
    if op.name == "ptr.scatter":
        value, pointer, mask = operands
        with b.when(mask):
            b.op("ptr.store", [value, pointer])
        return []
    return b.remake(op, operands, [types.element(type) for type in op.result_types])
