"""Finds and renames the functions and globals of a module."""

from collections.abc import Callable

from lowtide.dialects import control, llvm_module
from lowtide.dialects.core import ModuleOp, Operation, body, walk
from lowtide.dialects.spec import prop, set_prop

REFERENCES = {
    "func.call": "callee",
    "llvm.call": "callee",
    "llvm.mlir.addressof": "global_name",
    "memref.get_global": "name",
}


def is_external(op: Operation) -> bool:
    if op.name in control.FUNCTIONS:
        return op.regions[0].first_block is None
    return llvm_module.is_declaration(op) if op.name == "llvm.mlir.global" else "initial_value" not in op.properties


def symbol_ops(module: ModuleOp) -> list[Operation]:
    return [op for op in body(module).ops if "sym_name" in op.properties and op.name != "builtin.module"]


def rename_symbols(module: ModuleOp, rename: Callable[[str], str]) -> None:
    """Renames the symbols that the module defines, and every reference to them."""
    names: dict[str, str] = {}
    for op in (op for op in symbol_ops(module) if not is_external(op)):
        set_prop(op, "sym_name", names.setdefault(old := prop(op, "sym_name"), rename(old)))
    for op in walk(module, *REFERENCES):
        if (name := prop(op, REFERENCES[op.name])) in names:
            set_prop(op, REFERENCES[op.name], names[name])
