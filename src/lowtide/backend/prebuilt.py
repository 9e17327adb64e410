"""The support code for a target, through the cache. The back end itself is imported only on a miss."""

from functools import cache as remember

from lowtide.runtime import cache
from lowtide.runtime.kernel import Support
from lowtide.target import Target


@remember
def support(target: Target) -> Support:
    def compile() -> bytes:
        from lowtide.backend.machine_code import object_code
        from lowtide.backend.support import add_support
        from lowtide.dialects.core import ModuleOp

        return object_code(add_support(ModuleOp([]), target, is_linked=False), target)

    return Support(cache.cached(cache.key(target, "support"), compile))
