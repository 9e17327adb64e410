"""Loads and calls one compiled routine on tensors."""

import ctypes
import struct
from collections.abc import Sequence

from lowtide.errors import RunError, located
from lowtide.runtime import threads
from lowtide.runtime.abi import ENTRY, OUT_OF_MEMORY, Routine
from lowtide.runtime.kernel import Support
from lowtide.runtime.loader import Library

_Entry = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_char_p, ctypes.c_char_p)
_pack_threads = struct.Struct("3q").pack


class Native:
    """Holds a routine that has been loaded into the process."""

    def __init__(self, name: str, routine: Routine, support: Support) -> None:
        self.name, self._sites = name, routine.sites
        self._library = Library(routine.code, ENTRY, imports=support.addresses)
        self._entry = _Entry(self._library.address(ENTRY))

    def __call__(self, slots: bytes) -> None:
        if status := self._entry(_pack_threads(*threads.provider()), slots):
            if status == OUT_OF_MEMORY:
                raise RunError(f"{self.name}: there is not enough memory for its tensors")
            site = self._sites[status - 1]
            raise RunError(located(site.position, f"in {self.name}: {site.text}"))


def words(slots: Sequence[int]) -> bytes:
    return struct.pack(f"{len(slots)}Q", *slots)
