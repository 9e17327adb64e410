"""The native code that compiled code runs on: threads and memory. It is generated like any other.

In Python it is loaded once and shared. An object file for a C program holds its own copy, as weak symbols.
"""

from lowtide.backend.support import scheduler, teams, workers
from lowtide.backend.support.writer import Writer
from lowtide.dialects import types
from lowtide.dialects.core import Block, ModuleOp, body
from lowtide.rewrite.builder import Builder
from lowtide.runtime.abi import SUPPORT
from lowtide.target import Target


def add_support(module: ModuleOp, target: Target) -> ModuleOp:
    for name, (fill, inputs, outputs) in (scheduler.FUNCTIONS | workers.FUNCTIONS | teams.FUNCTIONS).items():
        block = Block(arg_types=inputs)
        b = Writer(block)
        b.target = target
        b.op("func.return", [fill(b, *block.args)])
        type, visibility = types.function(inputs, outputs), "nested" if name in SUPPORT else "private"
        Builder(body(module)).op(
            "func.func", [], [], block, sym_name=name, function_type=type, sym_visibility=visibility
        )
    return module
