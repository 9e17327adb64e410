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
        """Records what a front end has done before the first pass."""

    def planned(self, title: str, listing: Listing, remarks: Listing) -> None:
        """Records a PyTorch graph, once its parts are compiled, and the ops that are left to PyTorch."""

    def timer(self, title: str, steps: Listing) -> Callable[[Sequence[float]], None]:
        """Returns what to call after each run of the function just compiled, with the seconds that each step took."""

    def before_pass(self, module: Any, context: Any) -> None: ...
    def after_pass(self, name: str, seconds: float, module: Any, context: Any) -> None: ...
    def emitted(self, seconds: float, assembly: Listing, library: bytes) -> None:
        """Records the last step. `library` is empty unless the code has become a shared library with line numbers."""


listener: Listener | None = None
texts: dict[str, str] = {}
"""The text of each source that is not a file, by the name that positions give it."""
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
