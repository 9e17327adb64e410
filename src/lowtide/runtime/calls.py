"""Calls a compiled function on Python values. `frontends/memref/entry_points.py` has the other side."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from lowtide.errors import Error
from lowtide.runtime.arrays import Array, as_array, has_elements, has_shape
from lowtide.runtime.loader import Library


class Kind(Protocol):
    """Says how the values of one type lie in memory."""

    def pack(self, argument: Any) -> Array: ...
    def blank(self) -> Array: ...
    def unpack(self, memory: Array) -> Any: ...


@dataclass(frozen=True)
class Pointer:
    """Passes a pointer. An argument may be an array, an address or None, and a result is an address."""

    def pack(self, argument: Any) -> Array:
        is_address = argument is None or isinstance(argument, int | np.integer)
        return np.array(argument or 0 if is_address else as_array(argument).ctypes.data, np.uint64)

    def blank(self) -> Array:
        return self.pack(0)

    def unpack(self, memory: Array) -> Any:
        return memory.item()


@dataclass(frozen=True)
class View:
    """Passes a memref, with None for what is dynamic in its type. A result is copied into a new array."""

    dtype: np.dtype[Any]
    shape: tuple[int | None, ...]
    strides: tuple[int | None, ...]
    offset: int | None
    is_row_major: bool

    def pack(self, argument: Any) -> Array:
        array, size = as_array(argument), self.dtype.itemsize
        if not has_elements(array, self.dtype):
            raise TypeError(f"expected elements of {self.dtype}, not {array.dtype}")
        if not has_shape(array, self.shape):
            raise TypeError(f"expected the shape {self.shape}, not {array.shape}".replace("None", "?"))
        strides = [stride // size for stride in array.strides]
        differs = any(want not in (None, got) and n > 1 for want, got, n in zip(self.strides, strides, array.shape))
        if (differs and array.size) or not array.flags.aligned or (self.is_row_major and not array.flags.c_contiguous):
            raise TypeError(f"its strides {tuple(strides)} do not fit the memref's layout")
        if not array.flags.writeable:
            raise TypeError("it is a read-only array")
        base = array.ctypes.data - (self.offset or 0) * size
        return np.array([base, base, self.offset or 0, *array.shape, *strides], np.int64)

    def blank(self) -> Array:
        return np.zeros(3 + 2 * len(self.shape), np.int64)

    def unpack(self, memory: Array) -> Any:
        (_, base, offset, *rest), size, rank = memory.tolist(), self.dtype.itemsize, len(self.shape)
        if min(rest[:rank], default=0) < 0:
            raise Error("the result is a view of a pointer, and has no known length")
        first = np.asarray((ctypes.c_uint8 * size).from_address(base + offset * size)).view(self.dtype)
        return np.lib.stride_tricks.as_strided(first, rest[:rank], [stride * size for stride in rest[rank:]]).copy()


class Pickled:
    """A function of a program is pickled as the program's source and its own name."""

    pickled_as: tuple[Any, str]

    def __reduce__(self) -> Any:
        return self.pickled_as[0].recipe(self.pickled_as[1])


@dataclass(frozen=True)
class NativeFunction(Pickled):
    name: str
    library: Library
    symbol: str
    inputs: Sequence[Kind]
    outputs: Sequence[Kind]

    def __call__(self, *arguments: Any) -> Any:
        if len(arguments) != len(self.inputs):
            raise Error(f"{self.name} takes {len(self.inputs)} arguments, not {len(arguments)}")
        packed: list[Array] = []
        try:
            for kind, argument in zip(self.inputs, arguments):
                packed.append(kind.pack(argument))
        except (TypeError, ValueError, OverflowError, RuntimeError) as error:
            raise Error(f"{self.name}: cannot pass argument {len(packed)}: {error}") from None
        places = [kind.blank() for kind in self.outputs]
        slots = np.array([memory.ctypes.data for memory in (*packed, *places)], np.uint64)
        ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self.library.address(self.symbol))(slots.ctypes.data)
        results = tuple(kind.unpack(place) for kind, place in zip(self.outputs, places))
        return results if len(results) > 1 else next(iter(results), None)
