"""Sorts a model's own tensors into state, which some function updates, and weights, which become constants."""

import re
from collections.abc import Hashable, Sequence
from typing import Any

import torch

from lowtide.errors import Error
from lowtide.frontends.pytorch.export.graphs import Owned, Traced
from lowtide.runtime.storage import span


def _content(x: Any) -> memoryview:
    """Returns a tensor's bytes in row-major order, which are not copied if they lie so."""
    content: memoryview = x.detach().contiguous().view(-1).view(torch.uint8).numpy().data
    return content


def _extent(x: Any) -> range:
    return range(x.data_ptr(), x.data_ptr() + span(x.shape, x.stride()) * x.itemsize)


class Tensors:
    def __init__(self, graphs: Sequence[Traced]) -> None:
        self._state = {graph.owned[node].key: graph.owned[node] for graph in graphs for node in graph.updates}
        self._numbers = {key: number for number, key in enumerate(self._state)}
        self._names: dict[Hashable, str] = {}
        self.resources: dict[str, memoryview] = {}
        extents = [(_extent(each.tensor), each) for graph in graphs for each in graph.owned.values()]
        for key, updated in self._state.items():
            own = _extent(updated.tensor)
            for extent, other in extents:
                if max(own.start, extent.start) < min(own.stop, extent.stop) and other.key != key:
                    raise Error(f"the model updates {updated.name}, which shares part of its memory with {other.name}")

    def state_number(self, owned: Owned) -> int | None:
        """Returns a tensor's place among the buffers of a context, or None if no function updates it."""
        return self._numbers.get(owned.key)

    def initial_state(self) -> list[memoryview]:
        return [_content(each.tensor) for each in self._state.values()]

    def resource(self, owned: Owned) -> str:
        """Returns the name of the resource that holds a weight."""
        if owned.key not in self._names:
            name = re.sub(r"[^\w.]", "_", owned.name, flags=re.ASCII)
            while name in self.resources:
                name += "_"
            self._names[owned.key], self.resources[name] = name, _content(owned.tensor)
        return self._names[owned.key]
