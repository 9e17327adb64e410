"""Builds branches and loops that carry the values kept in registers, and that pass `errno` on from other threads."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from errno import EDOM
from functools import reduce

from lowtide.dialects import ptr, types
from lowtide.dialects.arith import constant
from lowtide.dialects.core import Value
from lowtide.frontends.c.emit.formulas import Cell, Iteration
from lowtide.frontends.c.emit.values import Evaluator
from lowtide.frontends.c.model.model import Access, Statement
from lowtide.frontends.c.schedule.plan import For, Mode, Node, Work
from lowtide.target import Target

Body = Callable[[Value], None]


def amount(e: Evaluator, work: Work) -> Value:
    """Computes an estimate of work at run time. It is capped before each product, so that it cannot overflow."""
    b = e.b
    return reduce(lambda total, line: b.mul(b.min(total, 1 << 30), e.length(line)), work.lines, b.index(work.cost))


class ControlFlow:
    def __init__(self, e: Evaluator, target: Target, flag: Value) -> None:
        """`flag` points to an i32 that gets the value for `errno`, if there is to be one."""
        self.e, self.b, self.target, self.flag = e, e.b, target, flag
        self.frames = [e.frame]
        self.in_vector = False
        self.parts: dict[Node, tuple[Value, Value]] = {}
        """The next loop for each of these nodes runs only one part of its iterations: which, and of how many."""

    def each_frame(self) -> Iterator[Iteration]:
        for frame in self.frames:
            self.e.frame = frame
            yield frame
        self.e.frame = self.frames[0]

    @contextmanager
    def using(self, frames: list[Iteration]) -> Iterator[None]:
        saved, self.frames, self.e.frame = self.frames, frames, frames[0]
        yield
        self.frames, self.e.frame = saved, saved[0]

    def changed_by(self, node: Node) -> list[tuple[Iteration, Cell]]:
        cells = dict.fromkeys(target.cell for each in node.statements for target in each.targets)
        return [(frame, cell) for frame in self.frames for cell in cells if cell in frame.registers]

    def state(self, slots: Sequence[tuple[Iteration, Cell]]) -> list[Value]:
        return [frame.registers[cell] for frame, cell in slots]

    def restore(self, slots: Sequence[tuple[Iteration, Cell]], values: Sequence[Value]) -> None:
        self.e.loaded = {}
        for (frame, cell), value in zip(slots, values, strict=True):
            frame.registers[cell] = value

    def when(self, condition: Value, node: Node, then: Callable[[], None]) -> None:
        if (known := constant(condition)) is not None:
            return then() if known else None
        e, slots = self.e, self.changed_by(node)

        def live() -> list[Value]:
            return [*self.state(slots), e.domain_error] if self.in_vector else self.state(slots)

        def taken() -> list[Value]:
            then()
            return live()

        before = live()
        after = self.b.branch(condition, taken, lambda: before)
        e.domain_error = after[-1] if self.in_vector else self.b.constant(0, types.i1)
        return self.restore(slots, after[: len(slots)])

    def repeat(self, node: Node, count: Value, threads: Work | None, body: Body) -> None:
        """Builds a loop that runs the body for each number from 0 up to `count`, on threads if their work is given."""
        b, slots = self.b, self.changed_by(node)
        if node in self.parts:
            part, parts = self.parts.pop(node)
            first, stop = (b.div(b.mul(count, n), parts) for n in (part, b.add(part, 1)))
            return self.repeat(node, b.sub(stop, first), None, lambda n: body(b.add(first, n)))
        if constant(count) == 1 and not threads:
            return body(b.index(0))
        if threads:
            is_vector = any(isinstance(n, For) and n.mode in (Mode.VECTOR, Mode.REDUCTION) for n in node.walk())
            share = b.div(amount(self.e, threads), b.mul(count, self.target.lanes // 2 if is_vector else 1))
            with b.parallel(count, share) as index, self.watching_errno(node.statements):
                self.restore([], [])
                body(index)
            return self.restore([], [])
        with b.loop(0, count, 1, self.state(slots)) as loop:
            self.restore(slots, loop.carried)
            body(loop.index)
            loop.next = self.state(slots)
        return self.restore(slots, loop.results)

    @contextmanager
    def promoting(self, accesses: Sequence[Access]) -> Iterator[None]:
        e = self.e
        promoted = [each for each in accesses if each.cell not in e.frame.registers]
        for frame in self.each_frame():
            frame.registers.update([(each.cell, e.value(each)) for each in promoted])
        yield
        for frame in self.each_frame():
            e.store(promoted, [frame.registers.pop(each.cell) for each in promoted])

    @contextmanager
    def watching_errno(self, statements: Sequence[Statement]) -> Iterator[None]:
        """Each thread has an `errno` of its own. This passes on what library calls put there, and restores it."""
        b = self.b
        if not any(each.needs_thread_errno for each in statements):
            yield
            return
        (errno,) = b.op("llvm.call", [[]], [ptr.POINTER], callee="__errno_location").results
        saved = b.value("ptr.load", [errno], types.i32, volatile_=True)
        b.op("ptr.store", [b.constant(0, types.i32), errno], volatile_=True)
        yield
        with b.when(b.compare("ne", code := b.value("ptr.load", [errno], types.i32, volatile_=True), 0)):
            b.op("ptr.store", [code, self.flag])
        b.op("ptr.store", [saved, errno], volatile_=True)

    def report_domain_error(self) -> None:
        b, e = self.b, self.e
        if not self.in_vector and constant(e.domain_error) != 0:
            with b.when(e.domain_error):
                b.op("ptr.store", [b.constant(EDOM, types.i32), self.flag])
            e.domain_error = b.constant(0, types.i1)
