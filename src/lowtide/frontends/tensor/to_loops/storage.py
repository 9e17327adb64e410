"""Decides where each tensor between dispatches lives, and tracks which block owns its storage.

A tensor's storage is one of:

- *borrowed*: an argument, or storage of an enclosing block. It is never written.
- a place in the function's one arena, if its size is static and it ends in the block that made it.
- the caller's memory, if it ends as a result that the caller has room for; `results` says when.
- a block from `rt.allocate` otherwise. Loops and branches take and give only such blocks.

The op that uses owned storage last may take it over: to change it in place, or to pass it on. Any other gets a copy.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from lowtide.codegen.memory.places import Places
from lowtide.dialects import control, ptr, types
from lowtide.dialects.core import (
    Block,
    Operation,
    Type,
    Value,
    terminator,
)
from lowtide.dialects.spec import Index, is_terminator
from lowtide.frontends.tensor.dispatch.lifetimes import Lifetimes, origin, updated
from lowtide.frontends.tensor.to_loops import tensor_memory
from lowtide.frontends.tensor.to_loops.results import Results
from lowtide.frontends.tensor.to_loops.tensor_memory import DenseTensor
from lowtide.rewrite import shape_analysis
from lowtide.rewrite.builder import Builder
from lowtide.target import Target


def _is_dynamic(type: Type) -> bool:
    return types.DYNAMIC in types.shape(type)


def lowered_types(type: Type) -> list[Type]:
    """Returns the types that a value is lowered to: a tensor becomes a pointer and its dynamic sizes."""
    return [ptr.POINTER, *[types.index] * types.shape(type).count(types.DYNAMIC)] if types.is_tensor(type) else [type]


class TensorStorage:
    def __init__(self, b: Builder, function: Operation, target: Target) -> None:
        self.b, self.target = b, target
        self.places, self.plan = Places(function), Results(function)
        self.arena: Value
        self.results: list[Value]
        """These point to the arena and to the caller's memory for each result. The function's prologue sets them."""
        self.values: dict[Value, Value] = {}
        """This maps each scalar to its new value, and the origin of each tensor to its pointer."""
        self.dims: dict[Value, Sequence[Index]] = {}
        """This has the sizes of the tensors whose producers do not list them as operands."""
        self.lifetimes = Lifetimes(Block())
        self.owned: dict[Value, bool] = {}
        """This maps each tensor that the current block owns to whether its storage must be released."""

    @contextmanager
    def scope(self, block: Block, owned: dict[Value, bool]) -> Iterator[None]:
        """Enters a block that starts out owning some tensors, and releases what it still owns at its end."""
        saved = self.owned, self.lifetimes
        self.owned, self.lifetimes = owned, Lifetimes(block)
        self._release([*owned], None)
        yield
        self._release([*self.owned], terminator(block))
        self.owned, self.lifetimes = saved

    def sizes(self, tensor: Value) -> list[Index]:
        listed = shape_analysis.explicit_sizes(tensor)
        while listed is None and (like := shape_analysis.same_shape_operand(tensor)):
            tensor = like
        return [*self.dims[tensor]] if listed is None else self.mapped(listed)

    def mapped(self, entries: Sequence[Index]) -> list[Index]:
        return [entry if isinstance(entry, int) else self.values[entry] for entry in entries]

    def dense(self, tensor: Value) -> DenseTensor:
        return DenseTensor(self.values[origin(tensor)], self.sizes(tensor), types.element(tensor.type))

    def bind(self, old: Sequence[Value], parts: Sequence[Value]) -> dict[Value, bool]:
        """Binds old values to their lowered parts, and returns the tensors among them as storage to release."""
        rest = iter(parts)
        for value in old:
            self.values[value] = next(rest)
            self.dims[value] = [next(rest) if size == types.DYNAMIC else size for size in types.shape(value.type)]
        return {value: True for value in old if types.is_tensor(value.type)}

    def allocate(self, op: Operation, tensor: Value) -> DenseTensor:
        """Allocates storage for a result of the op: in the caller's memory, on the heap or in the arena."""
        (_, last), sizes, element = self.lifetimes.final_use(tensor), self.sizes(tensor), types.element(tensor.type)
        number = self.plan.destination_of(tensor)
        moves = last is not None and (is_terminator(last) or (last.name in control.STRUCTURED and not updated(last)))
        self.owned[tensor] = number is None and (moves or _is_dynamic(tensor.type))
        if number is not None:
            pointer = self.results[number]
        elif self.owned[tensor]:
            pointer = tensor_memory.allocate(self.b, sizes, element)
        else:
            size = types.count(tensor.type) * types.size(element)
            pointer = self.b.advance(self.arena, self.places.take(size, op, last or op))
        self.values[tensor] = pointer
        return DenseTensor(pointer, sizes, element)

    def transfer(self, op: Operation, values: Sequence[Value]) -> list[Value]:
        """Returns the lowered parts of values.

        Each tensor is moved or copied to a heap block that the receiver owns.
        """
        parts = []
        for value in values:
            if not types.is_tensor(value.type):
                parts.append(self.values[value])
                continue
            dense = self.dense(value)
            if self.owned.get(origin(value)) and self.lifetimes.may_take(op, origin(value)):
                del self.owned[origin(value)]
            else:
                dense = dense.copied_to(self.b, self.target, tensor_memory.allocate(self.b, dense.sizes, dense.element))
            parts += dense.parts(self.b, value.type)
        return parts

    def _release(self, candidates: Sequence[Value], op: Operation | None) -> None:
        for storage in candidates:
            if self.lifetimes.last.get(storage, op) is op and self.owned.pop(storage, False):
                self.b.op("rt.release", [self.values[storage]])

    def release_after(self, op: Operation) -> None:
        """Releases the heap blocks that no op after this one uses."""
        self._release([*self.lifetimes.used[op], *op.results], op)

    def give_to_branch(self, op: Operation) -> dict[Value, bool]:
        """Gives up the heap blocks that an `scf.if` with results uses last, and returns them for each side to own."""
        used = self.lifetimes.used[op] if op.results else ()
        return {x: self.owned.pop(x) for x in used if self.owned.get(x) and self.lifetimes.may_take(op, x)}

    def take_or_copy(self, op: Operation) -> None:
        """Gives each result of an op that works in place the storage of its operand, or else a copy of that."""
        for whole, result in updated(op):
            self.dims[result] = self.sizes(whole)
            if origin(whole) in self.owned and self.lifetimes.may_take(op, origin(whole)):
                self.owned[result], self.values[result] = self.owned.pop(origin(whole)), self.values[origin(whole)]
            else:
                self.dense(whole).copied_to(self.b, self.target, self.allocate(op, result).pointer)
