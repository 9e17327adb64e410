"""Turns TTIR into loaded code, through the cache. The compiler itself is imported only on a miss."""

from collections.abc import Hashable
from dataclasses import dataclass
from weakref import WeakKeyDictionary, WeakValueDictionary

from lowtide import gpu_model, settings
from lowtide.backend.prebuilt import support
from lowtide.garbage import without_collections
from lowtide.runtime import cache, host
from lowtide.runtime.abi import ASSUMPTIONS, Executable
from lowtide.runtime.checked.layout import COMPILED_IN
from lowtide.runtime.kernel import Kernel


def checked_in_code() -> gpu_model.GpuModel | None:
    """Returns the GPU that launches stand in for, if any of its checks changes a kernel's code."""
    model = gpu_model.active
    return model if model and model.checks & COMPILED_IN else None


@dataclass(frozen=True)
class KernelSource:
    """Holds all that decides a kernel's machine code, except the target."""

    name: str
    ttir: str
    checks: bool
    contract: bool

    def build(self, assumptions: frozenset[str] = ASSUMPTIONS) -> Executable:
        target = host.target()

        def compile() -> Executable:
            with without_collections():  # The import alone would set off a full collection.
                from lowtide.frontends.triton.compile import compile_ttir

                return compile_ttir(self.ttir, target, self.checks, self.contract, assumptions)

        return cache.cached(self._key(assumptions), compile)

    def is_built(self) -> bool:
        return cache.has(self._key(ASSUMPTIONS))

    def _key(self, assumptions: frozenset[str]) -> str:
        inputs = self.ttir, self.checks, self.contract, sorted(assumptions), settings.wants_debug_info()
        return cache.key(host.target(), *inputs)

    def load(self) -> Kernel:
        key = self, host.target(), settings.cache_folder()
        kernel = _loaded.get(key) or _loaded.setdefault(key, Kernel(self.name, self.build, support(key[1])))
        source_of[kernel] = self
        if not checked_in_code():
            _ = kernel.first  # Whoever loads a kernel ahead of time expects it to be compiled, or refused, now.
        return kernel


source_of: WeakKeyDictionary[Kernel, KernelSource] = WeakKeyDictionary()
_loaded: WeakValueDictionary[Hashable, Kernel] = WeakValueDictionary()
"""Loaded kernels are shared, since Triton loads a kernel again for each set of GPU options."""
