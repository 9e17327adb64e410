"""Makes a C file's functions callable from Python, for `lowtide.compile("kernel.c")`."""

import ctypes
import os
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from lowtide import settings
from lowtide.errors import Error
from lowtide.frontends.c import clang
from lowtide.frontends.c.cc import outputs
from lowtide.frontends.c.importer.llvm_text import Module
from lowtide.frontends.c.library.lengths import Declarations
from lowtide.frontends.c.library.signatures import Signature, enumerators, signature
from lowtide.runtime import cache, host
from lowtide.runtime.calls import Pickled


@dataclass(frozen=True)
class CFunction(Pickled):
    name: str
    signature: Signature | None
    library: ctypes.CDLL

    def __call__(self, *arguments: Any) -> Any:
        if (kinds := self.signature) is None:
            raise Error(f"{self.name} cannot be called from Python, which can pass only numbers and pointers")
        if len(arguments) != len(kinds.names):
            raise Error(
                f"{self.name}({', '.join(kinds.names)}) takes {len(kinds.names)} arguments, not {len(arguments)}"
            )
        try:
            converted = kinds.convert(arguments)
        except TypeError as error:
            raise Error(f"{self.name}: {error}") from None
        return self._entry(*converted)

    @cached_property
    def _entry(self) -> Any:
        kinds = self.signature
        assert kinds is not None
        result = kinds.result.c_type if kinds.result else None
        return ctypes.CFUNCTYPE(result, *(each.c_type for each in kinds.parameters))((self.name, self.library))


def load(path: clang.File, options: Sequence[str] = ()) -> dict[str, CFunction]:
    """Returns every function that is not `static`. The options are a C compiler's, such as `-D` and `-ffast-math`."""
    source, target = clang.source_file(path), host.target()
    cpu = f"-m{'arch' if target.is_x86 else 'cpu'}={settings.target_cpu() or 'native'}"
    options = ["-O3", cpu, "-fPIC", "-fno-semantic-interposition", *options]
    bitcode = clang.bitcode(source, [*options, "-g"])
    described = Module(str(llvm.parse_bitcode(bitcode, llvm.create_context())))
    declarations = Declarations(os.fsdecode(clang.read(source, options, ["-fsyntax-only", "-Xclang=-ast-print"])))
    included = clang.read(source, options, ["-c", "-O0"]).hex() if _READS_FILES.search(described.text) else ""
    key = cache.key(target, "c", described.text, included, options, version("islpy"))
    code = cache.cached(key, lambda: _shared_object(source, bitcode, options))
    with tempfile.TemporaryDirectory(prefix="lowtide-") as folder:
        (file := Path(folder, "library.so")).write_bytes(code)
        try:
            library = ctypes.CDLL(str(file))
        except OSError as error:
            raise Error(f"{path}: {str(error).removeprefix(f'{file}: ')}") from None
    public = {name: each for name, each in described.functions.items() if not _PRIVATE & {*each.prefix.split()}}
    constants = enumerators(described)
    return {
        name: CFunction(name, signature(described, each, declarations, constants), library)
        for name, each in public.items()
    }


_PRIVATE = {"internal", "hidden", "available_externally"}
_READS_FILES = re.compile(r"\.(incbin|include)\b", re.IGNORECASE)
"""These directives read a file that the IR does not hold, so the cache's key then includes clang's object code."""


def _shared_object(source: str, bitcode: bytes, options: Sequence[str]) -> bytes:
    """Returns the file as a shared library.

    `-Bsymbolic` makes its own definitions win over those in Python's process.
    """
    from lowtide.frontends.c.importer.prepare import prepare
    from lowtide.frontends.c.translation_unit import translate

    with tempfile.TemporaryDirectory(prefix="lowtide-") as folder:
        files = outputs.written(translate(source, prepare(bitcode)).files(), folder)
        result = Path(folder, "library.so")
        linking = ["-shared", "-Wl,-Bsymbolic", "-lm", "-lpthread"]
        clang.output([*files, *options, "-w", "-Qunused-arguments", *linking, "-o", result])
        return result.read_bytes()
