"""Finds where kernels spend their time, by noting the program counter whenever a timer interrupts the process.

Sampling leaves the kernels' code as it is, and tells apart the lines that share a fused loop. Linux sends the timer's
signal to the main thread, which takes its part in every launch that it makes.
"""

import ctypes
import platform
import shutil
import signal
import struct
import subprocess
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np

from lowtide.backend.machine_code import object_code
from lowtide.errors import Position
from lowtide.runtime import host
from lowtide.runtime.loader import Library

INTERVAL = 200e-6
"""The seconds from one sample to the next."""
CAPACITY = 1 << 23
"""The most samples that are kept, which lasts for 28 minutes."""
_COUNTER_OFFSETS = {"x86_64": 168, "aarch64": 440}
"""Where Linux puts the interrupted program counter in a `ucontext_t`."""
_SA_SIGINFO, _SA_RESTART = 0x4, 0x1000_0000
_HANDLER = """
@count = global i64 0
@samples = global [{capacity} x i64] zeroinitializer
define void @sample(i32 %signal, ptr %details, ptr %context) nounwind {{
  %number = atomicrmw add ptr @count, i64 1 monotonic
  %fits = icmp ult i64 %number, {capacity}
  br i1 %fits, label %keep, label %end
keep:
  %field = getelementptr i8, ptr %context, i64 {offset}
  %counter = load i64, ptr %field
  %slot = getelementptr i64, ptr @samples, i64 %number
  store i64 %counter, ptr %slot
  br label %end
end:
  ret void
}}"""
_libc = ctypes.CDLL(None)


def is_available() -> bool:
    is_known = platform.machine() in _COUNTER_OFFSETS and hasattr(_libc, "timer_create")
    return is_known and shutil.which("addr2line") is not None


@cache
def _handler() -> Library:
    """Installs the signal's handler. It stays for good, since a signal may still be on its way when the timer ends."""
    text = _HANDLER.format(capacity=CAPACITY, offset=_COUNTER_OFFSETS[platform.machine()])
    library = Library(object_code(text, host.target()), "sample", "samples", "count")
    action = struct.pack("P128xiP", library.address("sample"), _SA_SIGINFO | _SA_RESTART, 0)
    _libc.sigaction(signal.SIGRTMAX - 1, action, None)
    return library


@contextmanager
def sampling() -> Iterator[Counter[int]]:
    """Yields a count for each sampled address, which is filled in at the end."""
    library, timer, counts = _handler(), ctypes.c_void_p(), Counter[int]()
    count = ctypes.c_int64.from_address(library.address("count"))
    count.value = 0
    if _libc.timer_create(time.CLOCK_MONOTONIC, struct.pack("Pii48x", 0, signal.SIGRTMAX - 1, 0), ctypes.byref(timer)):
        yield counts
        return
    _libc.timer_settime(timer, 0, struct.pack("4l", *[0, int(INTERVAL * 1e9)] * 2), None)
    try:
        yield counts
    finally:
        _libc.timer_delete(timer)
    samples = ctypes.string_at(library.address("samples"), 8 * min(count.value, CAPACITY))
    addresses, numbers = np.unique(np.frombuffer(samples, np.uint64), return_counts=True)
    counts.update(dict(zip(addresses.tolist(), numbers.tolist())))


def by_line(counts: Counter[int], library: Path) -> Counter[Position | None]:
    """Returns the samples that fell in a loaded library, by source line."""
    maps = Path("/proc/self/maps").read_text(errors="surrogateescape").splitlines()
    bounds = [int(bound, 16) for line in maps if line.endswith(library.name) for bound in line.split()[0].split("-")]
    base, end = min(bounds, default=0), max(bounds, default=0)
    lines = Counter[Position | None]()
    if inside := [address for address in counts if base <= address < end]:
        offsets = "\n".join(hex(address - base) for address in inside)
        command = ["addr2line", "-e", str(library)]
        found = subprocess.run(command, input=offsets, capture_output=True, text=True, errors="replace", check=False)
        for address, place in zip(inside, found.stdout.splitlines()):
            file, _, line = place.rpartition(":")
            lines[Position(file, int(line), 1) if line.isdecimal() and int(line) else None] += counts[address]
    return lines
