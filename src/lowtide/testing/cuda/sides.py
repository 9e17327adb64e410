"""Keeps track of which memory would be on the host and which on the device. The mark is on the storage."""

import re
from collections.abc import Iterable
from typing import Any, Literal

import torch

Side = Literal["cpu", "cuda"]

CPU, CUDA = torch.device("cpu"), torch.device("cuda", 0)
DISGUISED = torch.device("cpu")
"""PyTorch's own code sees this very object as a device tensor's device, so what it makes there is on the device."""


def named_side(value: Any) -> Side | None:
    """Returns the side that a device or a device's name stands for, or None for any other value."""
    if isinstance(value, str) and re.fullmatch(r"(cuda|cpu)(:\d+)?", value):
        return "cuda" if value.startswith("cuda") else "cpu"
    if isinstance(value, torch.device) and value.type in ("cuda", "cpu"):
        return "cuda" if value is DISGUISED or value.type == "cuda" else "cpu"
    return None


def on_cpu(value: Any) -> Any:
    return ("cpu" if isinstance(value, str) else CPU) if named_side(value) == "cuda" else value


def _is_ordinary(value: Any) -> bool:
    """A subclass that takes over dispatch, such as a fake tensor, may have no memory of its own."""
    return isinstance(value, torch.Tensor) and type(value).__torch_dispatch__ is torch.Tensor.__torch_dispatch__


def storages(values: Iterable[Any]) -> list[Any]:
    """Returns the storages of the ordinary tensors among the values, and in the lists and tuples among them."""
    found = []
    with torch._C.DisableTorchFunction():
        for value in values:
            if _is_ordinary(value):
                if value.is_cpu and torch._C._has_storage(value):
                    found.append(value.untyped_storage())
            elif isinstance(value, list | tuple):
                found += storages(value)
    return found


def side_of(storage: Any) -> Side:
    """Memory that has no mark was made inside an op, for the device, unless it is NumPy's, which is not resizable."""
    return getattr(storage, "lowtide_side", "cuda" if storage.resizable() else "cpu")


def common_side(inputs: Iterable[Any]) -> Side:
    """Returns the side where an op on these storages runs."""
    return "cuda" if any(side_of(storage) == "cuda" for storage in inputs) else "cpu"


def is_pinned(storage: Any) -> bool:
    return getattr(storage, "lowtide_pinned", False)


def has_kernel(name: str, key: str) -> bool:
    return bool(torch._C._dispatch_has_kernel(name) and torch._C._dispatch_has_kernel_for_dispatch_key(name, key))
