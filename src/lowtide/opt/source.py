"""Reads the MLIR that a user gives."""

import re
from pathlib import Path

from lowtide.dialects import resources, text
from lowtide.dialects.core import ModuleOp
from lowtide.dialects.verifier import verify
from lowtide.errors import Error

_BYTECODE = b"ML\xefR"


def decode(data: bytes, file: str) -> str:
    if data.startswith(_BYTECODE):
        raise Error(f"{file}:1:1: this is MLIR bytecode; convert it to text with `mlir-opt {file} -o out.mlir`")
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line, column = data.count(b"\n", 0, error.start) + 1, error.start - data.rfind(b"\n", 0, error.start)
        raise Error(f"{file}:{line}:{column}: this is not UTF-8 text; save the file as UTF-8") from None


def read(path: str | Path, contents: dict[str, bytes] | None = None) -> str:
    """With `contents`, the bytes of resources go there and not into the text."""
    try:
        with open(path, "rb") as lines:
            return decode(b"".join(lines if contents is None else resources.lift(lines, contents)), str(path))
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None


def without_resources(source: str, contents: dict[str, bytes]) -> str:
    if "{-#" not in source:
        return source
    lines = (line[0].encode(errors="replace") for line in re.finditer(r"[^\n]*\n?", source))
    return b"".join(resources.lift(lines, contents)).decode()


def parse(
    source: str,
    file: str = "<text>",
    *,
    first_line: int = 1,
    unregistered: bool = False,
    contents: dict[str, bytes] | None = None,
) -> ModuleOp:
    """A verified module. With `unregistered`, it may hold unknown ops in their generic form."""
    if contents is None:
        source = without_resources(source, contents := {})
    module = text.parse(source, file, first_line=first_line, unregistered=unregistered, contents=contents)
    verify(module)
    return module
