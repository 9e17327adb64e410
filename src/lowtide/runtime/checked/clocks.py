"""Works out from the monitor's log which epochs happen before which.

A clock is a set of epochs, held as the bits of an integer. A release adds its program's clock to that of its address,
and an acquire adds the address's to the program's. Most launches never ask, so the log is replayed only on demand.
"""

import struct
from collections.abc import Sequence

from lowtide.runtime.checked.layout import Event


class Clocks:
    def __init__(self, owners: Sequence[int]) -> None:
        self._owners = owners
        self._pending: list[bytes] = []
        self._released: dict[int, int] = {}
        self._waiting: dict[int, int] = {}
        self._program, self._clock = -1, 0

    def add(self, events: bytes) -> None:
        self._pending.append(events)

    def before(self, epoch: int) -> int:
        """Returns the set of epochs that happen before the current one."""
        for events in self._pending:
            for at, event, address in struct.iter_unpack("3q", events):
                self._switch_to(self._owners[at])
                if event == Event.ACQUIRE:
                    self._clock |= self._released.get(address, 0)
                    continue
                self._clock |= 1 << at
                if event == Event.RELEASE:
                    self._released[address] = self._released.get(address, 0) | self._clock
                else:
                    self._waiting[self._program], self._program = self._clock, -1
        self._pending.clear()
        self._switch_to(self._owners[epoch])
        return self._clock

    def _switch_to(self, program: int) -> None:
        if program != self._program:
            self._program, self._clock = program, self._waiting.pop(program, 0)
