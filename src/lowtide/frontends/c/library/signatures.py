"""Reads the C types of a file's functions from clang's debug information, and converts Python values to them."""

import ctypes
import operator
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from math import prod
from numbers import Real
from typing import Any

import numpy as np

from lowtide.frontends.c.importer.llvm_text import LlvmFunction, Module
from lowtide.frontends.c.library.lengths import Declarations, Length
from lowtide.runtime.arrays import Array, as_array, has_shape

_KINDS = {"float": "f", "signed": "i", "signed_char": "i", "unsigned": "u", "unsigned_char": "u", "boolean": "b"}
_ALIASES = ("typedef", "const_type", "volatile_type", "restrict_type", "enumeration_type")


@dataclass(frozen=True)
class Number:
    dtype: np.dtype[Any]

    @property
    def c_type(self) -> Any:
        return np.ctypeslib.as_ctypes_type(self.dtype)

    @cached_property
    def _limits(self) -> tuple[int, int]:
        return (0, 1) if self.dtype.kind == "b" else (np.iinfo(self.dtype).min, np.iinfo(self.dtype).max)

    def convert(self, argument: Any, numbers: Mapping[str, int]) -> Any:
        if self.dtype.kind == "f":
            if not isinstance(argument, Real):
                raise TypeError(f"expected a number, not {type(argument).__name__}")
            return float(argument)
        number = operator.index(bool(argument) if isinstance(argument, np.bool_) else argument)
        low, high = self._limits
        if not low <= number <= high:
            raise TypeError(f"{number} does not fit in {self.dtype}")
        return number


@dataclass(frozen=True)
class CPointer:
    dtype: np.dtype[Any] | None
    """The element type is None for `void` and structs, which take an array of any type."""
    row: tuple[int | None, ...]
    """For a pointer to arrays, this is their shape, with None where a length is variable."""
    is_const: bool
    element_size: int
    """The size of an element is in bytes."""
    lengths: Sequence[Length] = ()
    """These are the declared lengths: the array's own, and then those of a row."""
    c_type = ctypes.c_void_p

    def convert(self, argument: Any, numbers: Mapping[str, int]) -> Any:
        """Checks an array and returns its address. `numbers` has the values of the names that a length may use."""
        if argument is None:
            if self.lengths and self.lengths[0].is_static:
                raise TypeError("expected an array, since its length is declared `static`")
            return None
        array = as_array(argument)
        if array.dtype.hasobject or (self.dtype is not None and array.dtype != self.dtype):
            raise TypeError(f"expected elements of {self.dtype or 'a C type'}, not {array.dtype}")
        if not array.flags.c_contiguous or not array.flags.aligned:
            raise TypeError("expected an aligned array that is contiguous in row-major order")
        if not array.flags.writeable and not self.is_const:
            raise TypeError("it is a read-only array, and the pointer is not to const")
        self._check_size(array, [each.value(numbers) for each in self.lengths])
        return array.ctypes.data

    def _check_size(self, array: Array, lengths: Sequence[int | None]) -> None:
        count, *declared = chain(lengths, [None] * (1 + len(self.row)))
        row = [variable if constant is None else constant for constant, variable in zip(self.row, declared)]
        if not row:
            if count and array.nbytes < count * self.element_size:
                raise TypeError(f"expected at least {count} elements, not {array.nbytes // self.element_size}")
            return
        if array.itemsize == self.element_size:
            fits = has_shape(array, (None, *row)) and len(array) >= (count or 0)
        else:  # The elements are structs, in an array of their fields or bytes.
            fits = array.nbytes >= prod(each or 0 for each in (count, *row)) * self.element_size
        if not fits:
            raise TypeError(f"expected the shape {(count, *row)}, not {array.shape}".replace("None", "?"))


@dataclass(frozen=True)
class Signature:
    names: list[str]
    parameters: list[Number | CPointer]
    result: Number | CPointer | None
    constants: Mapping[str, int]
    """These are the values of the file's enumerators, which a length may use."""

    def convert(self, arguments: Sequence[Any]) -> list[Any]:
        """Returns the arguments as ctypes takes them. Raises a TypeError that names the first one that is wrong."""
        converted, numbers = [], dict(self.constants)
        for name, kind, argument in zip(self.names, self.parameters, arguments):
            try:
                converted.append(value := kind.convert(argument, numbers))
            except (TypeError, OverflowError, RuntimeError) as error:
                raise TypeError(f"cannot pass argument {name}: {error}") from None
            if isinstance(kind, Number) and isinstance(value, int):
                numbers[name] = value
        return converted


def enumerators(module: Module) -> dict[str, int]:
    """Returns the value of each enumerator that the code uses, except one whose name has several values."""
    nodes = (node for node, text in module.nodes.items() if text.startswith("!DIEnumerator"))
    pairs = {(module.field(each, "name") or "", int(module.field(each, "value") or 0)) for each in nodes}
    counts = Counter(name for name, _ in pairs)
    return {name: value for name, value in pairs if counts[name] == 1}


def signature(
    module: Module, function: LlvmFunction, declarations: Declarations, constants: Mapping[str, int]
) -> Signature | None:
    """Returns a function's signature, or None if it has a struct, a complex number or a variable list of arguments."""
    subprogram = function.head.rpartition("!dbg ")[2].split()[0]
    result, *nodes = module.members(module.field(module.field(subprogram, "type"), "types")) or ["null"]
    parameters, returned = [*filter(None, (_kind(module, each) for each in nodes))], _kind(module, result)
    if len(parameters) < len(nodes) or (returned is None and _resolved(module, result)[0]):
        return None
    variables = (node for node, text in module.nodes.items() if " arg: " in text and f"scope: {subprogram}," in text)
    named = {module.field(each, "arg"): module.field(each, "name") for each in variables}
    names, declared = [named.get(str(n + 1)) or str(n) for n in range(len(nodes))], module.field(subprogram, "name")
    parameters = [
        replace(kind, lengths=declarations.lengths(declared or "", name)) if isinstance(kind, CPointer) else kind
        for name, kind in zip(names, parameters)
    ]
    return Signature(names, parameters, returned, constants)


def _tag(module: Module, node: str | None) -> str:
    return (module.field(node, "tag") or "").removeprefix("DW_TAG_")


def _resolved(module: Module, node: str | None) -> tuple[str | None, bool]:
    """Returns a type without typedefs and qualifiers, or None for `void`, and whether it was `const`."""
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


def _kind(module: Module, node: str | None) -> Number | CPointer | None:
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
    size = 8 if _tag(module, node) == "pointer_type" else int(module.field(node, "size") or 0) // 8
    return CPointer(None if is_text else _dtype(module, node), tuple(row), is_const, size)
