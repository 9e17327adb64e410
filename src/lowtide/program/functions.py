"""Makes functions on memrefs, pointers and scalars callable from Python."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from lowtide.dialects import arith, control, llvm_types, ptr, types
from lowtide.dialects.core import ModuleOp, Operation, Type, body, position
from lowtide.dialects.spec import prop
from lowtide.errors import Error, located
from lowtide.frontends.memref.assertions import reported_assertions
from lowtide.frontends.memref.compile import compile_program
from lowtide.frontends.memref.entry_points import entry_name
from lowtide.frontends.memref.unranked import is_base_address
from lowtide.runtime import arrays, calls, host
from lowtide.runtime.loader import Library


@dataclass(frozen=True)
class Flat:
    """Passes a contiguous array of any shape for an unranked memref."""

    dtype: np.dtype[Any]

    @property
    def _view(self) -> calls.View:
        return calls.View(self.dtype, (None,), (1,), 0, is_row_major=True)

    def pack(self, argument: Any) -> arrays.Array:
        if not (array := arrays.as_array(argument)).flags.c_contiguous:
            raise TypeError("an unranked memref needs a contiguous array")
        return self._view.pack(array.reshape(-1))

    def blank(self) -> arrays.Array:
        return self._view.blank()

    def unpack(self, memory: arrays.Array) -> Any:
        return self._view.unpack(memory)


@dataclass(frozen=True)
class Status:
    """Receives the number of the assertion that failed, and raises its message."""

    messages: Sequence[str]

    def pack(self, argument: Any) -> arrays.Array:
        return np.array(argument, np.int64)

    def blank(self) -> arrays.Array:
        return self.pack(0)

    def unpack(self, memory: arrays.Array) -> None:
        if status := memory.item():
            raise Error(self.messages[status - 1])


def dtype_of(function: Operation, type: Type) -> np.dtype[Any]:
    if isinstance(type, llvm_types.StructType):
        return np.dtype([(f"f{n}", dtype_of(function, field)) for n, field in enumerate(type.data)], align=True)
    if isinstance(type, llvm_types.ArrayType):
        return np.dtype((dtype_of(function, type.data[1]), type.data[0]))
    if not types.is_shaped(type) and not types.is_memref(type):
        if ptr.is_pointer(type) or llvm_types.is_pointer(type):
            return np.dtype(np.uint64)
        if types.is_integer(type) and types.bits(type) in (1, 8, 16, 32, 64):
            return np.dtype(bool if types.is_bool(type) else f"i{types.size(type)}")
        if arith.has_dtype(type):
            return cast(np.dtype[Any], np.dtype(arith.float_dtype(type)))
    raise Error(located(position(function), f"a value of type {type} cannot be passed to or from Python"))


def _kind(function: Operation, type: Type) -> calls.Kind:
    if isinstance(type, types.MemRefType):
        shape = tuple(None if size == types.DYNAMIC else size for size in types.shape(type))
        layout = types.strides(type), types.offset(type), types.has_identity_layout(type)
        return calls.View(dtype_of(function, types.element(type)), shape, *layout)
    if types.is_vector(type) and not types.is_bool(type):
        return arrays.Plain(dtype_of(function, types.element(type)), types.shape(type))
    dtype = dtype_of(function, type)
    return calls.Pointer() if dtype == np.uint64 else arrays.Plain(dtype)


def takes_memory(function: Operation) -> bool:
    """Returns whether a function takes a memref or a pointer, and neither takes nor returns a tensor."""
    inputs, outputs = control.signature(function)
    has_memory = any(types.is_memref(type) or ptr.is_pointer(type) for type in inputs)
    return has_memory and not any(map(types.is_tensor, (*inputs, *outputs)))


def _inputs(function: Operation) -> list[calls.Kind]:
    return [
        Flat(dtype_of(function, types.element(each.type))) if is_base_address(each) else _kind(function, each.type)
        for each in body(function).args
    ]


def _outputs(module: ModuleOp, function: Operation) -> list[calls.Kind]:
    if assertions := reported_assertions(module, function):
        return [Status([located(position(op), f"assertion failed: {prop(op, 'msg')}") for op in assertions])]
    return [_kind(function, type) for type in control.signature(function)[1]]


def as_written(module: ModuleOp, public: Mapping[str, Operation]) -> dict[str, calls.NativeFunction]:
    functions = control.functions(module)
    kinds = {each: (_inputs(each), _outputs(module, each)) for each in public.values()}
    symbols = {each: entry_name(number) for number, each in enumerate(functions)}
    code = compile_program(module, host.target())
    try:
        library = Library(code, *symbols.values())
    except RuntimeError as error:
        raise Error(f"the program calls a function that this process does not have: {error}") from None
    return {name: calls.NativeFunction(name, library, symbols[each], *kinds[each]) for name, each in public.items()}
