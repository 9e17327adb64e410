"""How LLVM IR writes types, constants and the names of intrinsics."""

import struct

from lowtide.dialects import types
from lowtide.dialects.arith import Number
from lowtide.dialects.core import Type

_FLOATS = {"f16": "half", "bf16": "bfloat", "f32": "float", "f64": "double"}
_known: dict[int, tuple[Type, str]] = {}


def type_name(type: Type) -> str:
    if id(type) not in _known:
        if types.is_vector(type):
            name = f"<{types.count(type)} x {type_name(types.element(type))}>"
        elif types.is_float(type):
            name = _FLOATS[type.name]
        else:
            name = f"i{types.bits(type)}" if types.is_integer(type) else {"llvm.ptr": "ptr"}[type.name]
        _known[id(type)] = type, name
    return _known[id(type)][1]


def overload(type: Type) -> str:
    """The suffix that picks an intrinsic's version for a type."""
    element = types.element(type)
    name = element.name if types.is_float(type) else type_name(element).replace("ptr", "p0")
    return f"v{types.count(type)}{name}" if types.is_vector(type) else name


def literal(number: Number, type: Type) -> str:
    if types.is_vector(type):
        return f"splat ({type_name(types.element(type))} {literal(number, types.element(type))})"
    if types.is_float(type):
        return "0x" + struct.pack(">d", number).hex()
    return ("true" if number else "false") if types.is_bool(type) else str(number)
