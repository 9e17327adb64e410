"""Records which buffer holds each stored tensor, and when a buffer may be used again."""

from collections.abc import Sequence

from lowtide.codegen.memory.allocations import allocation
from lowtide.dialects import types
from lowtide.dialects.core import Operation, Type, Value, producer
from lowtide.frontends.triton.to_loops.demand import Demand
from lowtide.frontends.triton.to_loops.fusion import FusionPlan
from lowtide.frontends.triton.to_loops.layouts import Layouts, default_axis
from lowtide.rewrite.builder import Builder
from lowtide.target import CACHE_LINE

CONFLICTING_STRIDE = 512
"""Rows that are a multiple of this many bytes apart share too few cache sets, so they get a line of padding."""


def allocate(b: Builder, type: Type, axis: int | None = None, *, dense: bool = False) -> Value:
    """Allocates a buffer for a tensor type, contiguous along `axis`."""
    shape, size = types.shape(type), types.size(type)
    axis = default_axis(shape) if axis is None else axis
    strides, reach = [1] * len(shape), shape[axis]
    if not dense and reach * size % CONFLICTING_STRIDE == 0:
        reach += CACHE_LINE // size
    for other in reversed(range(len(shape))):
        if other != axis:
            strides[other], reach = reach, reach * shape[other]
    return b.value("memref.alloc", [], types.memref(shape, types.element(type), tuple(strides)))


class Buffers:
    def __init__(self, function: Operation) -> None:
        self.plan = FusionPlan(function)
        self.layouts = Layouts(function)
        self.demand = Demand(function)
        self._buffers: dict[Value, Value] = {}
        self._tensors_in: dict[Value, list[Value]] = {}

    def of(self, tensor: Value) -> Value | None:
        return self._buffers.get(tensor)

    def bind(self, tensors: Sequence[Value], buffer: Value) -> None:
        for tensor in tensors:
            self._buffers[tensor] = buffer
            self._tensors_in.setdefault(allocation(buffer), []).append(tensor)

    def is_free(self, buffer: Value, op: Operation) -> bool:
        """Returns whether `op` may write its result into the buffer."""
        tensors = self._tensors_in.get(allocation(buffer), ())
        now = self.plan.time[op]
        return allocation(buffer) is buffer and all(
            self.plan.is_dead_at(tensor, now if self._buffers[tensor] is buffer else now - 1) for tensor in tensors
        )

    def read_by(self, tensor: Value) -> set[Value]:
        """Returns the allocations that computing a tensor reads."""
        found, seen, stack = set(), {tensor}, [tensor]
        while stack:
            if buffer := self.of(value := stack.pop()):
                found.add(allocation(buffer))
            elif op := producer(value):
                operands = {v for inner in op.walk() for v in inner.operands if types.is_tensor(v.type)} - seen
                seen |= operands
                stack += operands
        return found
