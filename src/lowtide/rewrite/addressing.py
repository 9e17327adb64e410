"""Where the elements of a strided view are, and the `ptr` ops that reach them. A bool takes a byte in memory."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

from lowtide.dialects import types
from lowtide.dialects.core import Operation, Type, Value
from lowtide.dialects.llvm_types import allocation_size
from lowtide.dialects.spec import Index, mixed, operand, prop, variadic
from lowtide.rewrite.builder import Builder

ACCESSES = ("memref.load", "memref.store", "vector.load", "vector.store")
VIEWS = ("memref.reinterpret_cast", "memref.subview", "memref.cast")


@dataclass(frozen=True)
class Layout:
    """Describes a strided view by its base, offset, strides and sizes. The offset and strides count elements."""

    base: Value
    offset: Index = 0
    strides: Sequence[Index] = ()
    sizes: Sequence[Index] = ()

    def through(self, b: Builder, view: Operation) -> "Layout":
        """Returns the layout of the view that one of the `VIEWS` ops takes of this one."""
        if view.name == "memref.cast":
            return self
        offsets, sizes, strides = (mixed(view, name) for name in ("offsets", "sizes", "strides"))
        if view.name == "memref.reinterpret_cast":
            return Layout(self.base, offsets[0], strides, sizes)
        offset, kept = _dot(b, self.offset, offsets, self.strides), kept_axes(view, view.results[0].type)
        steps = [b.mul(self.strides[axis], strides[axis]) for axis in kept]
        return replace(self, offset=offset, strides=steps, sizes=[sizes[axis] for axis in kept])

    def address(self, b: Builder, memref: Type, indices: Sequence[Index]) -> Value:
        size = allocation_size(types.element(memref))
        first = b.advance(self.base, b.mul(self.offset, size))
        return b.advance(first, b.mul(_dot(b, 0, indices, self.strides), size))

    def access(self, b: Builder, op: Operation) -> Sequence[Value]:
        """Emits the `ptr` load or store for one of the `ACCESSES` ops."""
        address = self.address(b, operand(op, "memref").type, variadic(op, "indices"))
        hints = {"nontemporal": prop(op, "nontemporal") or None, "alignment": prop(op, "alignment")}
        if not op.results:
            value = operand(op, "value")
            stored = b.cast(value, types.i8, signed=False) if types.is_bool(value.type) else value
            return b.op("ptr.store", [stored, address], **hints).results
        if types.is_bool(type := op.results[0].type):
            return [b.compare("ne", b.value("ptr.load", [address], types.like(type, types.i8), **hints), 0)]
        return [b.value("ptr.load", [address], type, **hints)]


def _dot(b: Builder, start: Index, indices: Sequence[Index], strides: Sequence[Index]) -> Value:
    return reduce(b.add, map(b.mul, indices, strides), b.index(start))


def kept_axes(slice: Operation, part: Type) -> list[int]:
    """Returns the axes that a slice keeps.

    It may drop those of size 1, and which of them it drops changes no address.
    """
    wanted, kept = types.shape(part), list[int]()
    for axis, size in enumerate(prop(slice, "static_sizes")):
        if wanted[len(kept) : len(kept) + 1] == (size,):
            kept.append(axis)
    return kept
