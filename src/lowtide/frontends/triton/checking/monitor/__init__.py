"""The native code that a checked kernel calls around its accesses. It is generated once, and shared by all kernels.

    strided(...) or listed(...)      describe the access as contiguous runs of bytes
    prepare()                        before a write: test the runs against the view, and save what they hold
    the access itself
    record()                         acquire, test and stamp shadow memory, release

Each function takes the record of `layout.Monitor` first. Those that can fail return whether the program may go on.
"""

from lowtide.backend.machine_code import object_code
from lowtide.dialects.core import ModuleOp, body
from lowtide.frontends.triton.checking.monitor import epochs, runs, stamps
from lowtide.frontends.triton.checking.monitor.writer import MonitorBuilder
from lowtide.rewrite.functions import define_function
from lowtide.runtime.checked import layout
from lowtide.target import Target


def monitor_code(target: Target) -> bytes:
    module = ModuleOp([])
    b = MonitorBuilder(body(module))
    for name, (fill, inputs) in (epochs.FUNCTIONS | runs.FUNCTIONS | stamps.FUNCTIONS).items():
        define_function(b, name, inputs, fill, "nested" if name in layout.FUNCTIONS else "private")
    return object_code(module, target)
