"""Makes a kernel a shared library with a name and line numbers, which `perf` and `gdb` read as they do any other."""

import io
import re
import time

from lowtide.backend.debug_lines import DebugLines
from lowtide.backend.elf import ObjectFile
from lowtide.backend.linker import link_library
from lowtide.backend.machine_code import llvm_ir, object_code, record
from lowtide.dialects import control
from lowtide.dialects.core import ModuleOp, position
from lowtide.dialects.spec import prop, set_prop
from lowtide.runtime.abi import ENTRY
from lowtide.target import Target


def debuggable_library(module: ModuleOp, name: str, target: Target) -> bytes:
    start = time.perf_counter()
    entry = next(each for each in control.functions(module) if prop(each, "sym_name") == ENTRY)
    symbol = re.sub(r"\W", "_", name, flags=re.ASCII) + ".kernel"  # The suffix keeps a kernel `exp` apart from libm's.
    set_prop(entry, "sym_name", symbol)
    place = position(entry)
    text = llvm_ir(module, target, DebugLines(place.file if place else name))
    text += f"\n@{ENTRY} = weak alias i8, ptr @{symbol}"  # Of two names for one address, perf drops a weak one.
    link_library(ObjectFile(object_code(text, target)), file := io.BytesIO())
    linked = file.getvalue()
    record(module, target, time.perf_counter() - start, linked)
    return linked
