"""Gives each function of a program an entry that Python can call without knowing the C calling convention.

void entry(ptr slots)      slots[n] points to argument n; the places for the results follow the arguments
"""

import re

from lowtide.dialects import control, llvm_module, ptr, types
from lowtide.dialects.core import ModuleOp, Operation, Value, body, position, walk
from lowtide.dialects.spec import prop, set_prop
from lowtide.errors import Error, located
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.passes import Context

_REFERENCES = {
    "func.call": "callee",
    "llvm.call": "callee",
    "llvm.mlir.addressof": "global_name",
    "memref.get_global": "name",
}


def entry_name(number: int) -> str:
    """For the module's function with that number, counting those that have a body."""
    return f"lowtide_entry{number}"


def add_entry_points(module: ModuleOp, context: Context) -> None:
    _rename_symbols(module)
    for number, function in enumerate(control.functions(module)):
        _add_entry(Builder(body(module), None, function.location), function, entry_name(number))


def _is_external(op: Operation) -> bool:
    if op.name in control.FUNCTIONS:
        return op.regions[0].first_block is None
    return llvm_module.is_declaration(op) if op.name == "llvm.mlir.global" else "initial_value" not in op.properties


def _rename_symbols(module: ModuleOp) -> None:
    """A user's name may be any text, or that of a C function which the compiler calls."""
    names: dict[str, str] = {}
    for op in (op for op in body(module).ops if "sym_name" in op.properties and op.name != "builtin.module"):
        name = prop(op, "sym_name")
        if _is_external(op) and (op.name not in control.FUNCTIONS or not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)):
            raise Error(located(position(op), f"@{name} is not defined here, and is not a C function"))
        names[name] = name if _is_external(op) else f"lowtide_symbol{len(names)}"
        set_prop(op, "sym_name", names[name])
    for op in walk(module, *_REFERENCES):
        if (name := prop(op, _REFERENCES[op.name])) is not None:
            if name not in names:
                raise Error(located(position(op), f"@{name} is not defined"))
            set_prop(op, _REFERENCES[op.name], names[name])


def _add_entry(b: Builder, function: Operation, name: str) -> None:
    inputs, outputs = control.signature(function)

    def forward(slots: Value) -> list[Value]:
        places = [
            b.value("ptr.load", [b.advance(slots, 8 * n)], ptr.POINTER) for n in range(len(inputs) + len(outputs))
        ]
        arguments = [b.value("ptr.load", [place], type) for place, type in zip(places, inputs)]
        call = b.op("func.call", [arguments], outputs, callee=prop(function, "sym_name"))
        for result, place in zip(call.results, places[len(inputs) :]):
            b.op("ptr.store", [result, place])
        return []

    block = b.region([ptr.POINTER], "func.return", forward)
    b.op("func.func", [], [], block, sym_name=name, function_type=types.function([ptr.POINTER], []))
