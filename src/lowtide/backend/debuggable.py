"""Makes a kernel a shared library with a name and line numbers, which `perf` and `gdb` read as they do any other."""

import re
import tempfile
import time
from pathlib import Path

from lowtide.backend.debug_lines import DebugLines
from lowtide.backend.linker import can_link, link_library
from lowtide.backend.machine_code import llvm_ir, object_code, record
from lowtide.dialects import control
from lowtide.dialects.core import ModuleOp, position
from lowtide.dialects.spec import prop, set_prop
from lowtide.errors import Error
from lowtide.runtime.abi import ENTRY
from lowtide.target import Target


def debuggable_library(module: ModuleOp, name: str, target: Target) -> bytes:
    if not can_link(target):
        raise Error("LOWTIDE_DEBUG_INFO=1 needs a `cc` or Lowtide's extra `c` to link with, and neither is installed")
    start = time.perf_counter()
    entry = next(each for each in control.functions(module) if prop(each, "sym_name") == ENTRY)
    symbol = re.sub(r"\W", "_", name, flags=re.ASCII) + ".kernel"  # The suffix keeps a kernel `exp` apart from libm's.
    set_prop(entry, "sym_name", symbol)
    place = position(entry)
    text = llvm_ir(module, target, DebugLines(place.file if place else name))
    text += f"\n@{ENTRY} = weak alias i8, ptr @{symbol}"  # Of two names for one address, perf drops a weak one.
    with tempfile.TemporaryDirectory() as folder:
        (code := Path(folder, "kernel.o")).write_bytes(object_code(text, target))
        link_library(code, library := Path(folder, "kernel.so"), target)
        linked = library.read_bytes()
    record(module, target, time.perf_counter() - start, linked)
    return linked
