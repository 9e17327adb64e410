"""Holds every change that the stand-in makes to Triton's runtime."""

import sys
from contextlib import ExitStack
from typing import Any
from weakref import WeakValueDictionary

import triton
import triton.testing
from triton.runtime import Autotuner, JITFunction, driver

from lowtide import gpu_model
from lowtide.testing.deception import Method, replace, wrap
from lowtide.testing.kernels import compiler, configs
from lowtide.testing.kernels.driver import StandInDriver
from lowtide.testing.tally import Tally

__tracebackhide__ = True


def patch_triton(stack: ExitStack, model: gpu_model.GpuModel, tally: Tally) -> None:
    stand_in = StandInDriver(model, tally)
    for name in ("_default", "_active"):
        replace(stack, driver, name, stand_in)
    forget_limit = triton.compiler.compiler.max_shared_mem.cache_clear
    forget_limit()
    stack.callback(forget_limit)
    for module in (triton, triton.compiler):
        wrap(stack, module, "compile", compiler.compile)
    wrap(stack, triton.compiler, "make_backend", compiler.backend_for)
    for owner, cache in ((JITFunction, "device_caches"), (Autotuner, "cache")):
        caches = _CachesByModel(cache)
        wrap(stack, owner, "run", caches.run)
        stack.callback(caches.clear)
    wrap(stack, Autotuner, "prune_configs", configs.choose)
    replace(stack, Autotuner, "_bench", lambda *_, **__: [0.0] * 3)  # Subclasses time even a single config.
    replace(stack, triton.testing.Mark, "run", _skip_benchmark)


class _CachesByModel:
    """Empties what a kernel or an autotuner remembers whenever it runs under other checks than the last time."""

    def __init__(self, attribute: str) -> None:
        self._attribute = attribute
        self._owners: WeakValueDictionary[int, Any] = WeakValueDictionary()

    def run(self, original: Method, owner: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if vars(owner).get("lowtide_model") != gpu_model.active:
            self._empty(owner, gpu_model.active)
            self._owners[id(owner)] = owner
        return original(owner, *arguments, **keywords)

    def clear(self) -> None:
        for owner in self._owners.values():
            self._empty(owner, None)

    def _empty(self, owner: Any, model: gpu_model.GpuModel | None) -> None:
        if isinstance(cache := getattr(owner, self._attribute), dict):
            cache.clear()
        owner.lowtide_model = model


def _skip_benchmark(benchmark: Any, *_: Any, **__: Any) -> None:
    print(f"Lowtide skips {benchmark.fn.__name__}, since a benchmark on the CPU says nothing of a GPU", file=sys.stderr)
