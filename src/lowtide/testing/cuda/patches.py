"""Holds every change that the stand-in makes to PyTorch."""

import sys
from contextlib import ExitStack
from functools import wraps
from types import ModuleType
from typing import Any

import torch

from lowtide.gpu_model import GpuModel
from lowtide.testing.cuda import answers, checkpoints, generators, overrides
from lowtide.testing.cuda.devices import FakeDevice, deceiving, default_device
from lowtide.testing.cuda.sides import CPU, CUDA, named_side
from lowtide.testing.deception import Method, is_user, replace, wrap


def patch_torch(stack: ExitStack, model: GpuModel) -> None:
    functions = answers.functions(model) | {torch: {"Generator": _generator, "get_default_device": _default_device}}
    for module, fakes in functions.items():
        for name, fake in fakes.items():
            replace(stack, module, name, _for_users(getattr(module, name), fake))
    for module, values in answers.variables(model).items():
        stack.callback(setattr, module, "__class__", type(module))
        module.__class__ = _showing(module, values)
    packages = [checkpoints.PACKAGE, *torch.serialization._package_registry]
    replace(stack, torch.serialization, "_package_registry", packages)
    wrap(stack, torch.library.Library, "impl", overrides.register)
    wrap(stack, torch.library.Library, "_destroy", overrides.destroy)
    wrap(stack, torch.autograd, "_engine_run_backward", _run_backward)
    wrap(stack, torch, "compile", _compile)
    stack.enter_context(FakeDevice())


def _for_users(real: Any, fake: Method) -> Any:
    def call(*arguments: Any, **keywords: Any) -> Any:
        return (fake if is_user(sys._getframe(1)) else real)(*arguments, **keywords)

    if isinstance(real, type):  # It has to stay a class, for `isinstance` and annotations.
        meta = type(
            "Redirected",
            (type(real),),
            {"__call__": staticmethod(call), "__instancecheck__": lambda _, x: isinstance(x, real)},
        )
        return meta(real.__name__, (real,), {})
    return wraps(real)(call)


def _showing(module: ModuleType, values: dict[str, Any]) -> type:
    """Returns a class for the module that shows users these values, unless they have assigned their own."""
    real = {name: getattr(module, name) for name in values}

    class Showing(ModuleType):
        def __getattribute__(self, name: str) -> Any:
            value = super().__getattribute__(name)
            return values[name] if name in real and value is real[name] and is_user(sys._getframe(1)) else value

    return Showing


def _generator(device: Any = "cpu") -> Any:
    is_for_device = isinstance(device, int) or named_side(device) == "cuda"
    return generators.DeviceGenerator() if is_for_device else torch.Generator(device)


def _default_device() -> Any:
    return CUDA if named_side(default_device()) == "cuda" else default_device() or CPU


def _run_backward(original: Method, *arguments: Any, **keywords: Any) -> Any:
    with deceiving():
        return original(*arguments, **keywords)


def _compile(original: Method, *arguments: Any, **keywords: Any) -> Any:
    """What is meant for Inductor runs eagerly, since its code for the CPU would bypass the stand-in and its checks."""
    if keywords.get("backend") in (None, "inductor"):
        keywords["disable"] = True
    return original(*arguments, **keywords)
