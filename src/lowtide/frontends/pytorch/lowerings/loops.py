"""Loops that change single elements of tensors in place, for the ops that no generic can express."""

from collections.abc import Callable, Sequence
from typing import Any

from lowtide.dialects import linalg
from lowtide.dialects.core import Value
from lowtide.frontends.pytorch.layouts import Size
from lowtide.frontends.pytorch.lowerings.function import Function
from lowtide.frontends.pytorch.lowerings.tensors import Tensor, moving, quotient
from lowtide.rewrite.dynamic_tensors import dynamic, empty, extract, insert
from lowtide.rewrite.terms import Term

PIECE = 256
"""A thread takes this many neighbouring columns at a time."""


class Arrays:
    """Some tensors, which the loops that are built through this carry and change. Every index must be in bounds."""

    def __init__(self, *tensors: Tensor) -> None:
        self.f, self._tensors, self._values = tensors[0].f, tensors, [x.stored() for x in tensors]

    @property
    def tensors(self) -> list[Tensor]:
        return [
            Tensor.of(self.f, self.f.tied(value, x.shape), x.dtype, x.shape)
            for value, x in zip(self._values, self._tensors)
        ]

    def _subscripts(self, number: int, at: Sequence[Term]) -> list[Value]:
        return [at[axis].value for axis in moving(self._tensors[number].shape)]

    def get(self, number: int, *at: Term) -> Term:
        return Term(self.f.b, extract(self.f.b, self._values[number], self._subscripts(number, at)))

    def set(self, number: int, x: Term, *at: Term) -> None:
        self._values[number] = insert(self.f.b, x.value, self._values[number], self._subscripts(number, at))

    def in_order(self, start: Term, stop: Term, body: Callable[..., Any], *carried: Term, step: Any = 1) -> list[Term]:
        """Runs a loop. `body` gets the index and any carried numbers, and returns their next values."""
        b, first = self.f.b, len(self._values)
        with b.loop(start.value, stop.value, step, [*self._values, *(x.value for x in carried)]) as loop:
            self._values = [*loop.carried[:first]]
            results = body(Term(b, loop.index), *(Term(b, x) for x in loop.carried[first:]))
            loop.next = [*self._values, *(x.value for x in results or ())]
        self._values = [*loop.results[:first]]
        return [Term(b, x) for x in loop.results[first:]]

    def when(self, condition: Term, body: Callable[[], object]) -> None:
        before = [*self._values]

        def taken() -> list[Value]:
            body()
            return self._values

        self._values = [*self.f.b.branch(condition.value, taken, lambda: before)]

    def independently(self, length: Term, body: Callable[[Term], object]) -> None:
        """Runs a loop whose iterations touch different elements: on threads, or in vectors if it is inside another."""
        self.in_order(self.f.index(0), length, lambda index: body(index) and None)
        linalg.mark(self._values[0].owner, linalg.INDEPENDENT)

    def by_columns(self, outer: Size, inner: Size, body: Callable[[Term, Callable[..., None]], object]) -> None:
        """Shares the columns of some matrices among threads.

        `body` gets a matrix's number, and a function that calls its argument for each column of the thread's share.
        """
        f, pieces = self.f, quotient(inner + PIECE - 1, PIECE)

        def task(number: Term) -> None:
            first = number.apply("arith.remui", f.index(pieces)) * PIECE if pieces != 1 else f.index(0)

            def columns(visit: Callable[[Term], object]) -> None:
                if inner == 1:
                    visit(first)
                else:
                    self.independently((f.index(inner) - first).apply("arith.minsi", PIECE), lambda i: visit(first + i))

            body(number.apply("arith.divui", f.index(pieces)), columns)

        self.independently(f.index(outer * pieces), task)


def unread(f: Function, shape: Sequence[Size], dtype: Any) -> Tensor:
    """Returns a tensor that is not cleared. The caller writes all of its elements, and reads none before that."""
    type, sizes = f.type_of(tuple(shape), dtype)
    linalg.mark(op := f.b.op("tensor.empty", [dynamic(f.b, type, sizes)], [type]), linalg.UNREAD)
    return Tensor.of(f, op.results[0], dtype, shape)


def blank(f: Function, shape: Sequence[Size], dtype: Any) -> Tensor:
    return Tensor.of(f, empty(f.b, *f.type_of(tuple(shape), dtype)), dtype, shape)
