"""Turns the unranked memrefs that stand for a kernel's pointers into memrefs of one dimension.

    func.func @f(%x: memref<*xf32>)              ->   func.func @f(%x: memref<?xf32>)
    unrealized_cast %pointer to memref<*xf32>    ->   polygeist.pointer2memref %pointer : memref<?xf32>

Only `memref.reinterpret_cast` may use one, and it reads nothing but the base address.
"""

from lowtide.dialects import control, llvm, ptr, types
from lowtide.dialects.core import ModuleOp, Type, Value, body, replace, retype, users, walk
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.passes import Context


def is_base_address(value: Value) -> bool:
    """Returns whether a value is an unranked memref that is only ever reinterpreted."""
    is_unranked = types.is_memref(value.type) and not isinstance(value.type, types.MemRefType)
    return is_unranked and all(user.name == "memref.reinterpret_cast" for user in users(value))


def _flat(type: Type) -> Type:
    return types.plain_memref((types.DYNAMIC,), types.element(type))


def rank_memrefs(module: ModuleOp, context: Context) -> None:
    for function in control.functions(module):
        if arguments := [*filter(is_base_address, body(function).args)]:
            for argument in arguments:
                retype(argument, _flat(argument.type))
            control.update_function_type(function)
    for op in walk(module, control.CAST):
        if len(op.operands) == len(op.results) == 1 and is_base_address(result := op.results[0]):
            (source,), b = op.operands, Builder.at(op)
            if ptr.is_pointer(source.type):
                pointer = b.unrealized_cast(source, llvm.POINTER)
                replace(op, [b.value("polygeist.pointer2memref", [pointer], _flat(result.type))])
