"""Makes `torch.save` record a storage's side, and `torch.load` put it back there or where `map_location` says."""

from typing import Any

from lowtide.testing.cuda.sides import CUDA, named_side, side_of


def _location(storage: Any) -> str | None:
    return str(CUDA) if storage.device.type == "cpu" and side_of(storage.untyped()) == "cuda" else None


def _restored(storage: Any, location: str) -> Any:
    if (side := named_side(location)) is None:
        return None
    storage.untyped().lowtide_side = side
    return storage


PACKAGE = (0, _location, _restored)
"""This is an entry for the registry of `torch.serialization`, with a priority ahead of PyTorch's own."""
