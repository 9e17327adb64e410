"""Where a launch gets its threads and their scratch memory.

With PyTorch loaded they are its OpenMP threads, since two pools that both spin would fight over the
cores. Otherwise they are Lowtide's own workers. A forked child has none of its parent's threads, and
OpenMP hangs there, so it always starts workers of its own.

libgomp ends the threads that a smaller team leaves out, and starts them again for the next larger one. So a launch
takes PyTorch's whole team, and a process whose number of threads differs from PyTorch's uses the workers.
"""

import ctypes
import mmap
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from lowtide import settings
from lowtide.errors import failing_to
from lowtide.runtime.abi import Arena
from lowtide.runtime.quota import cpu_quota

_process = ctypes.CDLL(None)
_FORKED_WITHOUT_EXEC = 0x40


class Memory:
    """Holds zeroed pages, of which a forked child gets its own copy."""

    def __init__(self, size: int) -> None:
        with failing_to(f"get {size >> 20} MiB of scratch memory"):
            self.pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
        self.size, self.address = size, ctypes.addressof(ctypes.c_char.from_buffer(self.pages))

    def word(self, offset: int) -> int:
        return int.from_bytes(self.pages[offset : offset + 8], sys.byteorder, signed=True)


class Arenas(threading.local):
    """Holds the scratch memory for the launches of one Python thread. It grows to the largest that they have needed."""

    memory: Memory | None = None

    def at_least(self, size: int) -> Memory:
        if self.memory is None or self.memory.size < size:
            self.memory = Memory(size)
        return self.memory


def arena_size(scratch: int) -> int:
    return -(-(Arena.SCRATCH + scratch) // mmap.PAGESIZE) * mmap.PAGESIZE


def _is_forked() -> bool:
    """Returns whether this process is a forked child. It asks Linux, since the fork may precede Lowtide's import."""
    with suppress(OSError):
        return bool(int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]) & _FORKED_WITHOUT_EXEC)
    return True


@cache
def _provider(has_torch: bool) -> tuple[Callable[[], int], int, int, int, int]:
    """Returns what counts the threads, the fewest and the most that there may be, and then OpenMP's two functions."""
    wanted = settings.thread_count()
    most = min(wanted or cpu_quota() or settings.MAX_THREADS, settings.MAX_THREADS)
    count = sys.modules["torch"].get_num_threads if has_torch else _cores
    functions = [getattr(_process, name, None) for name in ("GOMP_parallel", "omp_get_thread_num")]
    usable = has_torch and all(functions) and not _is_forked()
    parallel, thread_number = ((usable and ctypes.cast(each, ctypes.c_void_p).value) or 0 for each in functions)  # type: ignore[arg-type]
    return count, wanted or 1, most, parallel, thread_number


@cache
def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def provider() -> tuple[int, int, int]:
    """Returns the number of threads, and the addresses of OpenMP's two functions (0 to use the workers)."""
    count, fewest, most, parallel, thread_number = _provider("torch" in sys.modules)
    team = count()
    return (team, parallel, thread_number) if fewest <= team <= most else (min(max(team, fewest), most), 0, 0)


for _cached in (_provider, _cores):
    os.register_at_fork(after_in_child=_cached.cache_clear)
