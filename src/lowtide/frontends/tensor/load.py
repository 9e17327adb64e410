"""Compiles a module's function on tensors through the cache, and loads it into this process."""

from lowtide import garbage
from lowtide.backend import prebuilt
from lowtide.frontends.tensor.compile import compile_function
from lowtide.runtime import cache, host
from lowtide.runtime.abi import TensorCode
from lowtide.runtime.tensors import TensorFunction
from lowtide.text.source import ParsedSource


def load_function(source: ParsedSource, name: str) -> TensorFunction:
    def compile() -> TensorCode:
        with garbage.without_collections():
            return compile_function(source.module, name, host.target())

    code = cache.cached(cache.key(host.target(), source.digest, name), compile)
    return TensorFunction(name, code, source.resources, prebuilt.support(host.target()))
