"""Reads LLVM IR as LLVM prints it, down to one line for each instruction. llvmlite shows flags only as text."""

import re
from dataclasses import dataclass, field
from functools import cached_property

from lowtide.errors import Position

LOCAL = re.compile(r"%[-\w.$]+")
_DEFINITION = re.compile(r"^define [^\n]*\{\n.*?^\}$", re.MULTILINE | re.DOTALL)
_INSTRUCTION = re.compile(r"  (?:(%[-\w.$]+) = )?(?:(?:must|no)?tail )?(\w+) ?(.*?)((?:, ![\w.]+ !\d+)*)", re.DOTALL)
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


@dataclass(eq=False)
class Instruction:
    result: str | None
    opcode: str
    operands: str
    metadata: str = ""

    @staticmethod
    def parse(line: str) -> "Instruction":
        match = _INSTRUCTION.fullmatch(line)
        return Instruction(*match.groups()) if match else Instruction(None, "", line)

    def __str__(self) -> str:
        return f"  {f'{self.result} = ' if self.result else ''}{self.opcode} {self.operands}{self.metadata}"

    def attached(self, kind: str) -> str | None:
        match = re.search(rf"!{re.escape(kind)} (!\d+)", self.metadata)
        return match[1] if match else None

    def incoming(self) -> dict[str, str]:
        """Returns a phi's value for each predecessor."""
        pairs = (split(split(part, " ")[-1][1:-1]) for part in split(self.operands))
        return {label: value for value, label in pairs}


@dataclass(eq=False)
class Block:
    label: str
    instructions: list[Instruction] = field(default_factory=list)
    lines: dict[Instruction, str] = field(default_factory=dict)
    """This has the original text of each instruction, with the debug records before it."""

    @property
    def phis(self) -> list[Instruction]:
        return [each for each in self.instructions if each.opcode == "phi"]

    @property
    def successors(self) -> list[str]:
        return re.findall(r"label (%[-\w.$]+)", self.instructions[-1].operands)


class LlvmFunction:
    def __init__(self, text: str) -> None:
        self.text = text
        self.head, _, self._body = text.partition("\n")
        parts = called(self.head)
        assert parts is not None
        self.prefix, self.name, self.parameters = parts

    @cached_property
    def blocks(self) -> dict[str, Block]:
        """Returns the blocks by label, the entry first. Every block must have a name."""
        blocks, block, records = {}, Block(""), ""
        for line in re.split(r"\n(?!    [^#]|  \])", self._body.removesuffix("}")):
            if label := re.match(r"([-\w.$]+):", line):
                block = blocks[f"%{label[1]}"] = Block(f"%{label[1]}")
            elif line.startswith("    #"):
                records += line + "\n"
            elif line.strip():
                block.instructions.append(instruction := Instruction.parse(line.rstrip("\n")))
                block.lines[instruction], records = records + line, ""
        return blocks

    @property
    def instructions(self) -> list[Instruction]:
        return [each for block in self.blocks.values() for each in block.instructions]


class Module:
    def __init__(self, text: str) -> None:
        self.text = text
        self.functions = {each.name: each for each in map(LlvmFunction, _DEFINITION.findall(text))}
        self.structs = dict(re.findall(r"^(%\S+) = type (.*)$", text, re.MULTILINE))
        self._groups = dict(re.findall(r"^attributes (#\d+) = (.*)$", text, re.MULTILINE))
        self.nodes: dict[str, str] = dict(re.findall(r"^(!\d+) = (?:distinct )?(.*)$", text, re.MULTILINE))

    def attributes(self, function: LlvmFunction) -> str:
        return " ".join(self._groups[word] for word in function.head.split() if word in self._groups)

    @cached_property
    def flags(self) -> dict[str, str]:
        """Returns the value of each module flag by its name."""
        listed = re.search(r"^!llvm\.module\.flags = !\{(.*)\}$", self.text, re.MULTILINE)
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
        file = self.field(self.field(self.field(node, "scope"), "file"), "filename")
        return Position(file, *(int(self.field(node, key) or 0) for key in ("line", "column"))) if file else None
