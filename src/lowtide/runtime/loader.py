"""Links object code into this process."""

import weakref
from collections.abc import Mapping
from functools import lru_cache
from itertools import count

import llvmlite.binding as llvm

LIBRARIES_PER_LINKER = 16
"""The most libraries that share a linker.

A linker takes 120 KB, keeps 9 KB for each library that it has unloaded, and is freed with its last library.
"""
_numbers = count()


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
    """Holds loaded code, which is unloaded when this object is freed."""

    def __init__(self, code: bytes, *symbols: str, imports: Mapping[str, int] = {}) -> None:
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
        return int(self._tracker[symbol])
