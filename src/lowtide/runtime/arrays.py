"""What every caller of compiled code does with arrays. It imports neither LLVM nor, unless it must, `ml_dtypes`."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np

from lowtide.runtime.storage import address_of, span
from lowtide.target import CACHE_LINE

Array = np.ndarray[Any, Any]
NOWHERE = np.zeros(CACHE_LINE, np.uint8)
"""The memory that stands in for an empty tensor, to which PyTorch gives no address."""


def describe(shape: Sequence[int | None] | None, dtype: object) -> str:
    sizes = "x".join("?" if size is None else str(size) for size in shape or ())
    return f"one {dtype}" if shape is None else f"a {sizes or '0-d'} array of {dtype}"


def aligned(size: int) -> Array:
    memory = np.empty(size + CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    return memory[start : start + size]


def dtype_named(name: str) -> np.dtype[Any]:
    """Returns one of NumPy's types, or a narrow float from `ml_dtypes`, which takes half a second to import."""
    return np.dtype(name if name in np.sctypeDict else getattr(import_module("ml_dtypes"), name, name))


def as_array(argument: Any) -> Array:
    """Returns a NumPy array or a PyTorch tensor as an array, without a copy."""
    if (torch := sys.modules.get("torch")) and isinstance(argument, torch.Tensor):
        if argument.numel():
            address_of(argument, span(argument.shape, argument.stride()))
        name = str(argument.dtype).removeprefix("torch.")
        integers = getattr(torch, f"int{8 * argument.element_size()}")  # NumPy lacks its narrow floats.
        return np.asarray(argument.detach().view(integers).numpy().view(dtype_named(name)))
    if not isinstance(argument, np.ndarray):
        raise TypeError(f"expected an array, not {type(argument).__name__}")
    return argument


def has_shape(array: Array, shape: Sequence[int | None]) -> bool:
    """Returns whether an array has a shape, in which None stands for any size."""
    return array.ndim == len(shape) and all(n in (None, m) for n, m in zip(shape, array.shape))


def has_elements(array: Array, dtype: np.dtype[Any]) -> bool:
    """Returns whether an array has an element type. Either sign will do for integers, since MLIR's have none."""
    return bool(array.dtype == dtype or (dtype.kind == "i" and array.dtype == np.dtype(f"u{dtype.itemsize}")))


@dataclass(frozen=True)
class Plain:
    """Passes a number, a vector or a struct by value."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...] = ()

    def pack(self, argument: Any) -> Array:
        if self.dtype.kind == "i":  # Integers have no sign, so 255 is a fine i8.
            given = np.asarray(argument)
            half = 1 << 8 * self.dtype.itemsize - 1
            if given.dtype.kind not in "biu" or int(given.min()) < -half or int(given.max()) >= 2 * half:
                raise TypeError(f"{argument!r} is not an integer of {8 * self.dtype.itemsize} bits")
            argument = given.astype(self.dtype)
        memory = np.array(argument, self.dtype, order="C")
        if memory.shape != self.shape or argument is None:
            raise TypeError(f"expected {f'the shape {self.shape}' if self.shape else 'one value'}")
        return memory

    def blank(self) -> Array:
        return np.zeros(self.shape, self.dtype)

    def unpack(self, memory: Array) -> Any:
        return memory if self.shape else memory.item()
