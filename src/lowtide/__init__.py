"""Lowtide: a compiler that runs unmodified Triton kernels on the CPU.

Every `import triton` imports this module, so it must stay light.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lowtide.errors import Error

if TYPE_CHECKING:
    from lowtide.buffers import Buffer, buffer
    from lowtide.frontends.pytorch.export import export
    from lowtide.program import Program, compile
    from lowtide.runtime.libraries import load

__all__ = ["Buffer", "Error", "Program", "buffer", "compile", "export", "load"]

_HOMES = {
    "Buffer": "buffers",
    "buffer": "buffers",
    "Program": "program",
    "compile": "program",
    "export": "frontends.pytorch.export",
    "load": "runtime.libraries",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'lowtide' has no attribute {name!r}")
    from lowtide.float_modes import default_modes

    with default_modes():  # The compiler computes some of its constants as it is imported.
        value = globals()[name] = getattr(import_module(f"lowtide.{_HOMES[name]}"), name)
    return value
