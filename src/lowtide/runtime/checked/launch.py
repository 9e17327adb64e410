"""Runs one grid under the monitor."""

import ctypes
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from lowtide.errors import Error
from lowtide.runtime import threads
from lowtide.runtime.abi import ALL_MEMORY, INTERRUPTED, Arena, Frame, Slot
from lowtide.runtime.checked import layout, reports
from lowtide.runtime.checked.clocks import Clocks
from lowtide.runtime.checked.layout import Argument, CheckedCode, Failure, Monitor, Request
from lowtide.runtime.checked.shadows import STAMPS_PER_LAUNCH, Shadow, written_regions
from lowtide.runtime.checked.turns import Turns
from lowtide.runtime.checked.views import View
from lowtide.runtime.kernel import Stop, Support, Variant, wants_interrupts

MAX_EPOCHS = 1 << 26
_TABLES = {Monitor.OWNERS: 4 * MAX_EPOCHS, Monitor.LOG: 24 * layout.LOG_CAPACITY, Monitor.CLOCK: MAX_EPOCHS // 8}

_Callback = ctypes.CFUNCTYPE(None, ctypes.c_int64)
_Entry = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_char_p, *[ctypes.c_int64] * 3)
_shadow, _workspaces, _arenas = Shadow(), threads.Arenas(), threads.Arenas()


@dataclass(frozen=True)
class Call:
    kernel: str
    grid: tuple[int, int, int]
    slots: bytes
    names: Sequence[str]
    arguments: Sequence[Any]
    checks: frozenset[str]


class Launch:
    def __init__(self, call: Call, code: CheckedCode, variant: Variant, support: Support) -> None:
        self._call, self._watches, self._variant, self._support = call, code.watches, variant, support
        self._programs = call.grid[0] * call.grid[1] * call.grid[2]
        self._shift = layout.KIND_BITS + len(code.watches).bit_length()
        self._max_epochs = min(MAX_EPOCHS, STAMPS_PER_LAUNCH >> self._shift)
        self._outcome: Stop | BaseException | None = None
        self._arena = _arenas.at_least(variant.arena_size)
        self._addresses = self._lay_out(code.largest_block)

    def _lay_out(self, block: int) -> int:
        """Writes the monitor's record and tables, and returns the address of room for a block's addresses."""
        sizes = _TABLES | {Monitor.RUNS: 16 * block, Monitor.SAVED: 8 * block}
        sizes[Monitor.ARGUMENTS] = len(records := self._argument_records())
        self._offsets, end = {}, int(Monitor.SIZE)
        for table, size in sizes.items():
            self._offsets[table], end = end, end + size
        self._memory = memory = _workspaces.at_least(end + 8 * block)
        memory.pages[: Monitor.SIZE] = bytes(Monitor.SIZE)
        memory.pages[self._offsets[Monitor.ARGUMENTS] : end] = records
        for table, offset in self._offsets.items():
            self._set(table, memory.address + offset)
        self._first = _shadow.first_stamp
        self._set(Monitor.FIRST, self._first)
        self._set(Monitor.SHIFT, self._shift)
        self._set(Monitor.MAX_EPOCHS, self._max_epochs)
        return memory.address + end

    def _argument_records(self) -> bytearray:
        call, watches = self._call, self._watches
        records = bytearray(Argument.SIZE * (len(call.names) + 1))

        def put(index: int, field: Argument, *words: int) -> None:
            struct.pack_into(f"{len(words)}q", records, (index + 1) * Argument.SIZE + field, *words)

        storages = {
            index: struct.unpack_from("2q", call.slots, index * Slot.SIZE + Slot.STORAGE)
            for index in frozenset[int]().union(*(watch.origins for watch in watches))
        }
        regions = written_regions(watches, storages) if "races" in call.checks else []
        free = _shadow.reserve(2 * sum(region.shadow_size for region in regions))
        for region in regions:
            for index in region.arguments:
                put(index, Argument.START, region.start, free, free + region.shadow_size, region.cell.bit_length() - 1)
            free += 2 * region.shadow_size
        for index in self._variant.executable.written if "views" in call.checks else ():
            if index in storages and (view := View.of(call.arguments[index])):
                row, levels = view.rows()
                put(index, Argument.VIEW, view.lowest, row, len(levels), *(word for each in levels for word in each))
        return records

    def _get(self, field: Monitor) -> int:
        return self._memory.word(field)

    def _set(self, field: Monitor, word: int) -> None:
        struct.pack_into("q", self._memory.pages, field, word)

    def run(self) -> Stop | None:
        """Returns why the kernel stopped, if it did so by one of its own checks, and raises what the monitor found."""
        callback = _Callback(self._serve)
        self._set(Monitor.CALLBACK, ctypes.cast(callback, ctypes.c_void_p).value or 0)
        self._frame = self._frame_for_one_thread()
        turns = self._turns = Turns(self._has_more, self._run_more)
        try:
            self._ended(self._support.launch(self._frame), self._arena)
        finally:
            try:
                turns.finish(lambda: self._stop_all(INTERRUPTED))
            finally:
                _shadow.retire(self._get(Monitor.EPOCH) << self._shift)
                del self._turns
        if self._arena.word(Arena.STOP) == INTERRUPTED:
            raise KeyboardInterrupt
        if isinstance(self._outcome, BaseException):
            raise self._outcome
        return self._outcome

    def _frame_for_one_thread(self) -> bytes:
        header = bytearray(Frame.SLOTS)
        for offset, words in {
            Frame.ENTRY: [self._variant.entry],
            Frame.ARENAS: [self._arena.address],
            Frame.THREADS: [1],
            Frame.PROGRAMS: [self._programs],
            Frame.GRID: self._call.grid,
            Frame.INTERRUPTIBLE: [wants_interrupts()],
            Frame.SLOTS - Slot.SIZE + Slot.STORAGE: ALL_MEMORY,
        }.items():
            struct.pack_into(f"{len(words)}q", header, offset, *words)
        own = (word.to_bytes(Slot.SIZE, "little") for word in (self._memory.address, self._addresses))
        return b"".join((header, self._call.slots, *own))

    def _has_more(self) -> bool:
        return 0 < self._get(Monitor.NEXT_PROGRAM) < self._programs and self._arena.word(Arena.STOP) != INTERRUPTED

    def _run_more(self) -> None:
        try:
            arena, begin = threads.Memory(self._variant.arena_size), self._get(Monitor.NEXT_PROGRAM)
            self._ended(_Entry(self._variant.entry)(self._frame, arena.address, begin, self._programs), arena)
        except Error as error:
            self._fail(error)

    def _ended(self, status: int, arena: threads.Memory) -> None:
        """Notes why a thread's programs ended. The monitor also stops one that reaches programs that have begun."""
        if status <= 0:
            return
        details = arena.word(Arena.DETAILS), arena.word(Arena.DETAILS + 8)
        stop = Stop(arena.word(Arena.PROGRAM), self._variant.executable.sites[status - 1], details)
        if self._get(Monitor.FAILURE):
            self._fail(Error(self._report()))
        elif stop.site.text != layout.STOPPED:
            self._fail(stop)

    def _fail(self, outcome: Stop | BaseException) -> None:
        if self._outcome is None:
            self._outcome = outcome
            self._stop_all(0)

    def _stop_all(self, reason: int) -> None:
        """Keeps programs from beginning, and makes those that wait give up."""
        self._set(Monitor.NEXT_PROGRAM, -1)
        struct.pack_into("q", self._arena.pages, Arena.STOP, reason)

    def _serve(self, request: int) -> None:
        try:
            if request in (Request.RUN_OTHERS, Request.RUN_THOSE_WAITING):
                if request == Request.RUN_OTHERS or not self._has_more():
                    self._turns.wait()
                return
            log = self._offsets[Monitor.LOG]
            self._clocks.add(self._memory.pages[log : log + 24 * self._get(Monitor.LOG_COUNT)])
            if request == Request.UPDATE_CLOCK:
                epochs, start = self._get(Monitor.EPOCH), self._offsets[Monitor.CLOCK]
                bits = self._clocks.before(epochs - 1).to_bytes(epochs // 8 + 1, "little")
                self._memory.pages[start : start + len(bits)] = bits
        except BaseException as error:  # It cannot pass through native code.
            self._fail(error)

    @cached_property
    def _owners(self) -> Sequence[int]:
        start = self._offsets[Monitor.OWNERS]
        return memoryview(self._memory.pages)[start : start + _TABLES[Monitor.OWNERS]].cast("I")

    @cached_property
    def _clocks(self) -> Clocks:
        return Clocks(self._owners)

    def _made(self, stamp: Monitor) -> reports.Made:
        epoch, within = divmod(self._get(stamp) - self._first, 1 << self._shift)
        z, y, x = map(int, np.unravel_index(self._owners[epoch], self._call.grid[::-1]))
        return reports.Made(self._watches[within >> layout.KIND_BITS], (x, y, z))

    def _report(self) -> str:
        call, failure = self._call, self._get(Monitor.FAILURE)
        if failure == Failure.OUT_OF_EPOCHS:
            return reports.out_of_epochs(call.kernel, self._max_epochs)
        tag, address = divmod(self._get(Monitor.FAILED_ADDRESS), 1 << layout.ADDRESS_BITS)
        name, view, made = call.names[tag - 1], View.of(call.arguments[tag - 1]), self._made(Monitor.FAILED_STAMP)
        if failure == Failure.RACE:
            return reports.race(call.kernel, made, self._made(Monitor.OTHER_STAMP), name, view, address)
        assert view is not None
        return reports.outside_view(call.kernel, made, name, view, address)
