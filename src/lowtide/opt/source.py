"""Reads the MLIR that a user gives."""

from pathlib import Path

from lowtide.dialects import text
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


def read(path: str | Path) -> str:
    try:
        return decode(Path(path).read_bytes(), str(path))
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None


def parse(source: str, file: str = "<text>", *, first_line: int = 1, unregistered: bool = False) -> ModuleOp:
    """A verified module. With `unregistered`, it may hold unknown ops in their generic form."""
    module = text.parse(source, file, first_line=first_line, unregistered=unregistered)
    verify(module)
    return module
