"""A builder for code that works on the records of `runtime.abi` and calls the C library."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from lowtide.dialects import llvm, types
from lowtide.dialects.core import Type, Value
from lowtide.dialects.spec import Index
from lowtide.rewrite.builder import Builder, Operand
from lowtide.runtime.abi import Frame
from lowtide.target import Target

POINTER, WORD = llvm.POINTER, types.index
Functions = dict[str, tuple[Callable[..., Sequence[Value]], list[Type]]]
"""Maps a function's name to what writes its body and to the types of its arguments."""
_SYSTEM_CALLS = {
    "read": (0, 63),
    "close": (3, 57),
    "mmap": (9, 222),
    "munmap": (11, 215),
    "rt_sigprocmask": (14, 135),
    "sched_yield": (24, 124),
    "madvise": (28, 233),
    "getpid": (39, 172),
    "futex": (202, 98),
    "sched_getaffinity": (204, 123),
    "openat": (257, 56),
}
"""The number of each system call on x86-64 and on AArch64."""


class SupportBuilder(Builder):
    target: Target
    is_linked: bool
    """Whether the code will be linked into a user's program, and is not Python's own copy."""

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
        """Compares and exchanges a field atomically, and returns whether it was `old` and so has been replaced."""
        operands = [self.field(record, offset), old, self.index(new)]
        return self.compare("eq", self.value("rt.compare_exchange", operands, WORD, ordering="seq_cst"), old)

    def call(self, callee: str | Value, *arguments: Value, results: Sequence[Type] = ()) -> Sequence[Value]:
        if isinstance(callee, str):
            return self.op("llvm.call", [arguments], results, callee=callee).results
        return self.op("llvm.call", [[callee, *arguments]], results).results

    def is_set(self, value: Value) -> Value:
        """Returns whether a number is not 0, or a pointer not null."""
        return self.compare("ne", self.address(value) if value.type is POINTER else value, 0)

    def address(self, pointer: Value) -> Value:
        return self.value("llvm.ptrtoint", [pointer], WORD)

    def function(self, name: str) -> Value:
        return self.value("llvm.mlir.addressof", [], POINTER, global_name=name)

    def pointer(self, address: Value) -> Value:
        return self.value("llvm.inttoptr", [address], POINTER)

    def string(self, text: str) -> Value:
        return self.value("rt.string", [], POINTER, text=text)

    def on_stack(self, size: int) -> Value:
        return self.value("llvm.alloca", [self.index(size // 8)], POINTER, elem_type=types.i64)

    def system(self, name: str, *arguments: Index) -> Value:
        """Calls Linux directly, since a C program may have its own `read` or `getpid`. An error is negative."""
        words = [self.address(x) if isinstance(x, Value) and x.type is POINTER else x for x in arguments]
        words += [*[0] * (6 - len(words)), _SYSTEM_CALLS[name][0 if self.target.is_x86 else 1]]
        return self.value("rt.system_call", [[*map(self.index, words)]], WORD)

    @contextmanager
    def if_jumped_over(self, function: str, argument: Value) -> Iterator[None]:
        """In a linked program, has the function called if a signal handler leaves the code in the block by `longjmp`.

        glibc runs such a clean-up before it jumps. A second signal can make it run twice, or cut it short and redo it.
        """
        if not self.is_linked:
            yield
            return
        self.call("_pthread_cleanup_push", buffer := self.on_stack(32), self.function(function), argument)
        yield
        self.call("_pthread_cleanup_pop", buffer, self.zero(types.i32))

    def variable(self, name: str, size: int = 8) -> Value:
        return self.value("rt.variable", [], POINTER, symbol=f"lowtide.{name}", size=size)

    def arena(self, frame: Value, thread: Index) -> Value:
        return self.field(self.get(frame, Frame.ARENAS, POINTER), self.mul(thread, self.get(frame, Frame.ARENA_SIZE)))

    def run_programs(self, frame: Value, arena: Value, begin: Index, end: Index) -> Value:
        entry = self.get(frame, Frame.ENTRY, POINTER)
        return self.call(entry, frame, arena, self.index(begin), self.index(end), results=[WORD])[0]
