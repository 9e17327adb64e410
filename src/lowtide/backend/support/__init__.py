"""The native code that compiled code runs on: threads and memory. It is generated like any other.

In Python it is loaded once and shared. An object file for a C program holds its own copy, as weak symbols.
"""

import hashlib
import re
from functools import cache
from pathlib import Path

from lowtide.backend.support import quota, scheduler, teams, workers
from lowtide.backend.support.writer import SupportBuilder
from lowtide.dialects.core import ModuleOp, body, walk
from lowtide.dialects.spec import prop, set_prop
from lowtide.errors import Error
from lowtide.rewrite.functions import define_function
from lowtide.runtime import abi
from lowtide.target import Target


def add_support(module: ModuleOp, target: Target, *, is_linked: bool = True) -> ModuleOp:
    """Adds the runtime's functions to a module.

    `is_linked` is set for a program or library, and unset for Python's own copy, which is never unloaded.
    """
    if not re.match("(x86_64|aarch64)-.*linux", target.triple):
        raise Error(f"Lowtide's threads run on Linux for x86-64 or AArch64, and not on {target.triple}")
    b = SupportBuilder(body(module))
    b.target, b.is_linked = target, is_linked
    for name, (fill, inputs) in (scheduler.FUNCTIONS | workers.FUNCTIONS | teams.FUNCTIONS | quota.FUNCTIONS).items():
        define_function(b, name, inputs, fill, "nested" if name in abi.SUPPORT else "private")
    if is_linked:
        b.op("rt.destructor", symbol=teams.UNLOAD)
        use_linked_names(module)
    return module


def use_linked_names(module: ModuleOp) -> None:
    """Gives the runtime's functions names that no C program can define, and no other release of the runtime has."""
    for op in walk(module, "func.func", "llvm.call"):
        key = "sym_name" if op.name == "func.func" else "callee"
        if prop(op, key) in abi.SUPPORT:
            set_prop(op, key, f"{prop(op, key)}.{_release()}")


@cache
def _release() -> str:
    sources = [Path(abi.__file__), *sorted(Path(__file__).parent.glob("*.py"))]
    return hashlib.sha256(b"".join(each.read_bytes() for each in sources)).hexdigest()[:8]
