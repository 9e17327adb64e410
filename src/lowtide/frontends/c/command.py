"""A C compiler's command line, as far as Lowtide needs to understand it. Every word goes on to clang."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from lowtide.errors import failing_to

_WITH_VALUE = re.compile(
    r"-([oxIDULlBTuze]|M[FTQJ]|include(-pch)?|i(macros|system|quote|dirafter|sysroot|prefix|withprefix(before)?)"
    r"|X(linker|clang|assembler|preprocessor)|mllvm|target|rpath|-sysroot|-output|-param|-serialize-diagnostics)"
)
_ONLY_CLANG = re.compile(
    r"-(E|S|MM?|###|fsyntax-only|emit-llvm|m32|mx32|target|ffreestanding|nostdlib|nodefaultlibs|pg|save-temps.*|gsplit-dwarf.*"
    r"|mcmodel=.*|mno-sse2?|mgeneral-regs-only|-target=.*|-coverage|-analyze|-version|-help"
    r"|f(lto|sanitize|profile|cs-profile|openmp|cf-protection(?!=none)|exceptions|save-optimization).*)"
)
"""With these, no object code is made, or it has to be of a kind that only clang makes."""
_DEPENDENCY_FILES = re.compile(r"-M(M?D|P|[FTQJ].*)|-Wp,-MM?D.*")
_PIECE = re.compile(r"""\\.|'(?:\\.|[^\\'])*'|"(?:\\.|[^\\"])*"|\S""", re.DOTALL)
"""Of a word in a response file. Unlike in a shell, a backslash escapes in single quotes too."""
_WORD = re.compile(f"(?:{_PIECE.pattern})+", re.DOTALL)
_REMARKS = re.compile(r"-R(pass|pass-missed)(?:=(.*))?")


@dataclass
class Command:
    words: list[str] = field(default_factory=list)
    """For clang."""
    sources: dict[int, str] = field(default_factory=dict)
    """Where the C files are among the words, and the `-x` language in force there."""
    options: list[str] = field(default_factory=list)
    """The words that say how to compile, and name no input or output."""
    output: str | None = None
    remarks: set[str] = field(default_factory=set)

    @property
    def links(self) -> bool:
        has_inputs = len(self.words) > len(self.options)
        return has_inputs and {"-c", "-E", "-S", "-M", "-MM", "-fsyntax-only"}.isdisjoint(self.options)

    @property
    def is_for_clang(self) -> bool:
        uses_streams = "-" in self.words or self.output == "-"
        return uses_streams or any(map(_ONLY_CLANG.fullmatch, self.options))

    @property
    def optimises(self) -> bool:
        levels = [each[2:] for each in self.options if re.fullmatch(r"-O(\d*|fast|[gsz])", each)]
        return bool(levels) and levels[-1] not in ("0", "g", "s", "z") and not self.is_for_clang

    def object_for(self, source: str) -> Path:
        return Path(self.output or Path(source).with_suffix(".o").name)


def _unquoted(word: str) -> str:
    return _PIECE.sub(
        lambda piece: re.sub(r"(?s)\\(.)", r"\1", piece[0][1:-1] if piece[0][0] in "'\"" else piece[0]), word
    )


def _expanded(arguments: Iterable[str], depth: int = 0) -> Iterator[str]:
    """With the words of each `@file` in its place."""
    for word in arguments:
        if word.startswith("@") and depth < 8 and Path(word[1:]).is_file():
            with failing_to(f"read the arguments in {word[1:]}"):
                text = Path(word[1:]).read_text("utf-8-sig", "surrogateescape")
            yield from _expanded(map(_unquoted, _WORD.findall(text)), depth + 1)
        else:
            yield word


def parse(arguments: Sequence[str]) -> Command:
    command, language, words = Command(), "none", _expanded(arguments)
    for word in words:
        group = [word, *islice(words, bool(_WITH_VALUE.fullmatch(word)))]
        if remark := _REMARKS.fullmatch(word):
            with suppress(re.error):  # clang reports it.
                command.remarks |= {remark[1]} if re.search(remark[2] or "", "lowtide") else set()
            group *= remark[2] is not None
        elif flag := re.match("-o|--output(=|$)", word):
            command.output = "".join(group)[flag.end() :]
        elif word.startswith("-x"):
            language = "".join(group)[2:]
        elif word.startswith("-"):
            command.options += [] if word == "-" or _DEPENDENCY_FILES.fullmatch(word) else group
        elif (language == "c" or (language == "none" and word.endswith(".c"))) and Path(word).is_file():
            command.sources[len(command.words)] = language
        command.words += group
    return command
