"""Passes NumPy arrays and PyTorch tensors to a function on tensors, and takes its results."""

import ctypes
import sys
import weakref
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from lowtide.runtime.abi import Parameter
from lowtide.runtime.arrays import (
    NOWHERE,
    Array,
    Plain,
    aligned,
    as_array,
    describe,
    dtype_named,
    has_elements,
    has_shape,
)

_free = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(("free", ctypes.CDLL(None)))
ALIGNED_FROM = 1 << 14
"""The size from which a result starts on a cache line."""


def address(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


def byte_count(parameter: Parameter) -> int:
    """Returns the size of a value of a static shape, or 0 for any other."""
    return parameter.count * dtype_named(parameter.dtype).itemsize


class Passing:
    """Says how the values of one parameter are passed in or out."""

    def __init__(self, parameter: Parameter, has_sign: bool = False) -> None:
        self.has_sign = has_sign
        self.shape, self.dtype, self.is_dynamic = parameter.shape, dtype_named(parameter.dtype), parameter.is_dynamic
        self.size = byte_count(parameter)

    @cached_property
    def torch_dtype(self) -> Any:
        return getattr(sys.modules["torch"], self.dtype.name, None)

    def slots(self, argument: Any, keep: list[Any]) -> list[int]:
        """Returns the slots for an argument, and adds any copy that had to be made to `keep`, so that it
        outlives the call.
        """
        if self.shape is None:
            return [int.from_bytes(Plain(self.dtype).pack(argument).tobytes(), sys.byteorder)]
        array = np.asarray(argument) if isinstance(argument, np.generic) else as_array(argument)
        is_right_type = array.dtype == self.dtype if self.has_sign else has_elements(array, self.dtype)
        if not has_shape(array, self.shape) or not is_right_type:
            raise TypeError(f"it is {describe(array.shape, array.dtype)}")
        keep.append(np.require(array, requirements=["C", "A"]) if array.size else NOWHERE)
        return [address(keep[-1]), *(m for n, m in zip(self.shape, array.shape) if n is None)]

    def blank(self) -> Array:
        if self.is_dynamic:
            return np.empty(1 + len(self.shape or ()), np.int64)
        if self.size < ALIGNED_FROM:
            return np.empty(self.shape or (), self.dtype)
        return aligned(self.size).view(self.dtype).reshape(self.shape)

    def result(self, memory: Array, torch: Any) -> Any:
        if self.shape is None:
            return memory.item()
        if self.is_dynamic:
            start, *shape = memory.tolist()
            owner = (ctypes.c_uint8 * (prod(shape) * self.dtype.itemsize)).from_address(start)
            weakref.finalize(owner, _free, start).atexit = False
            memory = np.frombuffer(memoryview(owner), self.dtype).reshape(shape)
        if torch is None or self.torch_dtype is None:
            return memory
        return torch.from_numpy(memory.view(f"i{self.dtype.itemsize}")).view(self.torch_dtype)
