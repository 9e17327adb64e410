"""Links object code into this process."""

import weakref
from collections.abc import Mapping
from functools import lru_cache
from itertools import count

import llvmlite.binding as llvm

LIBRARIES_PER_LINKER = 16
"""A linker takes 120 KB, and keeps 9 KB for each library that it has unloaded. It goes with its last library."""
_numbers = count()


@lru_cache(1)
def _linker(group: int) -> llvm.LLJIT:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler(use_jit_link=True)


def _unload(tracker: llvm.ResourceTracker, linker: llvm.LLJIT) -> None:
    """The linker must outlive this, and the collector would free the two in any order."""
    tracker.close()


class Library:
    """Loaded code. It is unloaded when this object goes."""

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
