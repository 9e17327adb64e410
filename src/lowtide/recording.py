"""Where `lowtide explain` listens in on the compiler. While nobody listens, nothing is recorded."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

from lowtide.errors import Position

Listing = Sequence[tuple[str, Position | None]]
"""Lines of text, each with the place in the source that it came from."""


class Listener(Protocol):
    wants_assembly: bool

    def begin(self, title: str, step: str, listing: Listing, remarks: Sequence[Any]) -> None:
        """What a front end has done before the first pass."""

    def before_pass(self, module: Any, context: Any) -> None: ...
    def after_pass(self, name: str, seconds: float, module: Any, context: Any) -> None: ...
    def emitted(self, seconds: float, assembly: Listing) -> None: ...


listener: Listener | None = None
texts: dict[str, str] = {}
"""The sources that are no files, by the name that positions give them."""


@contextmanager
def paused() -> Iterator[None]:
    """For code that is not the user's."""
    global listener
    saved, listener = listener, None
    try:
        yield
    finally:
        listener = saved
