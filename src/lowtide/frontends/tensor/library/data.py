"""The read-only data of a library: packed weights, other prepared constants, and the first values of the state.

It is one section, which the system maps and processes share. Equal constants are stored once, whichever function or
CPU they are for. Code finds it through a pointer, so its size is not limited by the reach of an instruction.
"""

import hashlib
import re

from lowtide.backend.support.writer import POINTER, SupportBuilder
from lowtide.dialects.core import Value
from lowtide.runtime.manifest import SYMBOL, Manifest
from lowtide.target import CACHE_LINE

SECTION = ".lrodata"
"""Linkers for x86-64 keep a section of this name out of the way of the code."""


def _array(content: bytes) -> str:
    escaped = "\\" + content.hex("\\")
    return f'[{len(content)} x i8] c"{escaped}"'


class Data:
    def __init__(self, prefix: str) -> None:
        self.pieces: list[bytes | memoryview] = []
        self._name, self._size, self._offsets = f"{prefix}.data", 0, dict[bytes, int]()

    def add(self, content: memoryview) -> int:
        """Returns the offset of some bytes, which are stored unless they are there already."""
        digest = hashlib.sha256(content).digest()
        if digest not in self._offsets:
            self._offsets[digest] = self.append(content.tobytes())
        return self._offsets[digest]

    def append(self, content: bytes) -> int:
        padding = bytes(-self._size % CACHE_LINE)
        self.pieces += [padding, content]
        self._size += len(padding) + len(content)
        return self._size - len(content)

    def start(self, b: SupportBuilder) -> Value:
        return b.get(b.function(f"{self._name}.start"), 0, POINTER)

    def declarations(self, manifest: Manifest) -> str:
        """Returns the LLVM IR for the manifest, and for the pointer to the data."""
        described = _array(manifest.text().encode() + b"\0")
        return f"""
            @{SYMBOL} = weak constant {described}
            @{self._name} = external hidden constant i8
            @{self._name}.start = hidden externally_initialized global ptr @{self._name}
        """

    def defined_in(self, code: str, *, in_full: bool) -> str:
        """Defines the data in LLVM IR. LLVM is slow on much of it, so an object file gets one byte to be replaced."""
        value = _array(b"".join(self.pieces) if in_full else b"\1")
        definition = f'@{self._name} = hidden constant {value}, section "{SECTION}", align {CACHE_LINE}'
        return re.sub(f"^@{re.escape(self._name)} = .*", lambda _: definition, code, count=1, flags=re.MULTILINE)
