"""Reads the MLIR that a user gives."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from lowtide import garbage, recording, text
from lowtide.dialects.core import ModuleOp
from lowtide.dialects.verify.verifier import verify
from lowtide.errors import Error, failing_to
from lowtide.text import resources

MAX_TEXT, MAX_LINES, MAX_RESOURCE_LINE = 1 << 28, 1_000_000, 1 << 35
_BYTECODE = b"ML\xefR"


def decode(data: bytes, file: str) -> str:
    if data.startswith(_BYTECODE):
        raise Error(f"{file}:1:1: this is MLIR bytecode; convert it to text with `mlir-opt {file} -o out.mlir`")
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line, column = data.count(b"\n", 0, error.start) + 1, error.start - data.rfind(b"\n", 0, error.start)
        advice = "Lowtide takes MLIR as UTF-8 text, so convert a model in any other format to MLIR first"
        raise Error(f"{file}:{line}:{column}: this is not UTF-8 text; {advice}") from None


def _lines(file: BinaryIO) -> Iterator[bytes]:
    """Yields a file's lines, each cut at its limit, so that a file without line ends is not read whole."""
    limit = MAX_TEXT
    while line := file.readline(limit + 1):
        yield line
        limit = MAX_RESOURCE_LINE if b"{-#" in line[:256] else limit


def _joined(lines: Iterable[bytes], file: str) -> bytes:
    text = bytearray()
    for number, line in enumerate(lines, 1):
        if len(text) + len(line) > MAX_TEXT or number > MAX_LINES:
            limit = f"{MAX_LINES:,} lines" if number > MAX_LINES else f"{MAX_TEXT >> 20} MiB, not counting resources"
            raise Error(f"{file}:{number}:1: this text is longer than {limit}")
        text += line
    return bytes(text)


def read(path: str | Path, contents: dict[str, bytes] | None = None) -> str:
    """Returns the text of a file. With `contents`, the bytes of resources go there and not into the text."""
    with failing_to(f"read {path}"), open(path, "rb") as file:
        return read_stream(file, str(path), contents)


def read_stream(stream: BinaryIO, file: str, contents: dict[str, bytes] | None = None) -> str:
    return decode(_joined(_lines(stream) if contents is None else resources.lift(_lines(stream), contents), file), file)


def without_resources(source: str, contents: dict[str, bytes], file: str = "<text>") -> str:
    lines = (line[0].encode(errors="replace") for line in re.finditer(r"[^\n]+\n?|\n", source))
    return _joined(resources.lift(lines, contents), file).decode()


def parse(
    source: str,
    file: str = "<text>",
    *,
    first_line: int = 1,
    unregistered: bool = False,
    contents: dict[str, bytes] | None = None,
) -> ModuleOp:
    """Parses and verifies a module. With `unregistered`, it may hold unknown ops in their generic form."""
    if contents is None:
        source = without_resources(source, contents := {}, file)
    module = text.parse(source, file, first_line=first_line, unregistered=unregistered, contents=contents)
    verify(module)
    return module


@dataclass(frozen=True)
class ParsedSource:
    module: ModuleOp
    digest: str
    """This covers the file's name and text. It leaves out the resources' bytes, on which the code does not depend."""
    resources: Mapping[str, bytes]


def read_module(source: str | Path, title: str = "<text>") -> ParsedSource:
    """Parses and verifies the file at a path, or MLIR text that errors will call by `title`."""
    contents: dict[str, bytes] = {}
    if isinstance(source, str):
        file, code = title, without_resources(source.removeprefix("\ufeff"), contents, title)
        if recording.listener:
            recording.texts[file] = code
    else:
        file, code = str(source), read(source, contents)
    with garbage.without_collections():
        module = parse(code, file, contents=contents)
    return ParsedSource(module, hashlib.sha256(f"{file}\0{code}".encode(errors="replace")).hexdigest(), contents)
