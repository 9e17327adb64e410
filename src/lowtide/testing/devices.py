"""Sends every PyTorch call that names a CUDA device to the CPU.

Tests rely on `.cuda()` and `.cpu()` making a copy just when a tensor changes sides. So the storages
that would be on the host are marked; all others count as being on the device.
"""

import re
import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CPU, CUDA = torch.device("cpu"), torch.device("cuda", 0)
_TRUSTED = ("torch", "triton", "lowtide")
_SEEN_ON_DEVICE = {torch.Tensor.device.__get__: CUDA, torch.Tensor.is_cuda.__get__: True, torch.Tensor.get_device: 0}


def is_user(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__", "").partition(".")[0] not in _TRUSTED


def _side(value: Any) -> str | None:
    """Returns "cuda" or "cpu" if the value names such a device, and otherwise None."""
    if isinstance(value, str):
        return value.partition(":")[0] if re.fullmatch(r"(cuda|cpu)(:\d+)?", value) else None
    return value.type if isinstance(value, torch.device) and value.type in ("cuda", "cpu") else None


def on_cpu(value: Any) -> Any:
    return ("cpu" if isinstance(value, str) else CPU) if _side(value) == "cuda" else value


def _real_tensors(tree: Any) -> list[torch.Tensor]:
    plain = (leaf for leaf in tree_leaves(tree) if type(leaf) in (torch.Tensor, torch.nn.Parameter))
    return [tensor for tensor in plain if tensor.is_cpu and torch._C._has_storage(tensor)]


def _is_on_host(tensor: torch.Tensor) -> bool:
    storage = tensor.untyped_storage()
    return bool(getattr(storage, "lowtide_on_host", not storage.resizable()))  # NumPy's memory is not resizable.


class FakeDevice(TorchFunctionMode):
    def __torch_function__(
        self, function: Callable[..., Any], types: Any, arguments: Sequence[Any] = (), keywords: Any = None
    ) -> Any:
        keywords = dict(keywords or {})
        if function in (torch.device, torch._C._nn._parse_to) or torch.compiler.is_compiling():
            return function(*arguments, **keywords)
        inputs = _real_tensors([arguments, keywords])
        if function in _SEEN_ON_DEVICE and inputs and not _is_on_host(inputs[0]) and is_user(sys._getframe(1)):
            return _SEEN_ON_DEVICE[function]
        if function in (torch.Tensor.cuda, torch.Tensor.cpu):
            function, arguments, keywords = torch.Tensor.to, (arguments[0], function.__name__), {}
        if isinstance(keywords.get("device"), int):
            keywords["device"] = CUDA
        keywords.pop("pin_memory", None)
        named = (keywords.get("device"), *(arguments[1:2] if function is torch.Tensor.to else ()))
        side = next(filter(None, map(_side, named)), None)
        was_on_host = all(map(_is_on_host, inputs))
        is_on_host = was_on_host if side is None else side == "cpu"
        if function is torch.Tensor.to and is_on_host != was_on_host:
            keywords["copy"] = True
            arguments = arguments[:3]
        result = function(*map(on_cpu, arguments), **{key: on_cpu(value) for key, value in keywords.items()})
        known = {tensor.untyped_storage() for tensor in inputs}
        for tensor in _real_tensors(result):
            if (storage := tensor.untyped_storage()) not in known:
                storage.lowtide_on_host = is_on_host
        return result
