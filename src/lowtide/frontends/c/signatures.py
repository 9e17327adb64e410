"""The C types of a file's functions, read from clang's debug information, and how Python values meet them."""

import ctypes
import operator
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from lowtide.frontends.c.llvm_text import Function, Module
from lowtide.runtime.calls import as_array, has_shape

_KINDS = {"float": "f", "signed": "i", "signed_char": "i", "unsigned": "u", "unsigned_char": "u", "boolean": "b"}
_ALIASES = ("typedef", "const_type", "volatile_type", "restrict_type", "enumeration_type")


@dataclass(frozen=True)
class Number:
    dtype: np.dtype[Any]

    @property
    def c_type(self) -> Any:
        return np.ctypeslib.as_ctypes_type(self.dtype)

    def convert(self, argument: Any) -> Any:
        if self.dtype.kind == "f":
            if not isinstance(argument, Real):
                raise TypeError(f"expected a number, not {type(argument).__name__}")
            return float(argument)
        number = operator.index(bool(argument) if isinstance(argument, np.bool_) else argument)
        low, high = (0, 1) if self.dtype.kind == "b" else (np.iinfo(self.dtype).min, np.iinfo(self.dtype).max)
        if not low <= number <= high:
            raise TypeError(f"{number} does not fit in {self.dtype}")
        return number


@dataclass(frozen=True)
class Pointer:
    dtype: np.dtype[Any] | None
    """None for `void` and structs, which take an array of any type."""
    row: tuple[int | None, ...]
    """For a pointer to arrays, their shape; None where a length is variable."""
    is_const: bool
    c_type = ctypes.c_void_p

    def convert(self, argument: Any) -> Any:
        if argument is None:
            return None
        array = as_array(argument)
        if array.dtype.hasobject or (self.dtype is not None and array.dtype != self.dtype):
            raise TypeError(f"expected elements of {self.dtype or 'a C type'}, not {array.dtype}")
        if not array.flags.c_contiguous or not array.flags.aligned:
            raise TypeError("expected an aligned array that is contiguous in row-major order")
        if not array.flags.writeable and not self.is_const:
            raise TypeError("it is a read-only array, and the pointer is not to const")
        if self.row and not has_shape(array, (None, *self.row)):
            raise TypeError(f"expected the shape {(None, *self.row)}, not {array.shape}".replace("None", "?"))
        return array.ctypes.data


@dataclass(frozen=True)
class Signature:
    names: list[str]
    parameters: list[Number | Pointer]
    result: Number | Pointer | None


def signature(module: Module, function: Function) -> Signature | None:
    """None if a value cannot be passed: a struct, a complex number, or a variable list of arguments."""
    subprogram = function.head.rpartition("!dbg ")[2].split()[0]
    result, *nodes = module.members(module.field(module.field(subprogram, "type"), "types")) or ["null"]
    parameters, returned = [*filter(None, (_kind(module, each) for each in nodes))], _kind(module, result)
    if len(parameters) < len(nodes) or (returned is None and _resolved(module, result)[0]):
        return None
    variables = (node for node, text in module.nodes.items() if " arg: " in text and f"scope: {subprogram}," in text)
    names = {module.field(each, "arg"): module.field(each, "name") for each in variables}
    return Signature([names.get(str(n + 1)) or str(n) for n in range(len(nodes))], parameters, returned)


def _tag(module: Module, node: str | None) -> str:
    return (module.field(node, "tag") or "").removeprefix("DW_TAG_")


def _resolved(module: Module, node: str | None) -> tuple[str | None, bool]:
    """Without typedefs and qualifiers, and whether `const` was one of them. None is `void`."""
    is_const = False
    while _tag(module, node) in _ALIASES:
        node, is_const = module.field(node, "baseType"), is_const or _tag(module, node) == "const_type"
    return None if node == "null" else node, is_const


def _dtype(module: Module, node: str | None) -> np.dtype[Any] | None:
    kind, bits = (
        _KINDS.get((module.field(node, "encoding") or "").removeprefix("DW_ATE_")),
        int(module.field(node, "size") or 0),
    )
    return np.dtype(f"{kind}{bits // 8}") if kind and bits in ((32, 64) if kind == "f" else (8, 16, 32, 64)) else None


def _kind(module: Module, node: str | None) -> Number | Pointer | None:
    node, _ = _resolved(module, node)
    if _tag(module, node) != "pointer_type":
        dtype = _dtype(module, node)
        return None if dtype is None else Number(dtype)
    (node, is_const), row = _resolved(module, module.field(node, "baseType")), list[int | None]()
    while _tag(module, node) == "array_type":
        counts = (module.field(each, "count") or "" for each in module.members(module.field(node, "elements")))
        row += [int(each) if each.isdecimal() else None for each in counts]
        node, is_inner_const = _resolved(module, module.field(node, "baseType"))
        is_const |= is_inner_const
    is_text = module.field(node, "name") == "char"
    return Pointer(None if is_text else _dtype(module, node), tuple(row), is_const)
