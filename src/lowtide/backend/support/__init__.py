"""The native code that compiled code runs on: threads and memory. It is generated like any other.

In Python it is loaded once and shared. An object file for a C program holds its own copy, as weak symbols.
"""

from lowtide.backend.support import scheduler, teams, workers
from lowtide.backend.support.writer import Writer
from lowtide.dialects.core import ModuleOp, body
from lowtide.rewrite.functions import define_function
from lowtide.runtime.abi import SUPPORT
from lowtide.target import Target


def add_support(module: ModuleOp, target: Target, *, is_linked: bool = True) -> ModuleOp:
    """`is_linked` is for a program or library, and not for Python's own copy, which is never unloaded."""
    b = Writer(body(module))
    b.target = target
    for name, (fill, inputs) in (scheduler.FUNCTIONS | workers.FUNCTIONS | teams.FUNCTIONS).items():
        define_function(b, name, inputs, fill, "nested" if name in SUPPORT else "private")
    if is_linked:
        b.op("rt.destructor", symbol=teams.UNLOAD)
    return module
