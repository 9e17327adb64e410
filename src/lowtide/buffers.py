"""NumPy arrays as kernel arguments."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from lowtide.errors import Error

_DTYPES = frozenset(
    {"bool", "float16", "bfloat16", "float32", "float64"}
    | {"float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"}
    | {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
)


class Buffer:
    """A NumPy array with the few tensor methods that Triton and its autotuner call."""

    def __init__(self, array: np.ndarray[Any, Any]) -> None:
        self.array = array
        self.dtype: str = array.dtype.name
        self.shape: tuple[int, ...] = array.shape
        self.writable: bool = array.flags.writeable
        self._address: int = array.__array_interface__["data"][0]
        low, high = byte_bounds(array)
        while isinstance(base := array.base, np.ndarray):
            start, end = byte_bounds(array := base)
            low, high = min(low, start), max(high, end)
        self.storage = (low, high - low)
        """The first address and the size in bytes of the array that this one is a view of."""
        self.is_on_heap: bool = array.flags.owndata

    def __reduce__(self) -> tuple[type["Buffer"], tuple[np.ndarray[Any, Any]]]:
        return Buffer, (self.array,)  # A copy has other addresses.

    def data_ptr(self) -> int:
        return self._address

    def element_size(self) -> int:
        return self.array.itemsize

    def stride(self, axis: int | None = None) -> int | tuple[int, ...]:
        """Returns the stride of one axis or of all, in elements as PyTorch counts them."""
        strides = tuple(stride // self.array.itemsize for stride in self.array.strides)
        return strides if axis is None else strides[axis]

    def clone(self) -> "Buffer":
        return Buffer(self.array.copy())

    def copy_(self, other: "Buffer") -> None:
        self.array[...] = other.array

    def zero_(self) -> None:
        self.array[...] = 0


def buffer(array: np.ndarray[Any, Any]) -> Buffer:
    """Wrap a NumPy array so that a Triton kernel takes it as a pointer. Nothing is copied."""
    if not isinstance(array, np.ndarray):
        raise Error(f"lowtide.buffer takes a NumPy array, not {type(array).__name__}")
    if array.dtype.name not in _DTYPES or not array.dtype.isnative:
        raise Error(f"lowtide.buffer: Triton has no type for the dtype {array.dtype}")
    if not array.flags.aligned or any(stride % array.itemsize for stride in array.strides):
        raise Error("lowtide.buffer: the array's address and strides must be multiples of its element size")
    return Buffer(array)
