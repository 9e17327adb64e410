"""Compiled code on disk. The cache is disposable: an entry that is missing, damaged or unwritable is rebuilt."""

import hashlib
import json
import os
import pickle
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TypeVar, cast

import llvmlite

from lowtide import settings
from lowtide.target import Target

T = TypeVar("T")


@cache
def compiler_version() -> str:
    """Changes whenever Lowtide's source or LLVM does."""
    digest = hashlib.sha256(llvmlite.__version__.encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def key(target: Target, *inputs: object) -> str:
    described = [compiler_version(), target.triple, target.cpu, sorted(target.features), *inputs]
    return hashlib.sha256(json.dumps(described).encode()).hexdigest()


def cached(name: str, build: Callable[[], T]) -> T:
    path = settings.cache_folder() / name
    with suppress(OSError):
        checksum, _, content = path.read_bytes().partition(b"\n")
        if checksum == _checksum(name, content):
            return cast(T, pickle.loads(content))
    built = build()
    content = pickle.dumps(built)
    with suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            (draft := Path(folder, name)).write_bytes(_checksum(name, content) + b"\n" + content)
            os.replace(draft, path)
    return built


def _checksum(name: str, content: bytes) -> bytes:
    return hashlib.sha256(name.encode() + content).hexdigest().encode()
