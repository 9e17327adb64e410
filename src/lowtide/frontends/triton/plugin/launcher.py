"""Turns the arguments of a Triton launch into the slots of a frame."""

import operator
import struct
import sys
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import triton

from lowtide import gpu_model
from lowtide.buffers import Buffer
from lowtide.errors import Error
from lowtide.frontends.triton.plugin import versions
from lowtide.runtime.abi import ALL_MEMORY
from lowtide.runtime.storage import storage_of

if TYPE_CHECKING:
    from lowtide.runtime.kernel import Kernel

_index = operator.index
_tensor_types = set[type]()
"""The usual types of PyTorch's tensors, once it is loaded. They are quicker to look up than to test for."""
_pointer_slot = struct.Struct("3Q").pack
_integer_slot = struct.Struct("Q16x").pack
_float_slot = struct.Struct("d16x").pack


def _is_tensor(argument: Any) -> bool:
    if (torch := sys.modules.get("torch")) is None:
        return False
    _tensor_types.update((torch.Tensor, torch.nn.Parameter))
    return isinstance(argument, torch.Tensor)


def _pointer(argument: Any) -> bytes:
    """The address is always the argument's own. Its bounds are known only for the types that this lists."""
    if type(argument) in _tensor_types or _is_tensor(argument):
        start, size = storage_of(argument)
    elif isinstance(argument, Buffer):
        start, size = argument.storage
    elif isinstance(argument, triton.runtime.jit.TensorWrapper):  # From `triton.reinterpret`.
        _, start, size = struct.unpack("3Q", _pointer(argument.base))
    elif not hasattr(argument, "data_ptr"):
        return _pointer_slot(operator.index(argument or 0), *ALL_MEMORY)
    elif not getattr(argument, "is_cpu", True):
        raise TypeError("it is not on the CPU")
    else:
        start, size = ALL_MEMORY
    return _pointer_slot(argument.data_ptr(), start, size)


def _is_private(argument: Any) -> bool:
    """Returns whether an argument's memory came from the heap. PyTorch cannot resize memory that it only wraps."""
    if _is_tensor(argument):
        return bool(argument.untyped_storage().resizable()) and not argument.is_shared()
    return isinstance(argument, Buffer) and argument.is_on_heap


def _integer(argument: Any) -> bytes:
    return _integer_slot(int(argument) & 0xFFFF_FFFF_FFFF_FFFF)


def _packer(type: str) -> Callable[[Any], bytes]:
    if type in ("fp16", "bf16"):
        import ml_dtypes  # It takes half a second.

        dtype = np.float16 if type == "fp16" else ml_dtypes.bfloat16
        return lambda argument: _integer_slot(int(np.array(argument, dtype).view(np.uint16)))
    return _pointer if type.startswith("*") else _float_slot if type.startswith("f") else _integer


_PLAIN: dict[Callable[[Any], bytes], str] = {_integer: "q16x", _float_slot: "d16x"}
"""The formats of the slots that `struct` can nearly always fill straight from an argument."""
_REFUSALS = (TypeError, ValueError, OverflowError, RuntimeError, struct.error)
Getter = Callable[[Sequence[Any]], Any]


def _then(first: Getter, second: Callable[[Any], Any]) -> Getter:
    return lambda arguments: second(first(arguments))


def _parameters(name: str, type: Any, get: Getter) -> Iterator[tuple[str, Getter, Callable[[Any], bytes]]]:
    """Returns the native parameters for one of the kernel's: none for a constant, and several for an aggregate."""
    if isinstance(type, tuple):
        for index, member in enumerate(type):
            yield from _parameters(f"{name}[{index}]", member, _then(get, operator.itemgetter(index)))
    elif type.startswith("tensordesc"):
        for index, member in enumerate(versions.descriptor_fields(type)):
            yield name, _then(_then(get, versions.descriptor_values), operator.itemgetter(index)), _packer(member)
    elif type != "constexpr":
        yield name, get, _packer(type)


class Launch(NamedTuple):
    name: str
    identity: Hashable
    """This is equal for launches of the same code on the same grid and arguments."""
    seconds: float


_record: ContextVar[list[Launch] | None] = ContextVar("launches", default=None)


@contextmanager
def recording() -> Iterator[list[Launch]]:
    launches: list[Launch] = []
    token = _record.set(launches)
    try:
        yield launches
    finally:
        _record.reset(token)


class Launcher:
    def __init__(self, source: Any, metadata: Any) -> None:
        parameters = [
            parameter
            for index, (name, type) in enumerate(source.signature.items())
            for parameter in _parameters(str(name), type, operator.itemgetter(index))
        ]
        self._together = metadata.launch_cooperative_grid
        self._names = [name for name, _, _ in parameters]
        self._packers = [pack for _, _, pack in parameters]
        self._pack_all = struct.Struct("".join(_PLAIN.get(pack, "24s") for pack in self._packers)).pack
        self._not_plain = [(index, pack) for index, pack in enumerate(self._packers) if pack not in _PLAIN]
        positions = [index for index, type in enumerate(source.signature.values()) if type != "constexpr"]
        self._values: Callable[[Sequence[Any]], Sequence[Any]]
        if (
            len(positions) > 1
            and all(isinstance(get, operator.itemgetter) for _, get, _ in parameters)
            and len(positions) == len(parameters)
        ):
            self._values = operator.itemgetter(*positions)
        else:
            self._values = lambda arguments: [get(arguments) for _, get, _ in parameters]

    def launch(
        self,
        x: int,
        y: int,
        z: int,
        stream: int,
        kernel: "Kernel",
        packed_metadata: Any,
        launch_metadata: Any,
        enter_hook: Callable[[Any], None] | None,
        exit_hook: Callable[[Any], None] | None,
        *arguments: Any,
    ) -> None:
        values = self._values(arguments)
        if model := gpu_model.active:
            from lowtide.frontends.triton.checked_source import checked

            kernel = checked(kernel, model, self._names, values)
        try:
            fields = [*values]
            for index, pack in self._not_plain:
                fields[index] = pack(values[index])
            frame = self._pack_all(*fields)
        except _REFUSALS:
            frame = self._pack_each(values, kernel.name)
        for index in kernel.written:
            if type(values[index]) is Buffer and not values[index].writable:
                raise Error(f"{kernel.name}: it writes to '{self._names[index]}', which is a read-only array")
        if enter_hook and getattr(enter_hook, "calls", True):  # Triton passes a chain of hooks, even if it is empty.
            enter_hook(launch_metadata)
        record = _record.get()
        is_private = all(_is_private(values[index]) for index in kernel.accumulators) if kernel.accumulators else False
        start = 0.0 if record is None else time.perf_counter()
        kernel.launch(_index(x), _index(y), _index(z), frame, self._names, self._together, is_private)
        if record is not None:
            record.append(Launch(kernel.name, (kernel.number, x, y, z, frame), time.perf_counter() - start))
        if exit_hook and getattr(exit_hook, "calls", True):
            exit_hook(launch_metadata)

    def _pack_each(self, values: Sequence[Any], kernel: str) -> bytes:
        """Packs one slot at a time, which takes any integer, and can say which argument is at fault."""
        slots: list[bytes] = []
        try:
            slots += map(operator.call, self._packers, values)
        except _REFUSALS as error:
            raise Error(f"{kernel}: cannot pass '{self._names[len(slots)]}': {error}") from None
        return b"".join(slots)
