"""A compiled kernel, and its launch."""

import _signal  # type: ignore[import-not-found]
import ctypes
import itertools
import signal
import struct
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from lowtide.errors import Error, located
from lowtide.runtime import abi, threads
from lowtide.runtime.abi import ALL_MEMORY, ASSUMPTIONS, ENTRY, INTERRUPTED, Arena, Executable, Frame, Site, Slot
from lowtide.runtime.accumulators import Claims, private_copies, storage, threads_without_locks
from lowtide.runtime.loader import Library
from lowtide.settings import MAX_THREADS

MAX_GRID = 2**31 - 1
SHARED_BYTES = 1 << 18
"""A lone program is shared among threads if the storage that it writes is at least this large."""

_ALL_MEMORY = struct.pack("3q", 0, *ALL_MEMORY)
_pack_header = struct.Struct(f"{(Frame.SLOTS - Slot.SIZE) // 8}q{Slot.SIZE}s").pack
_arenas, _workspaces = threads.Arenas(), threads.Arenas()
_claims = Claims()
_numbers = itertools.count()
_getsignal = _signal.getsignal
"""The raw form of `signal.getsignal`, whose conversion to an enum would add a tenth to a short launch."""


def wants_interrupts() -> bool:
    """Returns whether Ctrl-C would raise `KeyboardInterrupt` here. Any other handler expects the launch to finish."""
    is_main = threading.get_ident() == threading.main_thread().ident
    return is_main and _getsignal(signal.SIGINT) is signal.default_int_handler


class Support:
    """Holds the loaded code of `backend.support`."""

    def __init__(self, code: bytes) -> None:
        library = Library(code, *abi.SUPPORT)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(library))  # The workers outlive the interpreter.
        self.addresses = {name: library.address(name) for name in abi.SUPPORT}
        self.launch = ctypes.CFUNCTYPE(ctypes.c_int64)(self.addresses["lowtide_launch"])
        """This takes the bytes of a frame. Declaring that to ctypes would only cost time."""


class Variant:
    """Holds the kernel as compiled under some assumptions."""

    def __init__(self, executable: Executable, assumptions: frozenset[str], imports: Mapping[str, int] = {}) -> None:
        self.executable, self.assumptions = executable, assumptions
        self.library = Library(executable.code, ENTRY, imports=imports)
        self.entry = self.library.address(ENTRY)
        self.arena_size = threads.arena_size(executable.scratch)
        self.work = max(executable.work, 1)
        self.grain = max(abi.CHUNK_WORK // self.work, 1)


@dataclass(frozen=True)
class Stop:
    program: int
    site: Site
    details: tuple[int, int]
    slots: bytes = b""
    """The slots of the thread that stopped, if they may differ from the launch's."""


class Kernel:
    def __init__(self, name: str, build: Callable[[frozenset[str]], Executable], support: Support) -> None:
        """`build` compiles the kernel under some assumptions. It is called again if a launch breaks one."""
        self.name, self._build, self._support = name, build, support
        self.number = next(_numbers)
        self._variants: dict[frozenset[str], Variant] = {}

    @cached_property
    def first(self) -> Variant:
        """Compiles the kernel under every assumption. A run that stands in for a GPU never needs this."""
        return self._variant(ASSUMPTIONS)

    @cached_property
    def written(self) -> Sequence[int]:
        return self.first.executable.written

    @cached_property
    def accumulators(self) -> Sequence[int]:
        return self.first.executable.atomic if self.first.executable.accumulation else ()

    def _variant(self, assumptions: frozenset[str]) -> Variant:
        if assumptions not in self._variants:
            self._variants[assumptions] = Variant(self._build(assumptions), assumptions)
        return self._variants[assumptions]

    def launch(
        self,
        x: int,
        y: int,
        z: int,
        slots: bytes,
        names: Sequence[str],
        together: bool = False,
        is_private: bool = False,
    ) -> None:
        """Run a grid. `slots` has an `abi.Slot` for each argument, and `names` its name.

        `together` gives every program a thread, so that any may wait for any other. `is_private` says whether the
        memory of the `accumulators` is known to be out of other processes' reach.
        """
        if not (0 < x <= MAX_GRID and 0 < y <= MAX_GRID and 0 < z <= MAX_GRID and x * y * z < 2**62):
            if min(x, y, z) == 0:
                return
            raise Error(f"{self.name}: the grid {(x, y, z)} must have from 0 to {MAX_GRID} programs on each axis")
        variant = self.first
        while True:
            if variant.executable.atomic:
                failure = self._run_atomics(variant, x, y, z, slots, together, is_private)
            elif variant.executable.is_shareable and x * y * z == 1 and self._is_large(slots):
                failure = self._run_shared(variant, slots)
            else:
                failure = self._run(variant, x, y, z, slots, together)
            if failure is None:
                return
            if failure.site.kind != "assumption":
                raise Error(self._explain(failure, variant, (x, y, z), failure.slots or slots, names))
            variant = self._variant(self._without(variant.assumptions, failure.site.text, slots))

    def _without(self, assumptions: frozenset[str], broken: str, slots: bytes) -> frozenset[str]:
        """Returns what may still be assumed. Arguments that overlap do not stop the others from being disjoint."""
        spans = [storage(slots, index) for index in range(len(slots) // Slot.SIZE)] if broken == abi.DISJOINT else []
        exceptions = {
            abi.overlapping(index)
            for written in (self.written if spans else ())
            for other, (start, end) in enumerate(spans)
            if other != written and start < spans[written][1] and spans[written][0] < end
            for index in (written, other)
        }
        return assumptions | exceptions if exceptions - assumptions else assumptions - {broken}

    def _is_large(self, slots: bytes) -> bool:
        written = sum(end - start for start, end in (storage(slots, index) for index in self.written))
        return written >= SHARED_BYTES and threads.provider()[0] > 1

    def _run_shared(self, variant: Variant, slots: bytes) -> Stop | None:
        """Runs a lone program on all threads, or on one if its iterations turn out to depend on each other."""
        key = variant.assumptions | {abi.ALONE}
        if key not in self._variants and (failure := self._run(variant, 1, 1, 1, slots, False, is_trial=True)):
            return failure
        shared, helpers = self._variant(key), threads.provider()[0]
        if (workspace := shared.executable.workspace) is None:
            return self._run(variant, 1, 1, 1, slots, False)
        memory = _workspaces.at_least(workspace.common + helpers * workspace.for_each_thread)
        memory.pages[: workspace.zeros] = bytes(workspace.zeros)
        failure = self._run(shared, helpers, 1, 1, slots + struct.pack("3q", *[memory.address] * 2, memory.size), False)
        if failure and failure.site == Site("assumption", abi.ALONE):
            return self._run(variant, 1, 1, 1, slots, False)
        return failure and replace(failure, program=0)

    def _run_atomics(
        self, variant: Variant, x: int, y: int, z: int, slots: bytes, together: bool, is_private: bool
    ) -> Stop | None:
        code, touched, count = variant.executable.accumulation, variant.executable.atomic, 0
        if code and not together and is_private:
            count = threads_without_locks(code, slots, x * y * z, min(threads.provider()[0], x * y * z))
        with _claims.hold([storage(_ALL_MEMORY + slots, index + 1) for index in touched], count > 0) as is_exclusive:
            if code is None:
                return self._run(variant, x, y, z, slots, together)
            if not is_exclusive:
                return Stop(0, Site("assumption", abi.EXCLUSIVE), (0, 0))
            with private_copies(code.accumulators, slots, count) as own:
                return self._run(variant, x, y, z, slots, together, own)

    def _run(
        self,
        variant: Variant,
        x: int,
        y: int,
        z: int,
        slots: bytes,
        together: bool,
        own: Sequence[bytearray] = (),
        is_trial: bool = False,
    ) -> Stop | None:
        """Runs one variant, or in a trial only tests its assumptions.

        If threads have slots of their `own`, there are no more threads than those.
        """
        programs, size = 0 if is_trial else x * y * z, variant.arena_size
        work = programs * variant.work
        count, parallel, thread_number = 1, 0, 0
        if together:
            count = programs
        elif programs > 1 and work >= 2 * abi.THREAD_WORK:
            count, parallel, thread_number = threads.provider()
            count = min(count, programs, work // abi.THREAD_WORK, len(own) or count)
        status = abi.SHORT_OF_THREADS
        if count <= MAX_THREADS:
            arenas = _arenas.at_least(count * size)
            header = _pack_header(
                variant.entry, arenas.address, size, count, parallel, thread_number, together, variant.grain,
                programs, x, y, z, work >= abi.POLL_WORK and wants_interrupts(), Frame.SLOTS + len(slots) if own else 0,
                _ALL_MEMORY,
            )  # fmt: skip
            frames = b"".join(header + each for each in own) if own else header + slots
            if not (status := self._support.launch(frames)):
                return None
        if status == abi.SHORT_OF_THREADS:
            raise Error(f"{self.name}: a cooperative grid needs {programs} threads, which is more than there can be")
        if arenas.word(Arena.STOP) == INTERRUPTED:
            raise KeyboardInterrupt
        return min(
            (
                Stop(
                    arenas.word(start + Arena.PROGRAM),
                    variant.executable.sites[status - 1],
                    (arenas.word(start + Arena.DETAILS), arenas.word(start + Arena.DETAILS + 8)),
                    bytes(own[start // size]) if own else slots,
                )
                for start in range(0, count * size, size)
                if (status := arenas.word(start + Arena.STATUS)) > 0
            ),
            key=lambda failure: failure.program,
        )

    def _explain(self, failure: Stop, variant: Variant, grid: Sequence[int], slots: bytes, names: Sequence[str]) -> str:
        site, (origin, address) = failure.site, failure.details
        rest, ids = failure.program, [0] * 3
        for axis in abi.grid_order(variant.executable.fastest_axis):
            rest, ids[axis] = divmod(rest, grid[axis])
        where = f"in program {tuple(ids)} of {self.name}"
        if site.kind == "assertion":
            return located(site.position, f"assertion failed {where}: {site.text}")
        if origin < 0:
            what = f"the address {address % 2**64:#x} cannot be valid"
        else:
            start, size = struct.unpack_from("2q", slots, origin * Slot.SIZE + Slot.STORAGE)
            what = f"it is at byte {address - start} of the storage of '{names[origin]}', which has {size} bytes"
        return located(
            site.position, f"out-of-bounds {site.text} {where}: {what}. LOWTIDE_CHECK=0 turns this check off."
        )
