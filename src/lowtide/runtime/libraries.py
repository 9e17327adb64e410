"""Implements `lowtide.load`, which calls a compiled library through its C interface. It imports no compiler."""

import ctypes
import os
import struct
import sys
import threading
import weakref
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from lowtide.errors import Error, RunError, failing_to
from lowtide.runtime import manifest
from lowtide.runtime.arrays import describe
from lowtide.runtime.manifest import Manifest, Signature
from lowtide.runtime.passing import Passing, address

_ELF_HEADER, _SEGMENT = struct.Struct("<4s28xQ16xH6x"), struct.Struct("<8xQ16xQ16x")
"""These read the magic number and the place and length of the table of segments; and a segment's offset and size."""
_SCALARS = {"float32": ctypes.c_float, "float64": ctypes.c_double}
_versions: dict[Path, list[tuple[int, int]]] = {}
"""The device and inode of each file that has been loaded from a path."""


def _check_whole(path: Path) -> os.stat_result:
    """Refuses a file that ends before its segments do, since the system's loader may crash on it."""
    with failing_to(f"read {path}"), path.open("rb") as file:
        status = os.fstat(file.fileno())
        magic, table, count = _ELF_HEADER.unpack(file.read(_ELF_HEADER.size).ljust(_ELF_HEADER.size, b"\0"))
        if magic != b"\x7fELF":
            raise Error(f"{path} is not a shared library; `lowtide.export` and `lowtide compile` write one")
        needed = max(table + count * _SEGMENT.size, _ELF_HEADER.size)
        if status.st_size >= needed:
            file.seek(table)
            needed = max(map(sum, _SEGMENT.iter_unpack(file.read(count * _SEGMENT.size))), default=0)
    if status.st_size < needed:
        raise Error(f"{path} is truncated: it has {status.st_size:,} bytes, and needs at least {needed:,}")
    return status


def _open(path: Path) -> ctypes.CDLL:
    """The system's loader knows libraries by name, so each new file at a path is given a new spelling of it."""
    status, absolute = _check_whole(path), path.absolute()
    versions = _versions.setdefault(absolute, [])
    if (identity := (status.st_dev, status.st_ino)) not in versions:
        versions.append(identity)
    try:
        return ctypes.CDLL(f"{absolute.parent}{'/.' * (1 + versions.index(identity))}/{absolute.name}")
    except OSError as error:
        cause = str(error).rpartition(": ")[2]
        raise Error(f"cannot load {path}, which may be for another architecture: {cause}") from None


class _Native:
    """Holds the library's C functions."""

    def __init__(self, path: Path) -> None:
        self.handle = _open(path)
        try:
            text = ctypes.string_at(ctypes.addressof(ctypes.c_char.in_dll(self.handle, manifest.SYMBOL)))
        except ValueError:
            raise Error(f"{path} has no manifest; if Lowtide wrote it, compile it again") from None
        self.manifest = Manifest.parse(text, str(path))
        self._explain = self.own("_error")
        self._explain.restype = ctypes.c_char_p
        self.check(self.own("_lowtide_status")(), f"cannot load {path}: ")

    def own(self, suffix: str) -> Any:
        return self.handle[self.manifest.prefix + suffix]

    def check(self, status: int, lead: str = "") -> None:
        if status:
            raise RunError(lead + self._explain(status).decode(errors="replace"))


class _State:
    """Owns one context of the library's. Only one call may use it at a time."""

    def __init__(self, native: _Native) -> None:
        self.pointer, self.lock = ctypes.c_void_p(), threading.Lock()
        native.check(native.own("_context_create")(ctypes.byref(self.pointer)))
        weakref.finalize(self, native.own("_context_free"), self.pointer).atexit = False


class LibraryFunction:
    """Calls one function, with arguments by position or by name. Several results come as a tuple."""

    def __init__(self, native: _Native, name: str, signature: Signature, state: _State | None) -> None:
        self.name, self._native, self._state, self._code = name, native, state, native.handle[signature.symbol]
        self.inputs, self.outputs = tuple(signature.inputs.values()), tuple(signature.outputs.values())
        self.input_names, self.output_names = tuple(signature.inputs), tuple(signature.outputs)
        self._in = [Passing(each, native.manifest.has_signs) for each in self.inputs]
        self._out = [*map(Passing, self.outputs)]

    def _in_order(self, arguments: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
        rest = self.input_names[len(arguments) :]
        if len(arguments) > len(self._in) or set(named) != set(rest):
            given = " and ".join([f"{len(arguments)} by position", *named])
            raise Error(f"{self.name} takes ({', '.join(self.input_names)}), but is given {given}")
        return [*arguments, *(named[name] for name in rest)]

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        given, words, keep = self._in_order(arguments, named), list[Any](), list[Any]()
        module = sys.modules.get("torch")
        torch = module if module and any(isinstance(x, module.Tensor) for x in given) else None
        for name, passing, x in zip(self.input_names, self._in, given):
            try:
                slots = passing.slots(x, keep)
            except (TypeError, ValueError, OverflowError, RuntimeError) as error:
                raise Error(f"{self.name}: {name} must be {describe(passing.shape, passing.dtype)}; {error}") from None
            kind = _SCALARS.get(passing.dtype.name) if passing.shape is None else None
            words += [(kind or ctypes.c_uint64).from_buffer_copy(struct.pack("Q", slot)) for slot in slots]
        results = [passing.blank() for passing in self._out]
        words += [ctypes.c_void_p(address(result)) for result in results]
        lock: AbstractContextManager[Any] = self._state.lock if self._state else nullcontext()
        with lock:
            self._native.check(self._code(*([self._state.pointer] if self._state else []), *words))
        values = [passing.result(memory, torch) for passing, memory in zip(self._out, results)]
        return tuple(values) if len(values) > 1 else next(iter(values), None)


class Library:
    """`library.forward(x)` calls a function. Any state that the functions update belongs to this object."""

    def __init__(self, native: _Native) -> None:
        self._native = native
        state = _State(native) if native.manifest.has_context else None
        listed = native.manifest.functions.items()
        self.functions = {name: LibraryFunction(native, name, signature, state) for name, signature in listed}

    def context(self) -> "Library":
        """Returns the same functions and weights with a state of their own, as it was when the model was exported."""
        return Library(self._native)

    def __getitem__(self, name: str) -> LibraryFunction:
        if name not in self.functions:
            raise Error(f"the library has no function {name}; it has {', '.join(self.functions)}")
        return self.functions[name]

    def __getattr__(self, name: str) -> LibraryFunction:
        if name not in vars(self).get("functions", ()):
            raise AttributeError(f"the library has no function {name}")
        return self.functions[name]

    def __reduce__(self) -> Any:
        raise Error("a loaded library cannot be pickled; load it in each process, which shares its weights anyway")


def load(path: str | os.PathLike[str]) -> Library:
    """Loads a `.so` that `lowtide.export` or `lowtide compile` wrote. It stays mapped until the process ends."""
    return Library(_Native(Path(path)))
