"""Picks the code for a launch that stands in for a GPU's. Each variant is compiled when it is first needed."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache as remember
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from lowtide.backend.prebuilt import support
from lowtide.frontends.triton.source import KernelSource, source_of
from lowtide.garbage import without_collections
from lowtide.gpu_model import GpuModel
from lowtide.runtime import cache, host
from lowtide.runtime.abi import ASSUMPTIONS, EXCLUSIVE
from lowtide.runtime.checked import layout
from lowtide.runtime.checked.kernel import MonitoredCode, MonitoredKernel
from lowtide.runtime.checked.layout import COMPILED_IN, MONITORED, CheckedCode
from lowtide.runtime.kernel import Kernel
from lowtide.runtime.loader import Library
from lowtide.target import Target

_loaded: WeakKeyDictionary[Kernel, dict[GpuModel, Kernel | MonitoredCode]] = WeakKeyDictionary()


def build_checked(source: KernelSource, model: GpuModel, assumptions: frozenset[str] = ASSUMPTIONS) -> CheckedCode:
    target, checks, assumptions = host.target(), model.checks & COMPILED_IN, assumptions - {EXCLUSIVE}

    def compile() -> CheckedCode:
        from lowtide.frontends.triton.checking.compile import compile_checked

        with without_collections():
            return compile_checked(source, target, assumptions, replace(model, checks=checks))

    inputs = source.ttir, source.checks, source.contract, sorted(assumptions), model.name, sorted(checks)
    return cache.cached(cache.key(target, *inputs), compile)


@remember
def _monitor(target: Target) -> Library:
    def compile() -> bytes:
        from lowtide.frontends.triton.checking.monitor import monitor_code

        return monitor_code(target)

    return Library(cache.cached(cache.key(target, "monitor"), compile), *layout.FUNCTIONS)


def _load(source: KernelSource, model: GpuModel) -> Kernel | MonitoredCode:
    build = partial(build_checked, source, model)
    if model.checks & MONITORED:
        return MonitoredCode(build, _monitor(host.target()), model.checks)
    return Kernel(source.name, lambda assumptions: build(assumptions).executable, support(host.target()))


def checked(kernel: Kernel, model: GpuModel, names: Sequence[str], arguments: Sequence[Any]) -> Kernel:
    """Returns what to launch in place of a kernel, given the name and value of each of its native parameters."""
    if not model.checks & COMPILED_IN:
        return kernel
    variants = _loaded.setdefault(kernel, {})
    if model not in variants:
        variants[model] = _load(source_of[kernel], model)
    if isinstance(code := variants[model], Kernel):
        return code
    monitored = MonitoredKernel(kernel.name, code, support(host.target()), names, arguments)
    monitored.number = -id(code)
    return monitored
