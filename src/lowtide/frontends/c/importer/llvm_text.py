"""Reads LLVM IR as LLVM prints it, down to one line for each instruction. llvmlite shows flags only as text."""

import os
import re
from functools import cached_property

from lowtide.errors import Position

LOCAL = re.compile(r"%[-\w.$]+")
_DEFINITION = re.compile(r"\n(define [^\n]*\{\n(?:[^}\n][^\n]*\n|\n)*+\})")
_LABEL = re.compile(r"\n([-\w.$]+):[^\n]*")
_PREDECESSORS = re.compile(r"\n([-\w.$]+): *; preds = (.*)")
_LINE = re.compile(r"((?:    #[^\n]*\n)*)(  \S[^\n]*(?:\n(?:    [^#]|  \])[^\n]*)*)")
"""This matches the debug records before an instruction, and then the instruction, which may take several lines."""
_INSTRUCTION = re.compile(r"  (?:(%[-\w.$]+) = )?(?:(?:must|no)?tail )?(\w+) ?(.*)", re.DOTALL)
_ATTACHED = re.compile(r"(?:, ![\w.]+ !\d+)+$")
_SYMBOL = re.compile(r'@("[^"]*"|[-\w.$]+)\(')


def split(text: str, separator: str = ",", brackets: str = "][(){}<>") -> list[str]:
    """Cuts the text at the separators that are outside every bracket and string."""
    parts, depth, start = [], 0, 0
    for token in re.finditer(rf'"[^"]*"|[{brackets}]|{separator}', text):
        depth += (token[0] in "([{<") - (token[0] in ")]}>")
        if token[0] == separator and depth == 0:
            parts.append(text[start : token.start()].strip())
            start = token.end()
    return [part for part in (*parts, text[start:].strip()) if part]


def unescape(text: str) -> str:
    raw = re.sub(rb"\\(\\|\w\w)", lambda m: b"\\" if m[1] == b"\\" else bytes([int(m[1], 16)]), text.encode())
    return raw.decode(errors="surrogateescape")


def called(text: str) -> tuple[str, str, list[str]] | None:
    """Splits `... @name(arguments) ...` into the text before the name, the name and the arguments."""
    if (match := _SYMBOL.search(text)) is None:
        return None
    arguments = split(text[match.end() - 1 :], " ")[0]
    return text[: match.start()], unescape(match[1].strip('"')), split(arguments[1:-1])


class Instruction:
    def __init__(self, result: str | None, opcode: str, operands: str, metadata: str = "") -> None:
        self.result, self.opcode, self.operands, self.metadata = result, opcode, operands, metadata

    @staticmethod
    def parse(line: str) -> "Instruction":
        if (match := _INSTRUCTION.fullmatch(line)) is None:
            return Instruction(None, "", line)
        result, opcode, rest = match.groups()
        if opcode == "unreachable":  # It has no operand, so its metadata follows the opcode.
            return Instruction(result, opcode, "", rest)
        cut = attached.start() if (attached := _ATTACHED.search(rest)) else len(rest)
        return Instruction(result, opcode, rest[:cut], rest[cut:])

    def __str__(self) -> str:
        return f"  {f'{self.result} = ' if self.result else ''}{self.opcode} {self.operands}{self.metadata}"

    def attached(self, kind: str) -> str | None:
        match = re.search(rf"!{re.escape(kind)} (!\d+)", self.metadata)
        return match[1] if match else None

    def incoming(self) -> dict[str, str]:
        """Returns a phi's value for each predecessor."""
        pairs = (split(split(part, " ")[-1][1:-1]) for part in split(self.operands))
        return {label: value for value, label in pairs}


class Block:
    """Holds a block's text, and parses no more of it than is asked for, since most blocks are in no loop."""

    def __init__(self, label: str, text: str) -> None:
        self.label, self._text = label, text

    @cached_property
    def _lines(self) -> list[tuple[str, str]]:
        return _LINE.findall(self._text)

    @cached_property
    def end(self) -> Instruction:
        return Instruction.parse(self._lines[-1][1])

    @cached_property
    def instructions(self) -> list[Instruction]:
        return [*(Instruction.parse(line) for _, line in self._lines[:-1]), self.end]

    @cached_property
    def lines(self) -> dict[Instruction, str]:
        """Returns the original text of each instruction, with the debug records before it."""
        return dict(zip(self.instructions, map("".join, self._lines)))

    @property
    def size(self) -> int:
        return len(self._lines)

    @property
    def calls(self) -> list[Instruction]:
        has_any = " call " in self._text or " invoke " in self._text
        return [each for each in self.instructions if each.opcode in ("call", "invoke")] if has_any else []

    @property
    def phis(self) -> list[Instruction]:
        return [each for each in self.instructions if each.opcode == "phi"]

    @property
    def successors(self) -> list[str]:
        return re.findall(r"label (%[-\w.$]+)", self.end.operands)


class LlvmFunction:
    def __init__(self, text: str) -> None:
        self.text = text
        self.head, _, self._body = text.partition("\n")
        parts = called(self.head)
        assert parts is not None
        self.prefix, self.name, self.parameters = parts

    @property
    def jumps_back(self) -> bool:
        """Returns whether a block follows itself or a later one in the text, as some block of any loop does."""
        passed = set()
        for label, predecessors in reversed(_PREDECESSORS.findall(self._body)):
            passed.add(f"%{label}")
            if not passed.isdisjoint(predecessors.split(", ")):
                return True
        return False

    @cached_property
    def blocks(self) -> dict[str, Block]:
        """Returns the blocks by label, the entry first. If LLVM has left the entry without one, it is `%`."""
        entry, *parts = _LABEL.split("\n" + self._body)
        named = {f"%{label}": Block(f"%{label}", text) for label, text in zip(parts[::2], parts[1::2])}
        return {"%": Block("%", entry), **named} if entry.strip() else named

    @property
    def instructions(self) -> list[Instruction]:
        return [each for block in self.blocks.values() for each in block.instructions]


class Module:
    def __init__(self, text: str) -> None:
        self.text = text
        self.functions = {each.name: each for each in map(LlvmFunction, _DEFINITION.findall(text))}
        self._groups = dict(re.findall(r"\nattributes (#\d+) = (.*)", text))

    @cached_property
    def structs(self) -> dict[str, str]:
        return dict(re.findall(r'\n(%"[^"]*"|%\S+) = type (.*)', self.text))

    @cached_property
    def nodes(self) -> dict[str, str]:
        return dict(re.findall(r"\n(!\d+) = (?:distinct )?(.*)", self.text))

    def attributes(self, function: LlvmFunction) -> str:
        return " ".join(self._groups[word] for word in function.head.split() if word in self._groups)

    @cached_property
    def flags(self) -> dict[str, str]:
        """Returns the value of each module flag by its name."""
        listed = re.search(r"\n!llvm\.module\.flags = !\{(.*)\}", self.text)
        return {name[2:-1]: value for _, name, value in map(self.members, split(listed[1] if listed else ""))}

    def is_from_library(self, name: str) -> bool:
        return name not in self.functions and not any('"no-builtin' in each for each in self._groups.values())

    def field(self, node: str | None, name: str) -> str | None:
        """Returns a field of a node of debug information, or None if it has no such field."""
        match = re.search(rf'[( ]{name}: ("[^"]*"|[^,)]+)', self.nodes.get(node or "", ""))
        return unescape(match[1].strip('"')) if match else None

    def members(self, node: str | None) -> list[str]:
        return split(self.nodes.get(node or "", "!{}")[2:-1])

    def position(self, node: str | None) -> Position | None:
        """clang names a file that is outside the working directory from the folder that the two have in common."""
        source = self.field(self.field(node, "scope"), "file")
        file, folder = self.field(source, "filename"), self.field(source, "directory") or ""
        if file and not os.path.exists(file) and os.path.exists(whole := os.path.join(folder, file)):
            file = whole
        return Position(file, *(int(self.field(node, key) or 0) for key in ("line", "column"))) if file else None
