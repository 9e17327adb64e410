"""Calls a function on tensors. `abi.Routine` has the other side."""

import ctypes
import struct
import sys
import weakref
from collections.abc import Callable, Mapping
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from lowtide.errors import Error
from lowtide.float_modes import default_modes
from lowtide.runtime.abi import Parameter, TensorCode
from lowtide.runtime.calls import Array, Pickled, Plain, as_array, has_elements, has_shape
from lowtide.runtime.kernel import Support
from lowtide.runtime.routines import NOWHERE, Native, aligned, describe, words
from lowtide.runtime.storage import address_of
from lowtide.target import CACHE_LINE

_free = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(("free", ctypes.CDLL(None)))
ALIGNED_FROM = 1 << 14
"""The size from which a result starts on a cache line."""


def _address(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


def _byte_count(parameter: Parameter) -> int:
    """Returns the size of a value of a static shape, or 0 for any other."""
    return parameter.count * np.dtype(parameter.dtype).itemsize


class _Passing:
    """Says how the values of one parameter are passed in or out."""

    def __init__(self, parameter: Parameter) -> None:
        self.shape, self.dtype, self.is_dynamic = parameter.shape, np.dtype(parameter.dtype), parameter.is_dynamic
        self.size = _byte_count(parameter)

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
        if not has_shape(array, self.shape) or not has_elements(array, self.dtype):
            raise TypeError(f"it is {describe(array.shape, array.dtype)}")
        keep.append(np.require(array, requirements=["C", "A"]) if array.size else NOWHERE)
        return [_address(keep[-1]), *(m for n, m in zip(self.shape, array.shape) if n is None)]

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
            address, *shape = memory.tolist()
            owner = (ctypes.c_uint8 * (prod(shape) * self.dtype.itemsize)).from_address(address)
            weakref.finalize(owner, _free, address).atexit = False
            memory = np.frombuffer(memoryview(owner), self.dtype).reshape(shape)
        if torch is None or self.torch_dtype is None:
            return memory
        return torch.from_numpy(memory.view(f"i{self.dtype.itemsize}")).view(self.torch_dtype)


@default_modes()
def prepare(name: str, code: TensorCode, resources: Mapping[str, bytes], support: Support) -> tuple[Array, list[int]]:
    """Runs the routine that prepares the constants, and returns the memory with its results and the offset of each."""
    offsets = [0]
    for parameter in code.prepare.outputs if code.prepare else ():
        offsets.append(offsets[-1] + -(-max(_byte_count(parameter), 1) // CACHE_LINE) * CACHE_LINE)
    memory = aligned(offsets.pop())
    if code.prepare:
        if missing := [each for each in code.constants if isinstance(each, str) and each not in resources]:
            raise Error(f"{name} cannot run without the bytes of the resource {missing[0]}")
        contents = (resources[each] if isinstance(each, str) else each for each in code.constants)
        slots = [_address(np.frombuffer(content, np.uint8)) for content in contents]
        Native(name, code.prepare, support)(words([*slots, *(_address(memory) + offset for offset in offsets)]))
    return memory, offsets


class TensorFunction(Pickled):
    """Calls a compiled function. Its results are PyTorch tensors if an argument is one, and otherwise NumPy arrays."""

    def __init__(self, name: str, code: TensorCode, resources: Mapping[str, bytes], support: Support) -> None:
        self._constants, offsets = prepare(name, code, resources, support)
        self._prepared = [_address(self._constants) + offset for offset in offsets]
        self.name, self._native = name, Native(name, code.main, support)
        self.inputs, self.outputs = code.main.inputs[: len(code.main.inputs) - len(offsets)], code.main.outputs
        self._in, self._out = ([*map(_Passing, side)] for side in (self.inputs, self.outputs))
        self._pack: Callable[..., bytes] = struct.Struct(
            f"{sum(1 + (each.shape or ()).count(None) for each in code.main.inputs) + len(self.outputs)}Q"
        ).pack

    def __call__(self, *arguments: Any) -> Any:
        if len(arguments) != len(self._in):
            raise Error(f"{self.name} takes {len(self._in)} arguments, not {len(arguments)}")
        slots, keep, module, torch = list[int](), list[Any](), sys.modules.get("torch"), None
        for number, (passing, x) in enumerate(zip(self._in, arguments)):
            try:
                if module and isinstance(x, module.Tensor):
                    torch, x = module, x.resolve_neg() if x.is_neg() else x
                    if (
                        passing.size
                        and x.dtype is passing.torch_dtype
                        and x.shape == passing.shape
                        and x.is_contiguous()
                    ):
                        keep.append(x)
                        slots.append(address_of(x, x.numel()))
                        continue
                slots += passing.slots(x, keep)
            except (TypeError, ValueError, OverflowError, RuntimeError) as error:
                raise Error(
                    f"{self.name}: argument {number} must be {describe(passing.shape, passing.dtype)}; {error}"
                ) from None
        slots += self._prepared
        results = []
        for passing in self._out:
            if torch and passing.size and passing.shape is not None and passing.torch_dtype:
                results.append(result := torch.empty(passing.shape, dtype=passing.torch_dtype, device="cpu"))
                slots.append(result.data_ptr())
                if not slots[-1]:
                    raise Error(f"{self.name} cannot run while PyTorch makes tensors with no memory behind them")
            else:
                results.append(result := passing.blank())
                slots.append(_address(result))
        self._native(self._pack(*slots))
        results = [each.result(x, torch) if isinstance(x, np.ndarray) else x for each, x in zip(self._out, results)]
        return tuple(results) if len(results) > 1 else next(iter(results), None)
