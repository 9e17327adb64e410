"""Compiled code on disk. The cache is disposable: an entry that is missing, damaged or unwritable is rebuilt."""

import hashlib
import json
import os
import pickle
import re
import secrets
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import TypeVar, cast

import llvmlite.binding as llvm

from lowtide import settings
from lowtide.float_modes import default_modes
from lowtide.target import Target

T = TypeVar("T")

_LIBRARIES = ("llvmlite", "xdsl", "numpy", "ml_dtypes")
"""The libraries that parse, fold or generate some of the code, whose versions are part of every key."""
_KEY = re.compile("[0-9a-f]{64}")
TRIMS = 64
"""How often the folder is measured, on average, while as many bytes are written as it may hold."""


@cache
def compiler_version() -> str:
    """Returns a digest of Lowtide's source and of the versions of Python, LLVM and the libraries that it
    compiles with.
    """
    versions = [sys.version_info[:2], llvm.llvm_version_info, *map(metadata.version, _LIBRARIES)]
    digest = hashlib.sha256(repr(versions).encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def key(target: Target, *inputs: object) -> str:
    fields = [sorted(each) if isinstance(each, frozenset) else each for each in vars(target).values()]
    return hashlib.sha256(json.dumps([compiler_version(), fields, *inputs]).encode()).hexdigest()


def has(name: str) -> bool:
    return os.path.exists(settings.cache_folder() / name)


def cached(name: str, build: Callable[[], T]) -> T:
    path, limit = settings.cache_folder() / name, settings.cache_limit()
    if (content := _read(path)) is not None:
        with suppress(OSError):
            os.utime(path)
        return cast(T, pickle.loads(content))
    with default_modes():
        built = build()
    content = pickle.dumps(built)
    with suppress(OSError):
        if len(content) < limit:
            _write(path, _checksum(name, content) + b"\n" + content)
        if secrets.randbelow(limit + 1) < TRIMS * len(content):  # Measuring a full folder takes as long as a compile.
            _trim(path.parent, limit)
    return built


def library_path(code: bytes) -> Path:
    return settings.cache_folder().absolute() / "debug" / f"kernel-{hashlib.sha256(code).hexdigest()[:16]}.so"


def keep_library(code: bytes) -> Path:
    """Returns a file that holds a shared library. It is never trimmed, since a recorded profile refers to it."""
    path = library_path(code)
    if not path.exists() or path.read_bytes() != code:
        path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        _write(path, code)
    return path


def _checksum(name: str, content: bytes) -> bytes:
    return hashlib.sha256(name.encode() + content).hexdigest().encode()


def _read(path: Path) -> bytes | None:
    """Returns the content of an entry, or None if the file is missing, damaged or not Lowtide's."""
    with suppress(OSError):
        checksum, _, content = path.read_bytes().partition(b"\n")
        if checksum == _checksum(path.name, content):
            return content
    return None


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        (draft := Path(folder, path.name)).write_bytes(content)
        os.replace(draft, path)


def _trim(folder: Path, limit: int) -> None:
    """Drops the entries that were used longest ago, leaving an eighth of the limit for what comes before the next trim.

    The folder may be the user's own, so a file is deleted only if its checksum shows that Lowtide wrote it.
    """
    entries = []
    for name in filter(_KEY.fullmatch, os.listdir(folder)):
        with suppress(OSError):  # Another process may be trimming too.
            status = os.stat(os.path.join(folder, name))
            entries.append((status.st_mtime_ns, status.st_size, name))
    excess = sum(size for _, size, _ in entries) - limit * 7 // 8
    for _, size, name in sorted(entries):
        if excess <= 0:
            break
        excess -= size
        if _read(folder / name) is not None:
            (folder / name).unlink(missing_ok=True)
