"""Where the elements of a strided view are, and the `ptr` ops that reach them. A bool takes a byte in memory."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from lowtide.dialects import types
from lowtide.dialects.arith import signed
from lowtide.dialects.core import Operation, Type, Value
from lowtide.dialects.llvm_types import allocation_size
from lowtide.dialects.spec import Index, mixed, operand, prop, variadic
from lowtide.rewrite.builder import Builder, simplest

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
        steps = [_product(b, self.strides[axis], strides[axis]) for axis in kept]
        return replace(self, offset=offset, strides=steps, sizes=[sizes[axis] for axis in kept])

    def address(self, b: Builder, memref: Type, indices: Sequence[Index]) -> Value:
        size = allocation_size(types.element(memref))
        first = _advance(b, self.base, _product(b, self.offset, size))
        return _advance(b, first, _product(b, _dot(b, 0, indices, self.strides), size))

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


# These fold static numbers in Python, where the builder would make an op for each number and intermediate result.


def _advance(b: Builder, pointer: Value, bytes: Index) -> Value:
    return pointer if bytes == 0 else b.advance(pointer, bytes)


def _product(b: Builder, x: Index, y: Index) -> Index:
    x, y = simplest(x), simplest(y)
    if isinstance(x, int) and isinstance(y, int):
        return signed(x * y, types.index)
    return 0 if 0 in (x, y) else y if x == 1 else x if y == 1 else b.mul(x, y)


def _sum(b: Builder, x: Index, y: Index) -> Index:
    if isinstance(x, int) and isinstance(y, int):
        return signed(x + y, types.index)
    return y if x == 0 else x if y == 0 else b.add(x, y)


def _dot(b: Builder, start: Index, indices: Sequence[Index], strides: Sequence[Index]) -> Index:
    for index, stride in zip(indices, strides):
        start = _sum(b, start, _product(b, index, stride))
    return start


def kept_axes(slice: Operation, part: Type) -> list[int]:
    """Returns the axes that a slice keeps.

    It may drop those of size 1, and which of them it drops changes no address.
    """
    wanted, kept = types.shape(part), list[int]()
    for axis, size in enumerate(prop(slice, "static_sizes")):
        if wanted[len(kept) : len(kept) + 1] == (size,):
            kept.append(axis)
    return kept
