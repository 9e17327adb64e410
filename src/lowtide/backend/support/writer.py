"""A builder for code that works on the records of `runtime.abi` and calls the C library."""

from collections.abc import Callable, Sequence

from lowtide.dialects import llvm, types
from lowtide.dialects.core import Type, Value
from lowtide.dialects.spec import Index
from lowtide.rewrite.builder import Builder, Operand
from lowtide.runtime.abi import Frame
from lowtide.target import Target

POINTER, WORD = llvm.POINTER, types.index
Functions = dict[str, tuple[Callable[..., Sequence[Value]], list[Type]]]
"""By name: what writes the body, and the types of the arguments."""


class Writer(Builder):
    target: Target

    def field(self, record: Value, offset: Index) -> Value:
        operands = [record, self.index(offset)]
        return self.value(
            "llvm.getelementptr", operands, POINTER, elem_type=types.i8, rawConstantIndices=(llvm.DYNAMIC_INDEX,)
        )

    def get(self, record: Value, offset: int, type: Type = WORD, ordering: str | None = None) -> Value:
        return self.value("llvm.load", [self.field(record, offset)], type, alignment=8, ordering=ordering)

    def set(self, record: Value, offset: int, value: Operand, ordering: str | None = None) -> None:
        self.op("llvm.store", [self.spread(value, WORD), self.field(record, offset)], alignment=8, ordering=ordering)

    def update(self, record: Value, offset: int, operation: str, value: Value, ordering: str = "monotonic") -> Value:
        operands = [self.field(record, offset), value]
        return self.value("llvm.atomicrmw", operands, value.type, bin_op=operation, ordering=ordering)

    def swap(self, record: Value, offset: int, old: Value, new: Index) -> Value:
        """Whether the field was `old`, and so has been replaced."""
        operands = [self.field(record, offset), old, self.index(new)]
        return self.compare("eq", self.value("rt.compare_exchange", operands, WORD, ordering="seq_cst"), old)

    def call(self, callee: str | Value, *arguments: Value, results: Sequence[Type] = ()) -> Sequence[Value]:
        if isinstance(callee, str):
            return self.op("llvm.call", [arguments], results, callee=callee).results
        return self.op("llvm.call", [[callee, *arguments]], results).results

    def is_set(self, value: Value) -> Value:
        """Whether a number is not 0, or a pointer not null."""
        return self.compare("ne", self.address(value) if value.type is POINTER else value, 0)

    def address(self, pointer: Value) -> Value:
        return self.value("llvm.ptrtoint", [pointer], WORD)

    def function(self, name: str) -> Value:
        return self.value("llvm.mlir.addressof", [], POINTER, global_name=name)

    def zeroed(self, size: int) -> Value:
        """New memory, or null."""
        return self.call("calloc", self.index(1), self.index(size), results=[POINTER])[0]

    def variable(self, name: str, size: int = 8) -> Value:
        return self.value("rt.variable", [], POINTER, symbol=f"lowtide.{name}", size=size)

    def arena(self, frame: Value, thread: Index) -> Value:
        return self.field(self.get(frame, Frame.ARENAS, POINTER), self.mul(thread, self.get(frame, Frame.ARENA_SIZE)))

    def run_programs(self, frame: Value, arena: Value, begin: Index, end: Index) -> Value:
        entry = self.get(frame, Frame.ENTRY, POINTER)
        return self.call(entry, frame, arena, self.index(begin), self.index(end), results=[WORD])[0]
