"""Links object code into this process."""

import ctypes
import weakref
from collections.abc import Mapping
from functools import lru_cache
from itertools import count

import llvmlite.binding as llvm

from lowtide.errors import failing_to
from lowtide.runtime import cache

LIBRARIES_PER_LINKER = 16
"""The most libraries that share a linker.

A linker takes 120 KB, keeps 9 KB for each library that it has unloaded, and is freed with its last library.
"""
_numbers = count()
_ELF_TYPE, _SHARED = 16, 3


@lru_cache(1)
def _linker(group: int) -> llvm.LLJIT:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler(use_jit_link=True)


def _unload(tracker: llvm.ResourceTracker, linker: llvm.LLJIT) -> None:
    """Unloads a library.

    It takes the linker only to keep that alive, as the collector would free the two in any order.
    """
    tracker.close()


class Library:
    """Holds loaded code. An object file is unloaded when this object is freed.

    A shared library is there for profilers and debuggers, so it is loaded from a file, and both outlast this object.
    """

    def __init__(self, code: bytes, *symbols: str, imports: Mapping[str, int] = {}) -> None:
        self._shared = None
        if code.startswith(b"\x7fELF") and code[_ELF_TYPE] == _SHARED:
            with failing_to(f"load a kernel from {cache.library_path(code).parent}"):
                self._shared = ctypes.CDLL(str(cache.keep_library(code)))
            return
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for name, address in imports.items():
            builder.import_symbol(name, address)
        for symbol in symbols:
            builder.export_symbol(symbol)
        number = next(_numbers)
        linker = _linker(number // LIBRARIES_PER_LINKER)
        self._tracker = builder.link(linker, f"lowtide{number}")
        weakref.finalize(self, _unload, self._tracker, linker).atexit = False

    def address(self, symbol: str) -> int:
        if self._shared:
            return ctypes.cast(self._shared[symbol], ctypes.c_void_p).value or 0
        return int(self._tracker[symbol])
