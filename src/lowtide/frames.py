"""Keeps CPython from mapping and unmapping memory for each call in a hot loop.

It holds frames in chunks of 16 KB, and frees a chunk as soon as it is empty. A loop that happens to call across the end
of a chunk pays two system calls each time, which can double a compile's time. A large frame gets a chunk whose size is
the next power of two, and the frames above it use the rest.
"""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")
_SLOTS = 1 << 16
"""A frame with this many slots takes just over half of a chunk of 1 MB, and does not touch them."""


def with_room_for_frames(function: Callable[P, T]) -> Callable[P, T]:
    @wraps(function)
    def roomy(*arguments: P.args, **options: P.kwargs) -> T:
        return function(*arguments, **options)

    roomy.__code__ = roomy.__code__.replace(co_stacksize=_SLOTS)  # type: ignore[attr-defined]
    return roomy
