"""Decides what each access means for the order between programs."""

from functools import cached_property

from lowtide.dialects import tt
from lowtide.dialects.core import Operation, walk
from lowtide.dialects.spec import operand, prop
from lowtide.frontends.triton.addresses.origins import Origins, written
from lowtide.runtime.checked.layout import Access


def _is_volatile(op: Operation) -> bool:
    return bool(prop(op, "isVolatile"))


def _observes(op: Operation) -> bool:
    is_atomic = op.name.startswith("tt.atomic") or _is_volatile(op)
    return op.name == "tt.atomic_poll" or (is_atomic and any(result.uses for result in op.results))


class Orderings:
    """Reads atomics by their `sem` and `scope`.

    Kernels also signal with a plain store that a volatile load waits for, so those count as a release and an acquire.
    """

    def __init__(self, function: Operation, origins: Origins) -> None:
        self._origins, self._accesses = origins, walk(function, *tt.ACCESSES)
        self._observers = [op for op in self._accesses if _observes(op)]

    def of(self, op: Operation) -> Access:
        access = Access.WRITES if written(op) else Access(0)
        if self._semantics(op) is None:
            return access
        access |= Access.ATOMIC
        if _observes(op):
            access |= Access.OBSERVES
        if op in self._acquires:
            access |= Access.ACQUIRES
        if written(op) and self._semantics(op) in ("release", "acq_rel") and self._meets(op, self._acquires):
            access |= Access.RELEASES
        return access

    def _meets(self, op: Operation, others: list[Operation]) -> bool:
        return any(self._origins.may_alias(operand(op, "ptr"), operand(other, "ptr")) for other in others)

    def _semantics(self, op: Operation) -> str | None:
        """Returns how an access orders different programs, or None if it is not atomic."""
        if op.name.startswith("tt.atomic"):
            return "relaxed" if prop(op, "scope") == "cta" else str(prop(op, "sem"))
        if op.name == "tt.load":
            return "acquire" if _is_volatile(op) else None
        flags = (self._origins.of(operand(load, "ptr")) for load in self._observers if _is_volatile(load))
        return "release" if any(flag & self._origins.of(operand(op, "ptr")) for flag in flags) else None

    @cached_property
    def _acquires(self) -> list[Operation]:
        """Lists the acquires that count.

        A kernel that never looks at an atomic's result cannot know which program came first, so the order that this run
        happens to have proves nothing.
        """
        acquires = (op for op in self._accesses if self._semantics(op) in ("acquire", "acq_rel"))
        return [op for op in acquires if self._meets(op, self._observers)]
