"""Keeps the promise of code that accumulates without locks: that no two threads update the same memory.

Within a launch, either one thread does all the work, or every thread but the first adds into a copy of its own, and the
copies are merged at the end. Between launches, each claims the storage that its atomics may touch.
"""

import ctypes
import os
import struct
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from lowtide.runtime.abi import Accumulation, Accumulator, Slot

LOCKED_UPDATE, MERGED_ELEMENT, MERGED_COPY = 8, 4, 15_000
"""In the units of `codegen.costs`, what a locked update of an element costs, and what merging a copy does."""

Span = tuple[int, int]
_slot = struct.Struct("3q")


def storage(slots: bytes, index: int) -> Span:
    _, start, size = _slot.unpack_from(slots, index * Slot.SIZE)
    return start, start + size


def threads_without_locks(code: Accumulation, slots: bytes, programs: int, most: int) -> int:
    """Returns the number of threads that is quickest without locks, or 0 if `most` threads with locks are quicker."""
    work, merge = programs * code.work, 0
    for each in code.accumulators:
        address, start, size = _slot.unpack_from(slots, each.argument * Slot.SIZE)
        element = int(each.dtype[1:] or 0)
        is_mergeable = element and (address - start) % element == 0
        merge += size // element * MERGED_ELEMENT + MERGED_COPY if is_mergeable else work
    best = min(max(round((work / merge) ** 0.5), 1), most)
    locked = (work + programs * code.updates * LOCKED_UPDATE) / most
    return best if work / best + (best - 1) * merge <= locked else 0


@contextmanager
def private_copies(accumulators: Sequence[Accumulator], slots: bytes, threads: int) -> Iterator[list[bytearray]]:
    """Gives the slots for each thread, and afterwards merges what the threads have changed in their copies."""
    own, merges = [bytearray(slots) for _ in range(threads)], []
    for each in accumulators if threads > 1 else ():
        address, start, size = _slot.unpack_from(slots, offset := each.argument * Slot.SIZE)
        dtype = np.dtype(each.dtype)
        shared = np.frombuffer((ctypes.c_char * size).from_address(start), dtype, size // dtype.itemsize)
        empty = np.array(each.identity).astype(dtype)
        for thread in own[1:]:
            copy = np.full(len(shared), empty)
            base = copy.__array_interface__["data"][0]
            _slot.pack_into(thread, offset, base + address - start, base, copy.nbytes)
            merges.append((getattr(np, each.function), shared, copy, empty))
    try:
        yield own
    finally:
        with np.errstate(all="ignore"):
            for function, shared, copy, empty in merges:
                bits = f"i{copy.itemsize}"
                function(shared, copy, out=shared, where=copy.view(bits) != empty.view(bits))


class Claims:
    """Holds the storage that launches with atomics are using at the moment."""

    def __init__(self) -> None:
        self._forget()
        os.register_at_fork(after_in_child=self._forget)

    def _forget(self) -> None:
        self._changed, self._held = threading.Condition(), list[tuple[Sequence[Span], bool]]()

    @contextmanager
    def hold(self, spans: Sequence[Span], wants_exclusive: bool) -> Iterator[bool]:
        """Says whether the launch has the storage to itself. It waits only for one that has, which never waits."""
        with self._changed:
            while any(others := self._others(spans)):
                self._changed.wait()
            self._held.append(claim := (spans, wants_exclusive and not others))
        try:
            yield claim[1]
        finally:
            with self._changed:
                self._held.remove(claim)
                self._changed.notify_all()

    def _others(self, spans: Sequence[Span]) -> list[bool]:
        """Returns, for each claim that overlaps the spans, whether it is exclusive."""
        return [
            is_exclusive
            for held, is_exclusive in self._held
            if any(max(x[0], y[0]) < min(x[1], y[1]) for x in held for y in spans)
        ]
