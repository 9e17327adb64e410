"""Builds what the code between dispatches does to a tensor in memory: element accesses, fills and copies."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

from lowtide.dialects import ptr, types
from lowtide.dialects.core import Type, Value
from lowtide.dialects.spec import Index
from lowtide.frontends.tensor.formulas import nodes
from lowtide.frontends.tensor.formulas.indices import flatten, place
from lowtide.frontends.tensor.formulas.nodes import ZERO, FlatBuffer, Formula
from lowtide.frontends.tensor.to_loops.kernel import DispatchWriter
from lowtide.frontends.tensor.to_loops.maps import write_map
from lowtide.rewrite.builder import Builder, simplest
from lowtide.rewrite.dynamic_tensors import dynamic, product
from lowtide.target import Target


def allocate(b: Builder, sizes: Sequence[Index], element: Type) -> Value:
    return b.value("rt.allocate", [product(b, [*sizes, types.size(element)])], ptr.POINTER)


def read(b: Builder, pointer: Value, type: Type) -> Value:
    return b.value("ptr.load", [pointer], type) if ptr.is_pointer(type) else DenseTensor(pointer, [], type).load(b, [])


def write(b: Builder, value: Value, pointer: Value) -> None:
    if ptr.is_pointer(value.type):
        b.op("ptr.store", [value, pointer])
    else:
        DenseTensor(pointer, [], value.type).store(b, value, [])


def _any(value: Index) -> Formula:
    value = simplest(value)
    return nodes.index(value) if isinstance(value, int) else nodes.node("input", value.type, (), value)


@dataclass(frozen=True)
class DenseTensor:
    """This is a tensor that lies at a pointer, in row-major order."""

    pointer: Value
    sizes: Sequence[Index]
    element: Type

    def parts(self, b: Builder, type: Type) -> list[Value]:
        """Returns the values that stand for it as a tensor of that type: its pointer and its dynamic sizes."""
        return [self.pointer, *dynamic(b, type, self.sizes)]

    def _cell(self, b: Builder, at: Sequence[Index]) -> Value:
        offset = reduce(lambda total, pair: b.add(b.mul(total, pair[1]), pair[0]), zip(at, self.sizes), b.index(0))
        return b.view(b.buffer_at(self.pointer, self.element), offset, [], [])

    def load(self, b: Builder, at: Sequence[Index]) -> Value:
        return b.load(self._cell(b, at), [])

    def store(self, b: Builder, value: Value, at: Sequence[Index]) -> None:
        b.store(value, self._cell(b, at), [])

    def _buffer(self, k: DispatchWriter) -> FlatBuffer:
        k.locate(buffer := FlatBuffer(self.element, ZERO), self.pointer)
        return buffer

    def fill(self, b: Builder, target: Target, value: Value) -> None:
        k = DispatchWriter(b, target)
        every = nodes.loop(k.known(product(b, self.sizes)))
        write_map(k, [every], (self._buffer(k), every, nodes.node("input", value.type, (), value)))

    def copied_to(self, b: Builder, target: Target, pointer: Value) -> "DenseTensor":
        flat = replace(self, sizes=[product(b, self.sizes)])
        replace(flat, pointer=pointer).insert(b, target, flat, [0], [0], [1])
        return replace(self, pointer=pointer)

    def insert(
        self,
        b: Builder,
        target: Target,
        source: "DenseTensor",
        axes: Sequence[int],
        offsets: Sequence[Index],
        strides: Sequence[Index],
    ) -> None:
        """Copies a tensor into a slice of this one. `axes` names the axes of this one along which the source runs."""
        k = DispatchWriter(b, target)
        loops = [nodes.loop(k.known(size)) for size in source.sizes]
        steps = dict(zip(axes, loops))
        at = [_any(offset) + steps.get(axis, ZERO) * _any(strides[axis]) for axis, offset in enumerate(offsets)]
        address = flatten(at, [*map(k.known, self.sizes)])
        write_map(k, loops, (self._buffer(k), address, nodes.load(source._buffer(k), place(loops))))
