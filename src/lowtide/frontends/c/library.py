"""`lowtide.compile("kernel.c")`: a C file's functions as Python callables."""

import ctypes
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lowtide import settings
from lowtide.errors import Error
from lowtide.frontends.c import clang
from lowtide.frontends.c.llvm_text import Module
from lowtide.frontends.c.signatures import Signature, signature
from lowtide.runtime import cache, host
from lowtide.runtime.calls import Pickled


@dataclass(frozen=True)
class Function(Pickled):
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
        converted = []
        for name, kind, argument in zip(kinds.names, kinds.parameters, arguments):
            try:
                converted.append(kind.convert(argument))
            except (TypeError, OverflowError, RuntimeError) as error:
                raise Error(f"{self.name}: cannot pass argument {name}: {error}") from None
        result = kinds.result.c_type if kinds.result else None
        prototype = ctypes.CFUNCTYPE(result, *(each.c_type for each in kinds.parameters))
        return prototype((self.name, self.library))(*converted)


def load(path: Path | str, options: Sequence[str] = ()) -> dict[str, Function]:
    """Every function that is not `static`. The options are a C compiler's, such as `-D` and `-ffast-math`."""
    source, target = clang.source_file(path), host.target()
    cpu = f"-m{'arch' if target.is_x86 else 'cpu'}={settings.target_cpu() or 'native'}"
    options = ["-O3", cpu, "-fPIC", "-fno-semantic-interposition", *options]
    described = Module(clang.llvm_ir(source, [*options, "-g"]))
    code = cache.cached(cache.key(target, "c", described.text, options), lambda: _shared_object(source, options))
    with tempfile.TemporaryDirectory(prefix="lowtide-") as folder:
        (file := Path(folder, "library.so")).write_bytes(code)
        try:
            library = ctypes.CDLL(str(file))
        except OSError as error:
            raise Error(f"{path}: {str(error).removeprefix(f'{file}: ')}") from None
    public = {name: each for name, each in described.functions.items() if not _PRIVATE & {*each.prefix.split()}}
    return {name: Function(name, signature(described, each), library) for name, each in public.items()}


_PRIVATE = {"internal", "hidden", "available_externally"}


def _shared_object(source: Path, options: Sequence[str]) -> bytes:
    from lowtide.frontends.c.unit import translate

    with tempfile.TemporaryDirectory(prefix="lowtide-") as folder:
        objects, result = translate(source, options).write_objects(Path(folder), options), Path(folder, "library.so")
        clang.output(["-shared", *objects, *options, "-Qunused-arguments", "-lm", *clang.POOL_OPTIONS, "-o", result])
        return result.read_bytes()
