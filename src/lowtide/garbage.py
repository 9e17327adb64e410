"""Keeps Python's garbage collector out of the way while the compiler runs."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_collections() -> Iterator[None]:
    """Pauses the collector, since the IR's many small objects would set off full collections of 0.1 s each
    with PyTorch.
    """
    was_enabled = gc.isenabled()
    if was_enabled:  # Otherwise another thread may be about to enable it, and this one would undo that for good.
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
