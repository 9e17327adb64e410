"""Errors as MLIR's tools show them, and the `expected-error` comments that tests match them against."""

import re
from dataclasses import dataclass

from lowtide.errors import Error

_PLACE = re.compile(r"(.*?):(\d+):(\d+): (.*)", re.DOTALL)
_EXPECTED = re.compile(r"expected-(error|warning|remark|note)(-re)?\s*(?:@([+-]\d+|above|below))?\s*\{\{(.*)\}\}")
_EXCERPT = 200
"""The most characters of a line that are shown on either side of the caret."""


@dataclass(frozen=True)
class InputChunk:
    """Holds the text of a file, or of one piece of a file that `--split-input-file` has split."""

    file: str
    text: str
    first_line: int = 1

    def render(self, error: Error) -> str:
        match = _PLACE.fullmatch(str(error))
        if match is None:
            return f"error: {error}"
        file, line, column, message = match.groups()
        lines, index = self.text.split("\n"), int(line) - self.first_line
        head = f"{file}:{line}:{column}: error: {message}"
        if file != self.file or not self.text or index not in range(len(lines)):
            return head
        before, after = lines[index][: int(column) - 1][-_EXCERPT:], lines[index][int(column) - 1 :][:_EXCERPT]
        indent = re.sub(r"[^\t]", " ", before)
        return f"{head}\n{before}{after}\n{indent}^"

    def mismatches(self, error: Error | None) -> list[Error]:
        """Returns the differences between the error that happened, if any, and those that the comments expect."""
        happened = _PLACE.fullmatch(str(error))
        lines, problems, is_expected = self.text.split("\n"), [], False
        for index, line in enumerate(lines):
            if (match := _EXPECTED.search(line)) is None:
                continue
            kind, is_regex, where, wanted = match.groups()
            target = index + (int(where) if where and where[0] in "+-" else 0)
            while where in ("above", "below") and 0 <= target < len(lines) and _EXPECTED.search(lines[target]):
                target += 1 if where == "below" else -1
            parts = re.split(r"\{\{(.*?)\}\}", wanted) if is_regex else [wanted]
            pattern = "".join(part if n % 2 else re.escape(part) for n, part in enumerate(parts))
            place = f"{self.file}:{index + self.first_line}:{match.start() + 1}"
            try:
                is_found = happened and int(happened[2]) == target + self.first_line and re.search(pattern, happened[4])
            except re.error as invalid:
                problems.append(Error(f"{place}: invalid regular expression: {invalid}"))
                continue
            if is_found and kind == "error":
                is_expected = True
            else:
                problems.append(Error(f'{place}: expected {kind} "{wanted}" was not produced'))
        if error and not is_expected:
            unexpected = f"{':'.join(happened.groups()[:3])}: unexpected error: {happened[4]}" if happened else error
            problems.insert(0, Error(unexpected))
        return problems
