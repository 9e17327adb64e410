"""A module as the user gave it, and its functions on tensors: compiled through the cache, and loaded."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from lowtide import garbage, recording
from lowtide.backend import prebuilt
from lowtide.dialects.core import ModuleOp
from lowtide.frontends.tensor.compile import compile_function
from lowtide.runtime import cache, host
from lowtide.runtime.abi import TensorCode
from lowtide.runtime.tensors import TensorFunction
from lowtide.text import source as files


@dataclass(frozen=True)
class Source:
    module: ModuleOp
    digest: str
    """Of its name and text, but not of the bytes of its resources, on which the code does not depend."""
    resources: Mapping[str, bytes]

    def load(self, name: str) -> TensorFunction:
        def compile() -> TensorCode:
            with garbage.without_collections():
                return compile_function(self.module, name, host.target())

        code = cache.cached(cache.key(host.target(), self.digest, name), compile)
        return TensorFunction(name, code, self.resources, prebuilt.support(host.target()))


def read(source: str | Path, title: str = "<text>") -> Source:
    """MLIR text with a title, or the file at a path."""
    is_text, resources = isinstance(source, str), dict[str, bytes]()
    file = title if is_text else str(source)
    text = (
        files.without_resources(str(source).removeprefix("\ufeff"), resources, file)
        if is_text
        else files.read(source, resources)
    )
    if is_text and recording.listener:
        recording.texts[file] = text
    with garbage.without_collections():
        module = files.parse(text, file, contents=resources)
    return Source(module, hashlib.sha256(f"{file}\0{text}".encode(errors="replace")).hexdigest(), resources)
