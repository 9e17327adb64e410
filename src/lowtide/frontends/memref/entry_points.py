"""Gives each function of a program an entry that Python can call without knowing the C calling convention.

void entry(ptr slots)      slots[n] points to argument n; the places for the results follow the arguments
"""

import re
from itertools import count

from lowtide.dialects import control, ptr
from lowtide.dialects.core import ModuleOp, Operation, Value, body, position, walk
from lowtide.dialects.spec import prop
from lowtide.errors import Error, located
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.functions import define_function
from lowtide.rewrite.passes import Context
from lowtide.rewrite.symbols import REFERENCES, is_external, rename_symbols, symbol_ops


def entry_name(number: int) -> str:
    """Returns the symbol of the entry for the module's nth function, counting only those that have a body."""
    return f"lowtide_entry{number}"


def add_entry_points(module: ModuleOp, context: Context) -> None:
    """Adds the entries, and renames every symbol, since a user's name may be any text or that of a C function."""
    _check_symbols(module)
    numbers = count()
    rename_symbols(module, lambda _: f"lowtide_symbol{next(numbers)}")
    for number, function in enumerate(control.functions(module)):
        _add_entry(Builder(body(module), None, function.location), function, entry_name(number))


def _check_symbols(module: ModuleOp) -> None:
    symbols = {prop(op, "sym_name"): op for op in symbol_ops(module)}
    for name, op in symbols.items():
        is_function = op.name in control.FUNCTIONS and re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)
        if is_external(op) and not is_function:
            raise Error(located(position(op), f"@{name} is not defined here, and is not a C function"))
    for op in walk(module, *REFERENCES):
        if (name := prop(op, REFERENCES[op.name])) is not None and name not in symbols:
            raise Error(located(position(op), f"@{name} is not defined"))


def _add_entry(b: Builder, function: Operation, name: str) -> None:
    inputs, outputs = control.signature(function)

    def forward(b: Builder, slots: Value) -> list[Value]:
        places = [
            b.value("ptr.load", [b.advance(slots, 8 * n)], ptr.POINTER) for n in range(len(inputs) + len(outputs))
        ]
        arguments = [b.value("ptr.load", [place], type) for place, type in zip(places, inputs)]
        call = b.op("func.call", [arguments], outputs, callee=prop(function, "sym_name"))
        for result, place in zip(call.results, places[len(inputs) :]):
            b.op("ptr.store", [result, place])
        return []

    define_function(b, name, [ptr.POINTER], forward)
