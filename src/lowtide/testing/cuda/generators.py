"""Implements CUDA's random generators, whose state is a seed and an offset that kernels read and advance."""

import secrets
import struct
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any, Self

import torch
from torch import Generator as HostGenerator

from lowtide.testing.cuda.sides import CUDA, Side

_STATE = struct.Struct("QQ")


class DeviceGenerator(HostGenerator):
    """PyTorch's ops draw from the CPU generator that this also is, which is seeded from the state before each op."""

    device = CUDA
    _seed, _offset = 0, 0

    def manual_seed(self, seed: int) -> Self:
        self._seed, self._offset = int(seed) % 2**64, 0
        return self

    def seed(self) -> int:
        return self.manual_seed(secrets.randbits(53)).initial_seed()

    def initial_seed(self) -> int:
        return self._seed

    def get_offset(self) -> int:
        return self._offset

    def set_offset(self, offset: int) -> Self:
        self._offset = offset
        return self

    def get_state(self) -> torch.Tensor:
        return torch.frombuffer(bytearray(_STATE.pack(self._seed, self._offset)), dtype=torch.uint8)

    def set_state(self, state: torch.Tensor) -> Self:
        self._seed, self._offset = _STATE.unpack(bytes(state.tolist()))
        return self

    def next_seed(self) -> int:
        """Advances the state, and returns a seed for the CPU's engine, which uses only 32 bits."""
        self._offset += 4
        return zlib.crc32(_STATE.pack(self._seed, self._offset))


default = DeviceGenerator()


@cache
def _is_random(name: str) -> bool:
    """The functions of `torch.nn` that draw numbers are named after an ATen op, but for those that this lists."""
    if name in ("dropout1d", "dropout2d", "dropout3d", "gumbel_softmax", "kaiming_uniform_"):
        return True
    op: Any = None if name.startswith("__") else getattr(torch.ops.aten, name, None)
    overloads = op.overloads() if hasattr(op, "overloads") else ()
    return any(torch.Tag.nondeterministic_seeded in getattr(op, overload).tags for overload in overloads)


def drawing(name: str, side: Side, generator: Any) -> AbstractContextManager[None]:
    """Makes a call of the named function draw from the device's generator, if it is random and runs there."""
    if isinstance(generator, DeviceGenerator):
        HostGenerator.manual_seed(generator, generator.next_seed())
    return _from_default() if generator is None and side == "cuda" and _is_random(name) else nullcontext()


@contextmanager
def _from_default() -> Iterator[None]:
    host = torch.default_generator
    state = host.get_state()
    host.manual_seed(default.next_seed())
    try:
        yield
    finally:
        host.set_state(state)
