"""Finds the programs that clang's driver would run for a command. Only the driver reads the user's options.

A job has them in one spelling, with response files expanded and every input and output named:

    -O2 -c k.c    ->    zig -cc1 -triple x86_64-unknown-linux-gnu -O2 -emit-obj ... -o k.o -x c k.c
"""

import errno
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from lowtide.errors import failing_to
from lowtide.frontends.c import clang
from lowtide.frontends.c.cc.system import Process, read, scratch_folder, write

_LOGGED = re.compile(r'"([^"\\]*(?:\\.[^"\\]*)*)"|^\[Logging clang options\]$', re.DOTALL | re.MULTILINE)


class ClangJob(NamedTuple):
    words: Sequence[str]

    def value(self, option: str) -> str | None:
        """Returns the word after an option, or None if the job does not have the option."""
        return self.words[self.words.index(option) + 1] if option in self.words[:-1] else None

    def matching(self, pattern: str) -> list[re.Match[str]]:
        return [*filter(None, map(re.compile(pattern).fullmatch, self.words))]

    @property
    def is_clang(self) -> bool:
        return self.words[1] in ("-cc1", "-cc1as")

    @property
    def is_link(self) -> bool:
        """Returns whether the job is the linker, which alone is given an emulation or directories of libraries."""
        return not self.is_clang and bool(self.matching("-m|-L.+"))

    @property
    def language(self) -> str | None:
        return self.words[-2] if self.words[1] == "-cc1" else None

    @property
    def source(self) -> str:
        return self.words[-1]

    @property
    def has_source_file(self) -> bool:
        """Returns whether the source can be read twice, as a pipe cannot."""
        return self.source != "-" and os.path.isfile(self.source)

    @property
    def output(self) -> str | None:
        return self.value("-o")

    def writing(self, output: str) -> "ClangJob":
        """Returns the same job with another output file."""
        place = self.words.index("-o") + 1
        return ClangJob([*self.words[:place], output, *self.words[place + 1 :]])

    def adding(self, *options: str) -> "ClangJob":
        """Returns the same job of `clang -cc1` with more options, which go before the language and the source."""
        return ClangJob([*self.words[:-3], *options, *self.words[-3:]])

    def without(self, *unwanted: str) -> "ClangJob":
        return ClangJob([word for word in self.words if word not in unwanted])

    def run(self, messages: str | None = None) -> int:
        """Runs the job and returns its exit status. Its messages go to a file, if one is named."""
        with self.started(messages) as process:
            return process.wait()

    @contextmanager
    def started(self, messages: str | None) -> Iterator[Process]:
        """Starts the job, and kills it if it is still running when the block ends."""
        with ExitStack() as stack:
            with failing_to(f"run {self.words[0]}"):
                try:
                    process = Process(self.words, messages)
                except OSError as error:
                    if error.errno != errno.E2BIG:
                        raise
                    tool = 2 if self.words[0] == clang.COMMAND[0] else 1  # zig's first argument chooses the tool.
                    file = f"{stack.enter_context(scratch_folder())}/arguments"
                    write(file, os.fsencode("\n".join(map(_quoted, self.words[tool:]))))
                    process = Process([*self.words[:tool], f"@{file}"], messages)
            yield stack.enter_context(process)


def _quoted(word: str) -> str:
    """Returns the word as a response file spells it."""
    return '"' + re.sub(r'["\\]', r"\\\g<0>", word) + '"'


class Plan(NamedTuple):
    status: int
    messages: bytes
    """These are the driver's errors and warnings, and its answer to `-v`."""
    jobs: Sequence[ClangJob]


def plan(arguments: Sequence[str], folder: str) -> Plan:
    """Asks the driver what a command means. The files that pass from one job to another will be in the folder.

    `-fdriver-only` is `-###` with the driver's own effects kept, such as `-MJ`, and the jobs apart from the messages.
    """
    log, messages = f"{folder}/jobs", f"{folder}/messages"
    write(log, b"")
    variables = {"CC_PRINT_OPTIONS": "1", "CC_PRINT_OPTIONS_FILE": log, "TMPDIR": folder}
    has_colours = sys.stderr.isatty() and os.environ.get("TERM", "dumb") != "dumb" and not os.environ.get("NO_COLOR")
    colours = ["-fcolor-diagnostics"] if has_colours else []  # The driver cannot see the terminal through the file.
    command = [*clang.COMMAND, "-fdriver-only", *colours, *arguments]
    with Process(command, messages, variables) as driver:
        status = driver.wait()
    jobs: list[list[str]] = []
    for word in _LOGGED.finditer(os.fsdecode(read(log))):
        if word[1] is None:
            jobs.append([])
        else:
            jobs[-1].append(re.sub(r"\\(.)", r"\1", word[1]) if "\\" in word[1] else word[1])
    return Plan(status, read(messages), [*map(ClangJob, jobs)])
