"""Provides the builder for a dispatch's loops, which knows formulas and the memory behind their buffers."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from lowtide.dialects import ptr, types
from lowtide.dialects.core import Type, Value
from lowtide.dialects.spec import Index
from lowtide.frontends.tensor.formulas.indices import digits, divide, product, substitute
from lowtide.frontends.tensor.formulas.nodes import ZERO, FlatBuffer, Formula, cost, index, loop, size
from lowtide.frontends.tensor.formulas.writer import Writer
from lowtide.rewrite.builder import Builder, simplest
from lowtide.rewrite.loops import each_lane
from lowtide.target import Target

Store = tuple[FlatBuffer, Formula, Formula]
"""A store is a buffer, an index into it, and the value to write."""


class DispatchWriter(Writer):
    def __init__(self, b: Builder, target: Target) -> None:
        super().__init__(b, lambda buffer, at: b.load(self.memory[buffer], [at]))
        self.target = target
        self.memory: dict[FlatBuffer, Value] = {}
        self.pointers: dict[FlatBuffer, Value] = {}
        self.is_threaded = False
        """This is true while the builder is inside the parallel loop."""

    def locate(self, buffer: FlatBuffer, pointer: Value) -> None:
        self.pointers[buffer] = pointer
        self.memory[buffer] = self.row(pointer, buffer.element)

    def row(self, pointer: Value, element: Type) -> Value:
        """Returns a one-dimensional view of the elements that start at a pointer."""
        return self.b.view(self.b.buffer_at(pointer, element), 0, [self.b.index(0)], [1])

    def pointer(self, buffer: FlatBuffer, at: Formula) -> Value:
        return self.b.advance(self.pointers[buffer], self(at * types.size(buffer.element)))

    def or_zeros(self, pointer: Value, tests: Sequence[Value], size: int) -> Value:
        """Returns the pointer if the tests hold, and otherwise one to that many bytes of zeros."""
        if not tests:
            return pointer
        zeros = self.b.value("rt.variable", [], ptr.POINTER, symbol=f"zeros.{size}", size=size)
        return self.b.select(self.b.all(*tests), pointer, zeros)

    def scratch(self, element: Type, count: int) -> FlatBuffer:
        buffer = FlatBuffer(element, index(count))
        self.memory[buffer] = self.b.value("memref.alloc", [], types.memref((count,), element, (1,)))
        return buffer

    def length(self, formula: Formula) -> Index:
        return self(formula) if formula.static is None else formula.static

    def known(self, value: Index) -> Formula:
        """Wraps an index as a formula. The caller guarantees that it is not negative."""
        return size(simplest(value))

    def store(self, stores: Sequence[Store]) -> None:
        for (buffer, at, _), value in zip(stores, self.all([value for _, _, value in stores])):
            self.b.store(value, self.memory[buffer], [self(at)])

    def work(self, formulas: Sequence[Formula], elements: Formula) -> Formula:
        """Estimates the cost of computing the formulas for that many elements, in vector operations."""
        return divide(elements + self.target.lanes - 1, self.target.lanes)[0] * (cost(*formulas) + 1)

    @contextmanager
    def each(self, loops: Sequence[Formula], work: Formula) -> Iterator[None]:
        """Iterates over some loops: on threads, or serially if the builder is already inside the parallel loop."""
        b, total = self.b, self.length(product([each.length for each in loops]))
        if self.is_threaded:
            with b.loops([self.length(each.length) for each in loops]) as at, self.given(dict(zip(loops, at))):
                yield
            return
        self.is_threaded = True
        with b.parallel(total, self(work)) as number:
            at = self.all([*digits(self.known(number), loops).values()])
            with self.given(dict(zip(loops, at))):
                yield
        self.is_threaded = False

    @contextmanager
    def lanes(
        self, loop: Formula, length: Index, at_most: int | None = None, *, masked: bool = False
    ) -> Iterator[None]:
        with each_lane(self.b, length, at_most, masked=masked) as lane, self.given({loop: lane}):
            yield

    @contextmanager
    def vectors(self, length: Index) -> Iterator[Formula]:
        """Yields an index whose lanes are one register wide, for a body that has no registers to be unrolled with."""
        pieces = StripMined(loop(self.known(length)), self.target.lanes)
        with self.each([pieces.piece], ZERO), self.lanes(pieces.lane, pieces.live(self), pieces.most):
            yield pieces.start + pieces.lane


class StripMined:
    """This strip-mines a loop into pieces of at most `most` iterations: `whole = piece * most + lane`."""

    def __init__(self, whole: Formula, most: int) -> None:
        length = whole.length.static
        self.most = most if length is None else min(most, max(length, 1))
        self.whole, self.lane = whole, loop(self.most)
        self.piece = loop(divide(whole.length + self.most - 1, self.most)[0])
        self.start = ZERO if self.piece.length.static == 1 else self.piece * self.most

    def rewritten(self, formulas: Sequence[Formula]) -> list[Formula]:
        return substitute(formulas, {self.whole: self.start + self.lane})

    def live(self, k: DispatchWriter) -> Index:
        """Returns the length of the current piece, which is less than `most` only for the last."""
        if self.piece.length * self.most is self.whole.length:
            return self.most
        return simplest(k.b.min(k(self.whole.length - self.start), self.most))
