"""A user's mistake and a compiler bug are different exceptions."""

from typing import NamedTuple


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


def located(position: Position | None, message: str) -> str:
    return f"{position}: {message}" if position else message
