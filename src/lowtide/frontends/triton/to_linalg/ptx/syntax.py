"""Reads the text of inline PTX as declarations, braces and instructions."""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

MAX_REGISTERS = 4096


class Unsupported(Exception):
    """The assembly is malformed, or has no meaning on a CPU."""


@dataclass(frozen=True)
class Kind:
    """Describes one of PTX's types, such as `s32` or `bf16x2`."""

    element: str
    width: int
    lanes: int = 1

    @property
    def bits(self) -> int:
        return self.width * self.lanes

    @property
    def is_float(self) -> bool:
        return self.element != "pred" and not re.fullmatch(r"[bsu]\d+", self.element)

    @property
    def is_signed(self) -> bool:
        return self.element[0] == "s"


_WIDTHS = {
    **{f"{letter}{width}": width for letter in "bsu" for width in (8, 16, 32, 64)},
    **{"pred": 1, "f16": 16, "bf16": 16, "f32": 32, "tf32": 32, "f64": 64, "e2m1": 4},
    **dict.fromkeys(("e4m3", "e5m2", "e2m3", "e3m2", "ue8m0"), 8),
}


def kind_named(word: str) -> Kind | None:
    element, lanes = (word[:-2], int(word[-1])) if word.endswith(("x2", "x4")) else (word, 1)
    return Kind(element, _WIDTHS[element], lanes) if element in _WIDTHS else None


class Scope(Enum):
    OPEN = "{"
    CLOSE = "}"


class Declaration(NamedTuple):
    name: str
    bits: int


@dataclass(frozen=True)
class Statement:
    text: str
    guard: str | None
    opcode: str
    operands: tuple[str, ...]


def statements(text: str) -> Iterator[Scope | Declaration | Statement]:
    text = re.sub(r"\$\{(\d+)(:\w)?\}", r"$\1", re.sub(r"//[^\n]*|/\*.*?\*/", " ", text, flags=re.DOTALL))
    for part in text.split(";"):
        rest = " ".join(part.split())
        while rest[:1] in ("{", "}"):
            yield Scope(rest[0])
            rest = rest[1:].lstrip()
        if match := re.fullmatch(r"\.reg ?\.(\w+) (.*)", rest):
            yield from _declarations(match[1], match[2])
        elif match := re.fullmatch(r"(?:@(\S+) )?([a-z][\w.]*(?:::[\w.]+)*)(?: |$|(?=[{$%]))(.*)", rest):
            operands = re.findall(r"\{[^}]*\}|[^,]+", match[3].replace(" ", ""))
            yield Statement(rest, match[1], match[2], tuple(operands))
        elif rest:
            raise Unsupported(f"'{rest}' is not a declaration of registers or a straight-line instruction")


def _declarations(type: str, names: str) -> Iterator[Declaration]:
    if (kind := kind_named(type)) is None:
        raise Unsupported(f"registers of the type .{type} are not supported")
    for name in names.replace(" ", "").split(","):
        if match := re.fullmatch(r"(.+)<(\d+)>", name):
            yield from (Declaration(f"{match[1]}{n}", kind.bits) for n in range(min(int(match[2]), MAX_REGISTERS)))
        else:
            yield Declaration(name, kind.bits)


def number(text: str) -> int | float | None:
    """Returns the value of a literal, or None if the text is not one."""
    if match := re.fullmatch(r"(-?)0(?:[fF]([0-9a-fA-F]{8})|[dD]([0-9a-fA-F]{16}))", text):
        value: float = struct.unpack(">f" if match[2] else ">d", bytes.fromhex(match[2] or match[3]))[0]
        return -value if match[1] else value
    if match := re.fullmatch(r"(-?)(?:(0[xX][0-9a-fA-F]+|0[bB][01]+|[1-9]\d*)|(0[0-7]*))U?", text):
        return int(match[1] + match[2], 0) if match[2] else int(match[1] + match[3], 8)
    return float(text) if re.fullmatch(r"-?(\d+\.\d*|\.\d+|\d+(?=[eE]))([eE][-+]?\d+)?", text) else None
