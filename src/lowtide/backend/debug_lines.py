"""Debug information, by which each line of assembly is traced to the source.

LLVM is told of one imaginary file, whose line numbers are places in a list of the real positions.
"""

import re

from lowtide.errors import Position
from lowtide.recording import Listing

_FIRST = 10
"""The number of the first debug metadata node. Lower numbers are left for other metadata."""
_HEAD = f"""!llvm.dbg.cu = !{{!{_FIRST}}}
!llvm.module.flags = !{{!{_FIRST + 2}}}
!{_FIRST} = distinct !DICompileUnit(language: DW_LANG_C, file: !{_FIRST + 1}, emissionKind: LineTablesOnly)
!{_FIRST + 1} = !DIFile(filename: "positions", directory: "")
!{_FIRST + 2} = !{{i32 2, !"Debug Info Version", i32 3}}"""


class DebugLines:
    def __init__(self) -> None:
        self._numbers: dict[Position | None, int] = {None: 0}
        self._nodes: dict[str, str] = {}

    def _node(self, text: str) -> str:
        return self._nodes.setdefault(text, f"!{_FIRST + 3 + len(self._nodes)}")

    def function(self, name: str) -> str:
        kind = "type: !DISubroutineType(types: !{}), spFlags: DISPFlagDefinition"
        return self._node(f'distinct !DISubprogram(name: "{name}", file: !{_FIRST + 1}, {kind}, unit: !{_FIRST})')

    def place(self, function: str, position: Position | None) -> str:
        return self._node(
            f"!DILocation(line: {self._numbers.setdefault(position, len(self._numbers))}, scope: {function})"
        )

    def metadata(self) -> list[str]:
        return [_HEAD, *(f"{name} = {text}" for text, name in self._nodes.items())]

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
