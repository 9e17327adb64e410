"""Keeps Python's garbage collector out of the way while the compiler runs."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_collections() -> Iterator[None]:
    """The IR is many small objects. Making them would set off full collections, 0.1 s each with PyTorch loaded."""
    was_enabled = gc.isenabled()
    if was_enabled:  # Otherwise another thread may be about to enable it, and this one would undo that for good.
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
