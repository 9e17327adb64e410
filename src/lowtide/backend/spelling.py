"""How LLVM IR writes types, constants and the names of intrinsics."""

import struct
from collections.abc import Sequence

from lowtide.dialects import llvm_types, types
from lowtide.dialects.arith import Number
from lowtide.dialects.core import Type

_FLOATS = {"f16": "half", "bf16": "bfloat", "f32": "float", "f64": "double", "f80": "x86_fp80", "f128": "fp128"}
_known: dict[int, tuple[Type, str]] = {}


def type_name(type: Type) -> str:
    if id(type) not in _known:
        if types.is_vector(type):
            name = f"<{types.count(type)} x {type_name(types.element(type))}>"
        elif isinstance(type, llvm_types.StructType):
            name = f"{{{', '.join(map(type_name, type.data))}}}"
        elif isinstance(type, llvm_types.ArrayType):
            name = f"[{type.data[0]} x {type_name(type.data[1])}]"
        elif types.is_float(type):
            name = _FLOATS.get(type.name) or f"i{types.bits(type)}"
        else:
            name = f"i{types.bits(type)}" if types.is_integer(type) else {"llvm.ptr": "ptr"}[type.name]
        _known[id(type)] = type, name
    return _known[id(type)][1]


def results_name(results: Sequence[Type]) -> str:
    """Returns the one type that a function with these results returns."""
    return type_name(results[0] if len(results) == 1 else llvm_types.struct(results)) if results else "void"


def can_spell(type: Type) -> bool:
    if types.is_shaped(type) or types.is_memref(type):
        return types.is_vector(type) and len(types.shape(type)) == 1 and "[" not in str(type)
    return types.is_integer(type) or types.is_float(type) or type.name.startswith("llvm.")


def overload(type: Type) -> str:
    """Returns the suffix that picks an intrinsic's version for a type."""
    element = types.element(type)
    name = element.name if types.is_float(type) else type_name(element).replace("ptr", "p0")
    return f"v{types.count(type)}{name}" if types.is_vector(type) else name


def quoted(text: str) -> str:
    return '"' + "".join(f"\\{byte:02X}" for byte in text.encode(errors="surrogateescape")) + '"'


def literal(number: Number, type: Type) -> str:
    if types.is_vector(type):
        return f"splat ({type_name(types.element(type))} {literal(number, types.element(type))})"
    if types.is_float(type):
        return "0x" + struct.pack(">d", number).hex()
    return ("true" if number else "false") if types.is_bool(type) else str(number)
