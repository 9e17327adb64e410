"""Where `lowtide explain` listens in on the compiler. While nobody listens, nothing is recorded."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol

from lowtide.errors import Position

Listing = Sequence[tuple[str, Position | None]]
"""Lines of text, each with the place in the source that it came from."""


class Listener(Protocol):
    wants_assembly: bool

    def begin(self, title: str, step: str, listing: Listing, remarks: Sequence[Any]) -> None:
        """What a front end has done before the first pass."""

    def planned(self, title: str, listing: Listing, remarks: Listing) -> None:
        """Hears of a PyTorch graph, once its parts are compiled, and of the ops that are left to PyTorch."""

    def timer(self, title: str, steps: Listing) -> Callable[[Sequence[float]], None]:
        """Returns what to call after each run of the function just compiled, with the seconds that each step took."""

    def before_pass(self, module: Any, context: Any) -> None: ...
    def after_pass(self, name: str, seconds: float, module: Any, context: Any) -> None: ...
    def emitted(self, seconds: float, assembly: Listing) -> None: ...


listener: Listener | None = None
texts: dict[str, str] = {}
"""The sources that are no files, by the name that positions give them."""
_is_paused = ContextVar("is_paused", default=False)


def current() -> Listener | None:
    """Returns the listener, unless this thread has paused it."""
    return None if _is_paused.get() else listener


@contextmanager
def paused() -> Iterator[None]:
    """Hides code that is not the user's from the listener. Other threads are still heard."""
    token = _is_paused.set(True)
    try:
        yield
    finally:
        _is_paused.reset(token)
