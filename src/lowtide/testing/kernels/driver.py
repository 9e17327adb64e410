"""Implements a Triton driver that reports a GPU, and refuses the launches that the GPU's driver would."""

import sys
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
from triton.backends.compiler import GPUTarget
from triton.runtime import _allocation

from lowtide import gpu_model
from lowtide.errors import Error
from lowtide.frontends.triton.plugin.driver import CPUDriver, Utilities
from lowtide.testing.cuda import sides
from lowtide.testing.deception import is_user
from lowtide.testing.tally import Tally

__tracebackhide__ = True

MAX_THREADS = 1024
"""The most threads that one program may have, on every GPU."""


class HostTensorError(Error, ValueError):
    """A kernel was given host memory. Triton raises a `ValueError` for that."""


class LaunchError(Error, RuntimeError):
    """The GPU would not start this launch. Triton raises a `RuntimeError` for that."""


def target_of(model: gpu_model.GpuModel) -> GPUTarget:
    if model.is_amd:
        return GPUTarget("hip", model.name, model.hardware.warp_size)
    return GPUTarget("cuda", int(model.name.removeprefix("sm_")), model.hardware.warp_size)


class _Utilities(Utilities):
    def __init__(self, model: gpu_model.GpuModel) -> None:
        self._model = model

    def load_binary(self, *arguments: Any) -> tuple[Any, Any, int, int, int]:  # type: ignore[override]
        module, function, registers, spills, threads = Utilities.load_binary(*arguments)
        return module, function, registers, spills, MAX_THREADS if gpu_model.is_checked("compiler") else threads

    def get_device_properties(self, device: int | None = None) -> dict[str, Any]:  # type: ignore[override]
        hardware = self._model.hardware
        return Utilities.get_device_properties() | {
            "arch": self._model.name,
            "multiprocessor_count": hardware.multiprocessors,
            "max_shared_mem": hardware.shared_memory,
            "max_threads_per_sm": hardware.threads_per_multiprocessor,
            "warpSize": hardware.warp_size,
        }


class StandInDriver(CPUDriver):
    def __init__(self, model: gpu_model.GpuModel, tally: Tally) -> None:
        super().__init__()
        self._target = target_of(model)
        self.utils: Any = _Utilities(model)
        self.launcher_cls: Any = partial(_CheckedLauncher, model, tally)

    def get_current_target(self) -> GPUTarget:
        return self._target if is_user(sys._getframe(1)) else super().get_current_target()

    def get_active_torch_device(self) -> Any:
        return sides.CUDA if is_user(sys._getframe(1)) else sides.CPU


def tensors_in(argument: Any) -> Iterator[Any]:
    """Yields the tensors in a kernel's argument, which may be a tuple, a descriptor or a reinterpreted tensor."""
    if isinstance(argument, torch.Tensor):
        yield argument
    elif isinstance(argument, tuple):
        for member in argument:
            yield from tensors_in(member)
    elif hasattr(argument, "base"):
        yield from tensors_in(argument.base)


class _CheckedLauncher:
    def __init__(self, model: gpu_model.GpuModel, tally: Tally, source: Any, metadata: Any) -> None:
        self._launch = CPUDriver.launcher_cls(source, metadata)
        self._model, self._tally, self._metadata = model, tally, metadata
        self._parameters = [*source.signature]
        self._name = f"{source.fn.__module__}.{metadata.name}" if hasattr(source, "fn") else metadata.name

    def __call__(self, *everything: Any) -> None:
        """Takes the grid, six arguments that are Triton's own, and the kernel's arguments."""
        grid, arguments = everything[:3], everything[9:]
        if len(arguments) != len(self._parameters):
            counts = f"{len(self._parameters)} arguments, constants included, but was given {len(arguments)}"
            raise LaunchError(f"{self._metadata.name}: the compiled kernel takes {counts}")
        if getattr(self._metadata, "global_scratch_size", 0):
            _allocation._allocator.get()(self._metadata.global_scratch_size, 128, 0)  # It raises if none was set.
        with torch._C.DisableTorchFunction():
            if gpu_model.is_checked("devices"):
                self._check_devices(arguments)
            if gpu_model.is_checked("grid"):
                self._check_grid(grid)
            self._tally.launches[self._name] += 1
            self._launch(*everything)

    def _check_devices(self, arguments: Sequence[Any]) -> None:
        for name, argument in zip(self._parameters, arguments):
            for storage in sides.storages(tensors_in(argument)):
                if storage.nbytes() and sides.side_of(storage) == "cpu" and not sides.is_pinned(storage):
                    raise HostTensorError(
                        f"{self._metadata.name}: '{name}' cannot be accessed from Triton (cpu tensor?): "
                        "it is on the host, and not pinned"
                    )

    def _check_grid(self, grid: Sequence[int]) -> None:
        """NVIDIA limits the programs along each axis. AMD counts the threads along each axis in 32 bits."""
        if self._model.is_amd:
            limits = ((2**32 - 1) // (self._metadata.num_warps * self._model.hardware.warp_size), 2**32 - 1, 2**32 - 1)
        else:
            limits = (2**31 - 1, 2**16 - 1, 2**16 - 1)
        for axis, (size, limit) in enumerate(zip(grid, limits)):
            if size > limit and all(grid):
                raise LaunchError(
                    f"{self._metadata.name}: the grid has {int(size):,} programs along axis {axis}, "
                    f"and {self._model.name} allows {limit:,}"
                )
