"""Turns a bug in the compiler into a file that shows it again under `lowtide-opt`."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from lowtide import settings
from lowtide.errors import Error, InternalError


@contextmanager
def reproducible(flag: str, source: Callable[[], str], expected: type[Exception] = Error) -> Iterator[None]:
    """Writes a reproducer if the block hits a compiler bug.

    `flag` makes `lowtide-opt` repeat it on the text of `source`.
    """
    try:
        yield
    except (Error, MemoryError, expected):
        raise
    except Exception as bug:
        what = bug.describe() if isinstance(bug, InternalError) else repr(bug)
        raise InternalError(f"this is a bug in Lowtide: {what}. {_write(flag, source())}") from bug


def _write(flag: str, text: str) -> str:
    cpu = settings.target_cpu()
    command = (f"LOWTIDE_TARGET={cpu} " if cpu else "") + f"lowtide-opt '--{flag}'"
    try:
        with tempfile.NamedTemporaryFile(
            "w", encoding="utf-8", prefix="lowtide-bug-", suffix=".mlir", delete=False
        ) as file:
            file.write(f"// {command}\n{text}\n")
    except OSError as error:
        return f"A reproducer could not be written: {error.strerror}"
    return f"Please report it with the reproducer {file.name}, which you can run with: {command} {file.name}"
