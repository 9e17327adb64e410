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
from functools import cache
from itertools import compress
from operator import attrgetter
from typing import Any

import torch
from numpy.typing import NDArray
from torch.optim.optimizer import register_optimizer_step_post_hook

from lowtide.errors import RunError
from lowtide.float_modes import default_modes
from lowtide.frontends.pytorch.running.arguments import stand_in
from lowtide.runtime.abi import TensorCode
from lowtide.runtime.arrays import aligned
from lowtide.runtime.kernel import Support
from lowtide.runtime.routines import Native, words
from lowtide.runtime.storage import span

_version = attrgetter("_version")
_lock = threading.RLock()


class Unprepared(RunError):
    """A check of the constants has failed, so the part has not started."""


@dataclass(eq=False)
class _Weight:
    """One version of the bytes of one weight."""

    checksum: int
    users: "weakref.WeakSet[Prepared]" = field(default_factory=weakref.WeakSet)


_weights: dict[tuple[int, int], _Weight] = {}
"""The current version of each frozen weight whose storage is alive, by its address and its size in bytes."""
_shared: "weakref.WeakValueDictionary[Hashable, NDArray[Any]]" = weakref.WeakValueDictionary()
"""The prepared constants that some part uses, by their recipe and the versions of its weights."""


class Prepared:
    """A part's constants for one set of weights."""

    def __init__(
        self, owner: dict[Hashable, "Prepared"], weights: Sequence[Any], memory: Sequence[NDArray[Any]]
    ) -> None:
        self._owner, self._key, self._memory = owner, tuple(map(torch.Tensor.data_ptr, weights)), memory
        self.slots = words([each.ctypes.data for each in memory])
        self.watched = [not each.is_inference() for each in weights]  # Such a tensor does not count its changes.
        self.versions = [*map(_version, compress(weights, self.watched))]
        owner[self._key] = self

    def drop(self) -> None:
        if self._owner.get(self._key) is self:
            del self._owner[self._key]


def _forget(key: tuple[int, int]) -> None:
    """Drops all that was made from a weight."""
    with _lock:
        for user in [*_weights[key].users] if key in _weights else ():
            user.drop()


def _release(key: tuple[int, int]) -> None:
    with _lock:
        _forget(key)
        _weights.pop(key, None)


def _current(x: Any, address: int) -> _Weight:
    """Goes by the weight's bytes, since a write through `.data` leaves no other trace."""
    key = address, span(x.shape, x.stride()) * x.element_size()
    checksum, known = zlib.crc32((ctypes.c_char * key[1]).from_address(address)), _weights.get(key)
    if known is None:
        weakref.finalize(x.untyped_storage(), _release, key).atexit = False
    if known is None or known.checksum != checksum:
        _forget(key)
        _weights[key] = _Weight(checksum)
    return _weights[key]


def _after_step(optimizer: Any, *_: Any) -> None:
    """Counts the changes that a fused optimizer makes without counting them. A compiled step counts its own."""
    if not torch.compiler.is_compiling() and _weights:
        fused = [x for group in optimizer.param_groups if group.get("fused") for x in group["params"]]
        torch.autograd.graph.increment_version([x for x in fused if x.grad is not None])


@cache
def _watch_optimizers() -> None:
    register_optimizer_step_post_hook(_after_step)


class Constants:
    """Prepares a part's constants for each set of weights that it is called with."""

    def __init__(self, name: str, code: TensorCode, support: Support) -> None:
        assert code.prepare is not None
        self._native = Native(name, code.prepare, support)
        self._sizes = [x.count * getattr(torch, x.dtype).itemsize for x in code.prepare.outputs]
        self._recipes = code.recipes or [None] * len(self._sizes)
        self._prepared: dict[Hashable, Prepared] = {}
        if code.prepare.inputs:
            _watch_optimizers()

    def __call__(self, *weights: Any) -> Prepared:
        found = self._prepared.get(tuple(map(torch.Tensor.data_ptr, weights)))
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
            try:
                self._native(words([*addresses, *(each.ctypes.data for each in memory)]))
            except RunError as error:
                raise Unprepared(*error.args) from None
        memory = [_shared.setdefault(key, each) if key else each for key, each in zip(keys, memory)]
        prepared = Prepared(self._prepared, weights, memory)
        for version in versions:
            version.users.add(prepared)
        return prepared
