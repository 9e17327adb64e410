"""Compiled code on disk. The cache is disposable: an entry that is missing, damaged or unwritable is rebuilt."""

import base64
import hashlib
import json
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from pathlib import Path

import llvmlite

from lowtide import settings
from lowtide.errors import Position
from lowtide.runtime.abi import Executable, Site
from lowtide.target import Target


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


def cached(name: str, build: Callable[[], Executable]) -> Executable:
    path = settings.cache_folder() / name
    with suppress(OSError):
        checksum, _, content = path.read_bytes().partition(b"\n")
        if checksum == _checksum(name, content):
            return _decode(content)
    executable = build()
    content = _encode(executable)
    with suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            (draft := Path(folder, name)).write_bytes(_checksum(name, content) + b"\n" + content)
            os.replace(draft, path)
    return executable


def _checksum(name: str, content: bytes) -> bytes:
    return hashlib.sha256(name.encode() + content).hexdigest().encode()


def _encode(executable: Executable) -> bytes:
    return json.dumps(asdict(executable) | {"code": base64.b64encode(executable.code).decode()}).encode()


def _decode(content: bytes) -> Executable:
    fields = json.loads(content)
    sites = (Site(**site | {"position": site["position"] and Position(*site["position"])}) for site in fields["sites"])
    changed = {"code": base64.b64decode(fields["code"]), "written": tuple(fields["written"]), "sites": tuple(sites)}
    return Executable(**fields | changed)
