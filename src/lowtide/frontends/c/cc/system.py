"""Starts programs and makes scratch folders.

`subprocess`, `tempfile` and `pathlib` take a third as long to import as all else that a plain compile needs of Python,
and a build pays that for every file. So the code that always runs uses `os` alone.
"""

import os
import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress


class Process:
    """Runs a program on this process's own files. At the end of a `with` block, it is killed if it still runs."""

    def __init__(self, words: Sequence[str], messages: str | None = None, variables: Mapping[str, str] = {}) -> None:
        """`messages` names a new file for the program's standard error."""
        actions = [(os.POSIX_SPAWN_OPEN, 2, messages, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)] if messages else []
        ignored = (signal.SIGPIPE, signal.SIGXFSZ)  # Python ignores these, and a program would inherit that.
        environment = {**os.environ, **variables}
        self._id = os.posix_spawnp(words[0], list(words), environment, file_actions=actions, setsigdef=ignored)
        self._status: int | None = None

    def has_ended(self, options: int = os.WNOHANG) -> bool:
        if self._status is None and (ended := os.waitpid(self._id, options))[0]:
            self._status = os.waitstatus_to_exitcode(ended[1])
        return self._status is not None

    def wait(self) -> int:
        """Returns the exit status, or minus the number of the signal that stopped the program."""
        self.has_ended(0)
        assert self._status is not None
        return self._status

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *_: object) -> None:
        if not self.has_ended():
            os.kill(self._id, signal.SIGKILL)
            self.wait()


@contextmanager
def scratch_folder(stem: str | None = None) -> Iterator[str]:
    """Yields a new private folder, whose path starts with the stem or is in `TMPDIR`, and removes it afterwards."""
    if stem is None:
        parent = os.environ.get("TMPDIR", "")
        stem = os.path.abspath(os.path.join(parent if os.access(parent, os.W_OK) else "/tmp", "lowtide-"))
    os.mkdir(folder := stem + os.urandom(6).hex(), 0o700)
    try:
        yield folder
    finally:
        with suppress(OSError):
            for parent, _, names in os.walk(folder, topdown=False):
                for name in names:
                    os.remove(os.path.join(parent, name))
                os.rmdir(parent)


def read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def write(path: str, content: bytes) -> None:
    with open(path, "wb") as file:
        file.write(content)
