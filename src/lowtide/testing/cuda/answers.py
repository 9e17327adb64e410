"""Answers the questions that programs put to `torch.cuda` and its relatives."""

from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any

import torch

from lowtide.frontends.triton.plugin.clock import Event
from lowtide.gpu_model import GpuModel
from lowtide.testing.cuda import generators
from lowtide.testing.cuda.sides import CUDA

MEMORY = 16 << 30
"""This is less than the real GPUs have, since suites use it to skip the cases that the host could not hold either."""


class _Event(Event):
    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__()

    def wait(self, stream: Any = None) -> None:
        """Does nothing, since all work has finished by the time its call returns."""

    def query(self) -> bool:
        return True


class _Stream(nullcontext[Any]):
    cuda_stream = 0
    device = CUDA

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(self)

    def synchronize(self, *_: Any) -> None:
        """Does nothing, since a launch on the CPU has finished by the time it returns."""

    wait_stream = wait_event = synchronize

    def query(self) -> bool:
        return True

    def record_event(self, event: Any = None) -> Any:
        event = event or _Event()
        event.record()
        return event


def _properties(model: GpuModel) -> SimpleNamespace:
    hardware = model.hardware
    return SimpleNamespace(
        name=hardware.product,
        gcnArchName=model.name if model.is_amd else hardware.product,
        major=hardware.capability[0],
        minor=hardware.capability[1],
        multi_processor_count=hardware.multiprocessors,
        total_memory=MEMORY,
        max_threads_per_block=1024,
        max_threads_per_multi_processor=hardware.threads_per_multiprocessor,
        regs_per_multiprocessor=1 << 16,
        shared_memory_per_block=hardware.shared_memory if model.is_amd else 48 << 10,
        shared_memory_per_block_optin=hardware.shared_memory,
        shared_memory_per_multiprocessor=hardware.shared_memory + (0 if model.is_amd else 1 << 10),
        L2_cache_size=40 << 20,
        warp_size=hardware.warp_size,
    )


def _gives(value: Any) -> Callable[..., Any]:
    return lambda *_, **__: value


def functions(model: GpuModel) -> dict[Any, dict[str, Callable[..., Any]]]:
    """Returns the functions that users get in place of PyTorch's, by module and name."""
    generator, stream = generators.default, _Stream()
    shared: dict[str, Callable[..., Any]] = {
        **dict.fromkeys(("synchronize", "set_stream", "empty_cache", "reset_peak_memory_stats"), _gives(None)),
        **dict.fromkeys(("memory_allocated", "max_memory_allocated"), _gives(0)),
        **dict.fromkeys(("memory_reserved", "max_memory_reserved"), _gives(0)),
        "is_available": _gives(True),
        "device_count": _gives(1),
        "memory_stats": lambda device=None: Counter(),
        "reset_accumulated_memory_stats": _gives(None),
        "current_stream": _gives(stream),
    }
    cuda: dict[str, Callable[..., Any]] = {
        **dict.fromkeys(("is_initialized", "is_bf16_supported"), _gives(True)),
        **dict.fromkeys(("init", "set_device", "ipc_collect", "set_per_process_memory_fraction"), _gives(None)),
        **dict.fromkeys(("reset_max_memory_allocated", "reset_max_memory_cached"), _gives(None)),
        **dict.fromkeys(("device", "device_of", "stream", "Stream"), _Stream),
        "default_stream": _gives(stream),
        **dict.fromkeys(("manual_seed", "manual_seed_all"), generator.manual_seed),
        **dict.fromkeys(("seed", "seed_all"), generator.seed),
        "initial_seed": generator.initial_seed,
        "get_rng_state": lambda device=None: generator.get_state(),
        "get_rng_state_all": lambda: [generator.get_state()],
        "set_rng_state": lambda new_state, device=None: generator.set_state(new_state),
        "set_rng_state_all": lambda new_states: generator.set_state(*new_states),
        "current_device": _gives(0),
        "is_current_stream_capturing": _gives(False),
        "mem_get_info": _gives((MEMORY, MEMORY)),
        "get_device_capability": _gives(model.hardware.capability),
        "get_device_name": _gives(model.hardware.product),
        "get_device_properties": _gives(_properties(model)),
        "Event": _Event,
    }
    accelerator = {
        "current_accelerator": _gives(torch.device("cuda")),
        "current_device_index": _gives(0),
        "set_device_index": _gives(None),
    }
    nvtx = dict.fromkeys(("range_push", "range_pop", "range_start", "range_end", "mark"), _gives(0))
    return {torch.cuda: shared | cuda, torch.accelerator: shared | accelerator, torch.cuda.nvtx: nvtx}


def variables(model: GpuModel) -> dict[Any, dict[str, Any]]:
    """Returns the values that users read in place of PyTorch's, by module and name."""
    return {
        torch.cuda: {"default_generators": (generators.default,), "_initialized": True},
        torch.version: {"hip": "7.0.0"} if model.is_amd else {"cuda": "12.8"},
    }
