"""A builder for code that works on the monitor's records."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from lowtide.backend.support.writer import WORD, SupportBuilder
from lowtide.dialects import types
from lowtide.dialects.core import Type, Value
from lowtide.rewrite.terms import Term
from lowtide.runtime.checked.layout import ADDRESS_BITS, Argument, Failure, Monitor


class MonitorBuilder(SupportBuilder):
    """Holds addresses as words, so that they take part in the arithmetic of `Term`."""

    def term(self, value: Term | Value | int) -> Term:
        return value if isinstance(value, Term) else Term(self, self.index(value) if isinstance(value, int) else value)

    def read(self, address: Term, type: Type = WORD) -> Term:
        return Term(self, self.value("llvm.load", [self.pointer(address.value)], type, alignment=1))

    def write(self, address: Term, value: Term | int) -> None:
        self.op("llvm.store", [self.term(value).value, self.pointer(address.value)], alignment=1)

    def invoke(self, callee: str | Value, *arguments: Term | int, results: Sequence[Type] = ()) -> list[Term]:
        return [*map(self.term, self.call(callee, *(self.term(each).value for each in arguments), results=results))]

    def loop_while(
        self, initial: Sequence[Term | int], test: Callable[..., Term], step: Callable[..., Sequence[Term]]
    ) -> list[Term]:
        last = self.repeat(
            [self.term(each).value for each in initial],
            lambda *values: test(*map(self.term, values)).value,
            lambda *values: [each.value for each in step(*map(self.term, values))],
        )
        return [*map(self.term, last)]


def negated(condition: Term) -> Term:
    return condition ^ 1


def has(word: Term, flags: int) -> Term:
    """Returns whether a word has all of some flags."""
    return (word & int(flags)).equals(int(flags))


def untagged(tagged: Term) -> Term:
    return tagged & (1 << ADDRESS_BITS) - 1


@dataclass(frozen=True)
class Record:
    b: MonitorBuilder
    address: Term

    def __getitem__(self, field: int) -> Term:
        return self.b.read(self.address + int(field))

    def __setitem__(self, field: int, value: Term | int) -> None:
        self.b.write(self.address + int(field), value if isinstance(value, Term) else int(value))


class State(Record):
    """Wraps the monitor's own record."""

    def argument(self, tagged: Term) -> Record:
        return Record(self.b, self[Monitor.ARGUMENTS] + (tagged >> ADDRESS_BITS) * int(Argument.SIZE))

    @contextmanager
    def each_run(self) -> Iterator[tuple[Term, Term, Term]]:
        """Loops over the current access, and gives each run's tagged address, its bytes, and where they are saved."""
        b, runs = self.b, self[Monitor.RUNS]
        with b.loop(0, self[Monitor.RUN_COUNT].value, 1, [self[Monitor.SAVED].value]) as loop:
            run, saved = runs + b.term(loop.index) * 16, b.term(loop.carried[0])
            size = b.read(run + 8)
            yield b.read(run), size, saved
            loop.next = [(saved + size).value]

    def fail_if(self, condition: Term, failure: Failure, *details: Term) -> None:
        """Reports a failure, unless there has been one. The details fill the fields that follow `FAILURE`."""
        with self.b.when(condition.value), self.b.when(self[Monitor.FAILURE].equals(0).value):
            self[Monitor.FAILURE] = failure
            for field, detail in zip((Monitor.FAILED_ADDRESS, Monitor.FAILED_STAMP, Monitor.OTHER_STAMP), details):
                self[field] = detail

    def may_go_on(self) -> Term:
        return self[Monitor.FAILURE].equals(0).cast(types.i64, signed=False)


def function(fill: Callable[..., Term | None], words: int) -> tuple[Callable[..., Sequence[Value]], list[Type]]:
    """Returns a row of a table of functions, for one that takes the monitor's record and then some words."""

    def body(b: Any, monitor: Value, *arguments: Value) -> Sequence[Value]:
        result = fill(b, State(b, b.term(monitor)), *map(b.term, arguments))
        return [] if result is None else [result.value]

    return body, [WORD] * (1 + words)
