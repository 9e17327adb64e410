"""The constants that a part prepares once: frozen weights in their packed form, and tensors that depend on nothing.

Graphs that prepare the same thing from the same weights share one copy. All copies come from one version of each
weight: when a change is noticed, everything that was made from that weight is dropped, and is made again when needed.
"""

import ctypes
import threading
import weakref
import zlib
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from itertools import compress
from operator import attrgetter
from typing import Any

from lowtide.float_modes import default_modes
from lowtide.frontends.pytorch.running.arguments import span, stand_in
from lowtide.runtime.abi import TensorCode
from lowtide.runtime.calls import Array
from lowtide.runtime.kernel import Support
from lowtide.runtime.tensors import Native, aligned, byte_count, words

_version = attrgetter("_version")
_lock = threading.RLock()


@dataclass(eq=False)
class _Weight:
    """One version of one weight."""

    checksum: int
    users: "weakref.WeakSet[Prepared]" = field(default_factory=weakref.WeakSet)


_weights: dict[int, _Weight] = {}
"""The current version of each frozen weight that is alive, by the `id` of its tensor."""
_shared: "weakref.WeakValueDictionary[Hashable, Array]" = weakref.WeakValueDictionary()
"""The prepared constants that some part uses, by their recipe and the versions of its weights."""


class Prepared:
    """A part's constants for one set of weights."""

    def __init__(self, owner: dict[Hashable, "Prepared"], weights: Sequence[Any], memory: Sequence[Array]) -> None:
        self._owner, self._key, self._memory = owner, tuple(map(id, weights)), memory
        self.slots = words([each.ctypes.data for each in memory])
        self.watched = [not each.is_inference() for each in weights]  # Such a tensor does not count its changes.
        self.versions = [*map(_version, compress(weights, self.watched))]
        owner[self._key] = self

    def drop(self) -> None:
        if self._owner.get(self._key) is self:
            del self._owner[self._key]


def _forget(key: int) -> None:
    with _lock:
        for user in [*_weights.pop(key).users]:
            user.drop()


def _current(x: Any, address: int) -> _Weight:
    """Goes by the weight's bytes, since a change through `.data` leaves no other trace."""
    content = (ctypes.c_char * (span(x.shape, x.stride()) * x.element_size())).from_address(address)
    checksum, known = zlib.crc32(content), _weights.get(id(x))
    if known is None:
        weakref.finalize(x, _forget, id(x)).atexit = False
    elif known.checksum != checksum:
        _forget(id(x))
    return _weights.setdefault(id(x), _Weight(checksum))


class Constants:
    """Prepares a part's constants for each set of weights that it is called with."""

    def __init__(self, name: str, code: TensorCode, support: Support) -> None:
        assert code.prepare is not None
        self._native, self._sizes = Native(name, code.prepare, support), [*map(byte_count, code.prepare.outputs)]
        self._recipes = code.recipes or [None] * len(self._sizes)
        self._prepared: dict[Hashable, Prepared] = {}

    def __call__(self, *weights: Any) -> Prepared:
        found = self._prepared.get(tuple(map(id, weights)))
        if found and found.versions == [*map(_version, compress(weights, found.watched))]:
            return found
        with _lock:
            return self._prepare(weights)

    @default_modes()
    def _prepare(self, weights: Sequence[Any]) -> Prepared:
        keep: list[Any] = []
        addresses = [x.data_ptr() or stand_in(x, keep) for x in weights]
        versions = [*map(_current, weights, addresses)]
        keys = [recipe and (recipe.digest, *(versions[n] for n in recipe.arguments)) for recipe in self._recipes]
        found = [_shared.get(key) for key in keys]
        memory = [aligned(size) if each is None else each for each, size in zip(found, self._sizes)]
        if any(each is None for each in found):  # The others are written again, with the bytes that they have.
            self._native(words([*addresses, *(each.ctypes.data for each in memory)]))
        memory = [_shared.setdefault(key, each) if key else each for key, each in zip(keys, memory)]
        prepared = Prepared(self._prepared, weights, memory)
        for version in versions:
            version.users.add(prepared)
        return prepared
