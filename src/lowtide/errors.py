"""A user's mistake and a compiler bug are different exceptions."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from pathlib import Path


class Position(NamedTuple):
    """A place in the user's source."""

    file: str
    line: int
    column: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"


class Error(Exception):
    """The base of every error that a user can cause."""

    __module__ = "lowtide"


class RunError(Error):
    """A tensor program has stopped: an assertion failed, or memory ran out."""


class InternalError(Exception):
    """A bug in Lowtide."""

    def describe(self) -> str:
        """Returns the message together with the exception that was its root cause."""
        cause: BaseException = self
        while cause.__cause__:
            cause = cause.__cause__
        return str(self) if repr(cause) in str(self) or cause is self else f"{self} ({cause!r})"


def located(position: Position | None, message: str) -> str:
    return f"{position}: {message}" if position else message


@contextmanager
def failing_to(action: str) -> Iterator[None]:
    """Turns an `OSError` in the block into a user's error that names the action."""
    try:
        yield
    except OSError as error:
        raise Error(f"cannot {action}: {error.strerror}") from None


def check_replaceable(path: "Path", is_ours: Callable[[bytes], bool], advice: str) -> None:
    """Refuses to overwrite a file that the user did not name, unless its content shows that Lowtide wrote it."""
    with failing_to(f"read {path}"):
        if (path.exists() or path.is_symlink()) and not (path.is_file() and is_ours(path.read_bytes())):
            raise Error(f"{path} would be overwritten, and Lowtide did not write it; move it, or {advice}")
