"""Links object code into this process."""

from collections.abc import Mapping
from functools import cache
from itertools import count

import llvmlite.binding as llvm

_numbers = count()


@cache
def _linker() -> llvm.LLJIT:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler(use_jit_link=True)


class Library:
    """Loaded code. It is unloaded when this object goes."""

    def __init__(self, code: bytes, *symbols: str, imports: Mapping[str, int] = {}) -> None:
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for name, address in imports.items():
            builder.import_symbol(name, address)
        for symbol in symbols:
            builder.export_symbol(symbol)
        self._linker = _linker()
        self._tracker = builder.link(self._linker, f"lowtide{next(_numbers)}")

    def address(self, symbol: str) -> int:
        return int(self._tracker[symbol])
