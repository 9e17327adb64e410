"""Makes PyTorch appear to have one CUDA device, whose tensors really are on the CPU.

Only the user's code is deceived. PyTorch, Triton and Lowtide still see the truth, so they take their
CPU paths.
"""

import sys
from collections.abc import Callable
from contextlib import nullcontext
from functools import wraps
from types import SimpleNamespace
from typing import Any

import pytest
import torch

from lowtide.frontends.triton.plugin.clock import Event
from lowtide.testing.devices import FakeDevice, is_user, on_cpu

CAPABILITY = (8, 0)
"""The compute capability that is reported: so old that libraries use no inline assembly or special instructions."""
MEMORY = 16 << 30


class _Stream(nullcontext[None]):
    cuda_stream = 0

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__()

    def synchronize(self, *_: Any) -> None:
        """Does nothing, since a launch on the CPU has finished by the time it returns."""

    wait_stream = wait_event = synchronize


def _properties(*_: Any, **__: Any) -> SimpleNamespace:
    return SimpleNamespace(
        name="Lowtide CPU",
        major=CAPABILITY[0],
        minor=CAPABILITY[1],
        multi_processor_count=torch.get_num_threads(),
        total_memory=MEMORY,
        max_threads_per_multi_processor=2048,
        regs_per_multiprocessor=1 << 16,
        shared_memory_per_block=48 << 10,
        shared_memory_per_block_optin=163 << 10,
        shared_memory_per_multiprocessor=164 << 10,
        L2_cache_size=40 << 20,
        warp_size=32,
    )


def _gives(value: Any) -> Callable[..., Any]:
    return lambda *_, **__: value


_ANSWERS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("is_available", "is_initialized", "is_bf16_supported"), _gives(True)),
    **dict.fromkeys(("init", "synchronize", "set_device", "set_stream", "empty_cache"), _gives(None)),
    **dict.fromkeys(("current_device", "memory_allocated", "max_memory_allocated", "memory_reserved"), _gives(0)),
    **dict.fromkeys(("device", "device_of", "stream", "Stream", "current_stream", "default_stream"), _Stream),
    **dict.fromkeys(("manual_seed", "manual_seed_all"), torch.manual_seed),
    "reset_peak_memory_stats": _gives(None),
    "is_current_stream_capturing": _gives(False),
    "device_count": _gives(1),
    "mem_get_info": _gives((MEMORY, MEMORY)),
    "get_device_capability": _gives(CAPABILITY),
    "get_device_name": _gives(_properties().name),
    "get_device_properties": _properties,
    "Event": Event,
}


def _for_users(real: Any, fake: Callable[..., Any]) -> Any:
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


def _with_cpu_device(real: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(real)
    def call(*arguments: Any, **keywords: Any) -> Any:
        return real(*map(on_cpu, arguments), **{key: on_cpu(value) for key, value in keywords.items()})

    return call


def pretend() -> Callable[[], None]:
    """Starts pretending that there is a CUDA device, and returns the function that stops it."""
    patch, mode = pytest.MonkeyPatch(), FakeDevice()
    patch.setenv("TRITON_DEFAULT_BACKEND", "cpu")
    for name, answer in _ANSWERS.items():
        patch.setattr(torch.cuda, name, _for_users(getattr(torch.cuda, name), answer))
    patch.setattr(torch, "Generator", _for_users(torch.Generator, _with_cpu_device(torch.Generator)))
    patch.setattr(torch.autocast, "__init__", _with_cpu_device(torch.autocast.__init__))
    for name in ("is_autocast_enabled", "get_autocast_dtype"):
        patch.setattr(torch, name, _with_cpu_device(getattr(torch, name)))
    # A mode is off while it handles `backward()`, but the user's backward functions need it.
    run_backward = torch.autograd._engine_run_backward

    def backward(*arguments: Any, **keywords: Any) -> Any:
        with mode:
            return run_backward(*arguments, **keywords)

    patch.setattr(torch.autograd, "_engine_run_backward", backward)
    mode.__enter__()

    def stop() -> None:
        mode.__exit__(None, None, None)
        patch.undo()

    return stop
