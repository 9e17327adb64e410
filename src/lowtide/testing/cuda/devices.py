"""Sends every PyTorch call that names a CUDA device to the CPU, and gives it the meaning that it has on the device."""

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack
from torch.utils import _device

from lowtide import gpu_model
from lowtide.testing.cuda import generators, poison, precision
from lowtide.testing.cuda.sides import (
    CUDA,
    DISGUISED,
    Side,
    common_side,
    is_pinned,
    named_side,
    on_cpu,
    side_of,
    storages,
)
from lowtide.testing.deception import is_user

__tracebackhide__ = True

_UNCHANGED = {
    *(torch.device, torch._C._nn._parse_to, Tensor.shape.__get__, Tensor.dtype.__get__, Tensor.ndim.__get__),
    *(Tensor.size, Tensor.stride, Tensor.dim, Tensor.numel, Tensor.data_ptr, Tensor.is_contiguous),
}
"""These calls mean the same on both sides, and are so frequent that they are passed on at once."""
_SEEN_ON_DEVICE = {
    Tensor.device.__get__: CUDA,
    Tensor.is_cuda.__get__: True,
    Tensor.is_cpu.__get__: False,
    Tensor.get_device: 0,
}
_FACTORIES = _device._device_constructors()
_MOVES = (Tensor.to, Tensor.type_as, torch.as_tensor, torch.asarray)
"""These return their input if it is already where it is wanted, and otherwise a copy."""


class _Running(threading.local):
    side: Side = "cuda"


running = _Running()
"""Holds the side of the call that this thread is in, which the ops inside that call share."""


@contextmanager
def _running_on(side: Side) -> Iterator[None]:
    before, running.side = running.side, side
    try:
        yield
    finally:
        running.side = before


def default_device() -> Any:
    """Returns the device of the innermost `with torch.device(...)` or `set_default_device`, or None."""
    modes = reversed(_get_current_function_mode_stack())
    return next((mode.device for mode in modes if isinstance(mode, _device.DeviceContext)), None)


def _caller() -> FrameType:
    """Returns the frame that made the call in progress, which may have passed through other modes."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_name == "__torch_function__":
        frame = frame.f_back
    return frame


def deceiving() -> AbstractContextManager[Any]:
    """Turns the mode on. PyTorch turns it off inside a call, but users' kernels and backward functions need it."""
    is_on = any(isinstance(mode, FakeDevice) for mode in _get_current_function_mode_stack())
    return nullcontext() if is_on else FakeDevice()


class FakeDevice(TorchFunctionMode):
    def __torch_function__(
        self, function: Callable[..., Any], types: Any, arguments: Sequence[Any] = (), keywords: Any = None
    ) -> Any:
        keywords = dict(keywords or {})
        if function in _UNCHANGED or torch.compiler.is_compiling():
            return function(*arguments, **keywords)
        inputs = storages([*arguments, *keywords.values()])
        if function in _SEEN_ON_DEVICE and common_side(inputs) == "cuda":
            if is_user(_caller()):
                return _SEEN_ON_DEVICE[function]
            return DISGUISED if function == Tensor.device.__get__ else function(*arguments)
        if function is Tensor.is_pinned:
            return any(map(is_pinned, inputs))
        if function is Tensor.record_stream:
            return None
        if function is Tensor.pin_memory:
            if common_side(inputs) == "cuda":
                raise RuntimeError("cannot pin a CUDA tensor: only dense CPU tensors can be pinned")
            return arguments[0] if any(map(is_pinned, inputs)) else _call(Tensor.clone, arguments[:1], {}, inputs, True)
        if function in (Tensor.cuda, Tensor.cpu):
            layout = {key: value for key, value in keywords.items() if key == "memory_format"}
            function, arguments, keywords = Tensor.to, (arguments[0], function.__name__), layout
        return _call(function, arguments, keywords, inputs, keywords.pop("pin_memory", False))


def _destination(function: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
    """Returns the device that a call asks for, or None if its result belongs with its inputs."""
    if keywords.get("device") is not None:
        return CUDA if isinstance(keywords["device"], int) else keywords["device"]
    if function in (Tensor.to, Tensor.type_as) and len(arguments) > 1:
        if others := storages(arguments[1:2]):
            return side_of(others[0])
        return CUDA if type(arguments[1]) is int else arguments[1]
    return default_device() if function in _FACTORIES else None


def _call(function: Any, arguments: Sequence[Any], keywords: dict[str, Any], inputs: list[Any], pin: bool) -> Any:
    destination = _destination(function, arguments, keywords)
    side = named_side(destination) or common_side(inputs)
    if named_side(destination) and (function in _FACTORIES or keywords.get("device") is not None):
        keywords["device"] = "cpu"
    if function is Tensor.to and len(arguments) > 1 and type(arguments[1]) is int:
        arguments = (arguments[0], "cpu", *arguments[2:])
    is_transfer = function in _MOVES and common_side(storages(arguments[:1])) != side
    arguments, keywords = [*map(on_cpu, arguments)], {key: on_cpu(value) for key, value in keywords.items()}
    name = getattr(function, "overloadpacket", function).__name__

    with _running_on("cpu" if is_transfer else side), generators.drawing(name, side, keywords.get("generator")):
        result = precision.call(function, name, side, arguments, keywords)
        if is_transfer and storages([result]) == storages(arguments[:1]):
            result = (result.data if torch.nn.parameter.is_lazy(result) else result).clone()

    for storage in storages([result]):
        if storage in inputs:
            continue
        if function == Tensor.grad.__get__ or not hasattr(storage, "lowtide_side"):
            storage.lowtide_side, storage.lowtide_pinned = side, pin
        if name in poison.UNINITIALIZED and gpu_model.is_checked("uninitialized"):
            poison.fill(storage, result.dtype)
    return result
