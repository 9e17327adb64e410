"""Implements Triton's driver interface, which presents the CPU as a device."""

import json
import os
from collections.abc import Callable
from types import ModuleType
from typing import Any

from triton.backends.compiler import GPUTarget
from triton.backends.driver import DriverBase

from lowtide.frontends.triton.plugin import clock, versions
from lowtide.frontends.triton.plugin.benchmarker import Benchmarker
from lowtide.frontends.triton.plugin.launcher import Launcher


class Utilities:
    @staticmethod
    def load_binary(name: str, binary: bytes, shared: int, device: int) -> tuple[Any, Any, int, int, int]:
        """Gives a module, a function, and the numbers of registers, spills and threads allowed."""
        from lowtide.frontends.triton.source import KernelSource

        kernel = KernelSource(**json.loads(binary)).load()
        return kernel, kernel, 1, 0, 1 << 30

    @staticmethod
    def unload_module(module: Any) -> None:
        """Does nothing, since code is unloaded when the last reference to it is dropped."""

    @staticmethod
    def get_device_properties(device: int | None = None) -> dict[str, int]:
        """Returns numbers that make a GPU's occupancy formulas ask for a few programs on each core."""
        from lowtide.runtime.threads import provider

        return {
            "multiprocessor_count": provider()[0],
            "max_num_regs": 1 << 16,
            "max_shared_mem": 1 << 20,
            "max_threads_per_sm": 2048,
            "warpSize": 32,
        }


class CPUDriver(DriverBase):
    utils = Utilities

    @staticmethod
    def launcher_cls(source: Any, metadata: Any) -> Callable[..., None]:
        """Gives a bound method, which is quicker to call than an object."""
        return Launcher(source, metadata).launch

    def __init__(self) -> None:
        versions.version()
        self._benchmarker = Benchmarker()

    @classmethod
    def is_active(cls) -> bool:
        """Triton wants exactly one active driver, so this one stands back for any other."""
        from triton.backends import backends

        if os.environ.get("TRITON_DEFAULT_BACKEND") == "cpu":
            return True
        return not any(other.driver.is_active() for name, other in backends.items() if name != "cpu")

    def get_current_target(self) -> GPUTarget:
        from lowtide.runtime import host

        return GPUTarget("cpu", host.target().cpu, 32)

    def get_current_device(self) -> int:
        return 0

    def set_current_device(self, device: Any) -> None:
        """Does nothing, since there is only one device."""

    def get_current_stream(self, device: int | None = None) -> int:
        return 0

    def get_active_torch_device(self) -> Any:
        import torch

        return torch.device("cpu")

    def map_python_to_cpp_type(self, ty: str) -> str:
        if ty.startswith("*"):
            return "void*"
        return "double" if "f" in ty else f"{'u' * (ty[0] == 'u')}int{max(int(ty[1:]), 8)}_t"

    def get_device_interface(self) -> ModuleType:
        return clock

    def get_benchmarker(self) -> Any:
        return self._benchmarker

    def get_empty_cache_for_benchmark(self) -> None:
        """Kernels are timed with warm caches, as a CPU runs them: its caches are where its operands usually are."""

    def clear_cache(self, cache: None) -> None:
        """Does nothing, since kernels are timed with warm caches."""
