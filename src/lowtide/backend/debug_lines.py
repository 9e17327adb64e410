"""Debug information, by which each machine instruction is traced to the source."""

import re

from lowtide.backend.spelling import quoted
from lowtide.errors import Position
from lowtide.recording import Listing

_FIRST = 10
"""The number of the first debug metadata node. Lower numbers are left for other metadata."""
_HEAD = f"""!llvm.dbg.cu = !{{!{_FIRST}}}
!llvm.module.flags = !{{!{_FIRST + 2}}}
!{_FIRST} = distinct !DICompileUnit(language: DW_LANG_C, file: !{_FIRST + 1}, emissionKind: FullDebug)
!{_FIRST + 2} = !{{i32 2, !"Debug Info Version", i32 3}}"""


class DebugLines:
    """Tells LLVM of the source's own files and lines.

    A function is known by `name`, or else by its symbol up to the first dot.
    """

    def __init__(self, file: str, directory: str = "", name: str = "") -> None:
        self._file, self._directory, self._name = file, directory, name
        self._nodes: dict[str, str] = {}

    def _node(self, text: str) -> str:
        return self._nodes.setdefault(text, f"!{_FIRST + 3 + len(self._nodes)}")

    def function(self, symbol: str, start: Position | None) -> str:
        place = f"file: !{_FIRST + 1}, line: {start.line if start else 0}, scopeLine: {start.line if start else 0}"
        kind = "type: !DISubroutineType(types: !{}), spFlags: DISPFlagDefinition | DISPFlagOptimized"
        name = f"name: {quoted(self._name or symbol.partition('.')[0])}"
        return self._node(f"distinct !DISubprogram({name}, {place}, {kind}, unit: !{_FIRST}) ; {quoted(symbol)}")

    def place(self, function: str, position: Position | None) -> str:
        scope = function
        if position and position.file != self._file:
            scope = self._node(
                f"!DILexicalBlockFile(scope: {function}, file: {self._spelled(position.file)}, discriminator: 0)"
            )
        return self._node(f"!DILocation(line: {position.line if position else 0}, scope: {scope})")

    def metadata(self) -> list[str]:
        return [
            _HEAD,
            f"!{_FIRST + 1} = {self._spelled(self._file)}",
            *(f"{name} = {text}" for text, name in self._nodes.items()),
        ]

    def _spelled(self, file: str) -> str:
        return f"!DIFile(filename: {quoted(file)}, directory: {quoted(self._directory)})"


class NumberedLines(DebugLines):
    """Tells LLVM of one imaginary file, whose line numbers are places in a list of the real positions."""

    def __init__(self) -> None:
        super().__init__("positions")
        self._numbers: dict[Position | None, int] = {None: 0}

    def function(self, symbol: str, start: Position | None) -> str:
        return super().function(symbol, None)

    def place(self, function: str, position: Position | None) -> str:
        return super().place(function, Position(self._file, self._numbers.setdefault(position, len(self._numbers)), 0))

    def listing(self, assembly: str) -> Listing:
        """Returns the labels and instructions of the assembly, each with its source position, and drops the
        directives.
        """
        positions, current, found = [*self._numbers], None, []
        for line in assembly.partition("\t.section\t.debug_")[0].splitlines():
            if mark := re.match(r"\s*\.loc\s+\d+ (\d+)", line):
                current = positions[int(mark[1])]
            elif re.match(r"\s+[a-z]|\.LBB|[\w\"].*:$", line):
                found.append((line.expandtabs(), current if line[0].isspace() else None))
        return found
