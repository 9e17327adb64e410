"""Runs the kernels that users register with PyTorch's dispatcher for CUDA.

The dispatcher sees only CPU tensors. So a router is registered under the CPU's key, which sends device tensors to the
user's kernel and host tensors to the kernel that was there before.
"""

import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from numbers import Number
from types import FrameType
from typing import Any

import torch
from torch.library import Library

from lowtide.testing.cuda.devices import deceiving, running
from lowtide.testing.cuda.sides import CUDA, common_side, has_kernel, named_side, storages
from lowtide.testing.deception import Method, is_user, module_of

__tracebackhide__ = True

_REGISTRARS = ("torch.library", "torch._library", "lowtide.testing")
_ON_REAL_TENSORS = ("", "CPU", "Autograd", "CompositeExplicitAutograd", "CompositeImplicitAutograd")
"""Kernels under these keys may get device tensors too, so they must see them as such."""

_device_kernels: dict[tuple[str, str], Method] = {}
"""Holds the latest kernel for each op and CUDA key. The dispatcher knows whether it is still registered."""


def _is_users_registration() -> bool:
    frame: FrameType = sys._getframe()
    while frame.f_back and module_of(frame).startswith(_REGISTRARS):
        frame = frame.f_back
    return is_user(frame)


def _deceived(kernel: Method) -> Method:
    def call(*arguments: Any, **keywords: Any) -> Any:
        if running.side == "cuda" and named_side(keywords.get("device")):
            keywords["device"] = CUDA
        with deceiving():
            return kernel(*arguments, **keywords)

    return call


def register(original: Method, library: Any, op_name: Any, fn: Method, dispatch_key: str = "", **options: Any) -> None:
    """Takes the place of `Library.impl`."""
    key = dispatch_key or library.dispatch_key
    is_relevant = key in _ON_REAL_TENSORS or key.endswith(("CPU", "CUDA"))
    if not (is_relevant and callable(fn) and _is_users_registration()) or fn is torch.library.fallthrough_kernel:
        original(library, op_name, fn, dispatch_key, **options)
        return
    kernel = _deceived(fn)
    original(library, op_name, kernel, dispatch_key, **options)
    name = f"{library.ns}::{(op_name if isinstance(op_name, str) else op_name.name()).rpartition('::')[2]}"
    host_key, device_key = key.replace("CUDA", "CPU"), key.replace("CPU", "CUDA")
    if host_key == device_key:
        return
    if key == device_key:
        with_keys = options.get("with_keyset", False)
        _device_kernels[name, key] = kernel if with_keys else lambda _, *args, **keywords: kernel(*args, **keywords)
    elif (name, device_key) not in _device_kernels or not has_kernel(name, device_key):
        return
    if not hasattr(library, "lowtide_routers"):  # A library that is bound to CUDA's key cannot register under another.
        library.lowtide_routers = Library(library.ns, "IMPL")
    router = _router(name, _device_kernels[name, device_key], _host_kernel(name, host_key))
    with warnings.catch_warnings(action="ignore"):  # PyTorch warns that a kernel is overridden.
        library.lowtide_routers.m.impl(name, host_key, router, True)


def destroy(original: Method, library: Any) -> None:
    """Takes the place of `Library._destroy`."""
    if routers := vars(library).pop("lowtide_routers", None):
        original(routers)
    original(library)


def _host_kernel(name: str, key: str) -> Method | None:
    try:
        return torch.library.get_kernel(name, key).call_boxed  # type: ignore[no-any-return]
    except RuntimeError:  # The op is not defined yet, or only for CUDA.
        return None


def _router(name: str, on_device: Method, on_host: Method | None) -> Callable[..., Any]:
    def route(keys: Any, *arguments: Any, **keywords: Any) -> Any:
        inputs = storages([*arguments, *keywords.values()])
        if running.side == "cuda" and (not inputs or "device" in keywords or common_side(inputs) == "cuda"):
            return on_device(keys, *arguments, **keywords)
        if on_host is None:
            raise NotImplementedError(f"Could not run '{name}' with arguments from the 'CPU' backend")
        return on_host(keys, *_with_tensors_for_numbers(name, arguments), **keywords)

    return route


def _with_tensors_for_numbers(name: str, arguments: Sequence[Any]) -> Iterator[Any]:
    """In `x + 1`, a kernel in Python gets a number for a tensor. The host's kernel needs a tensor."""
    schema = torch._C._get_schema(*name.partition(".")[::2])
    other = next((each for each in arguments if isinstance(each, torch.Tensor)), 0)
    for argument, parameter in zip(arguments, schema.arguments):
        if isinstance(argument, Number) and isinstance(parameter.type, torch.TensorType):
            dtype = torch.result_type(other, argument)
            is_outranked = isinstance(other, torch.Tensor) and other.dim() and other.is_floating_point()
            yield torch.tensor(argument, dtype=torch.promote_types(dtype, torch.float32) if is_outranked else dtype)
        else:
            yield argument
