"""Source in, loaded code out, through the cache. The compiler itself is imported only on a miss."""

import gc
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache as remember
from weakref import WeakValueDictionary

from lowtide import settings
from lowtide.runtime import cache, host
from lowtide.runtime.abi import ASSUMPTIONS, Executable
from lowtide.runtime.kernel import Kernel, Support
from lowtide.target import Target


@dataclass(frozen=True)
class KernelSource:
    """All that decides a kernel's machine code, but for the target."""

    name: str
    ttir: str
    checks: bool
    contract: bool

    def build(self, assumptions: frozenset[str] = ASSUMPTIONS) -> Executable:
        target = host.target()

        def compile() -> Executable:
            from lowtide.compiler import compile_ttir

            with without_collections():
                return compile_ttir(self.ttir, target, self.checks, self.contract, assumptions)

        return cache.cached(cache.key(target, self.ttir, self.checks, self.contract, sorted(assumptions)), compile)

    def load(self) -> Kernel:
        key = self, host.target(), settings.cache_folder()
        return _loaded.get(key) or _loaded.setdefault(key, Kernel(self.name, self.build, support(key[1])))


_loaded: WeakValueDictionary[Hashable, Kernel] = WeakValueDictionary()
"""Triton loads a kernel again for each set of GPU options."""


@contextmanager
def without_collections() -> Iterator[None]:
    """The IR is many small objects. Making them would set off full collections, 0.1 s each with PyTorch loaded."""
    was_enabled = gc.isenabled()
    if was_enabled:  # Otherwise another thread may be about to enable it, and this one would undo that for good.
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@remember
def support(target: Target) -> Support:
    return Support(support_code(target, is_linked=False))


def support_code(target: Target, *, is_linked: bool) -> bytes:
    def compile() -> bytes:
        from lowtide.compiler import compile_support

        return compile_support(target, is_linked)

    return cache.cached(cache.key(target, "support", is_linked), compile)
