"""Calls a function on tensors. `abi.Routine` has the other side."""

import struct
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from lowtide.errors import Error
from lowtide.float_modes import default_modes
from lowtide.runtime.abi import TensorCode
from lowtide.runtime.arrays import Array, aligned, describe
from lowtide.runtime.calls import Pickled
from lowtide.runtime.kernel import Support
from lowtide.runtime.passing import Passing, address, byte_count
from lowtide.runtime.routines import Native, words
from lowtide.runtime.storage import address_of
from lowtide.target import CACHE_LINE


@default_modes()
def prepare(
    name: str, code: TensorCode, resources: Mapping[str, bytes | memoryview], support: Support
) -> tuple[Array, list[int]]:
    """Runs the routine that prepares the constants, and returns the memory with its results and the offset of each."""
    offsets = [0]
    for parameter in code.prepare.outputs if code.prepare else ():
        offsets.append(offsets[-1] + -(-max(byte_count(parameter), 1) // CACHE_LINE) * CACHE_LINE)
    memory = aligned(offsets.pop())
    if code.prepare:
        if missing := [each for each in code.constants if isinstance(each, str) and each not in resources]:
            raise Error(f"{name} cannot run without the bytes of the resource {missing[0]}")
        contents = (resources[each] if isinstance(each, str) else each for each in code.constants)
        slots = [address(np.frombuffer(content, np.uint8)) for content in contents]
        Native(name, code.prepare, support)(words([*slots, *(address(memory) + offset for offset in offsets)]))
    return memory, offsets


class TensorFunction(Pickled):
    """Calls a compiled function. Its results are PyTorch tensors if an argument is one, and otherwise NumPy arrays."""

    def __init__(self, name: str, code: TensorCode, resources: Mapping[str, bytes], support: Support) -> None:
        self._constants, offsets = prepare(name, code, resources, support)
        self._prepared = [address(self._constants) + offset for offset in offsets]
        self.name, self._native = name, Native(name, code.main, support)
        self.inputs, self.outputs = code.main.inputs[: len(code.main.inputs) - len(offsets)], code.main.outputs
        self._in, self._out = ([*map(Passing, side)] for side in (self.inputs, self.outputs))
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
                slots.append(address(result))
        self._native(self._pack(*slots))
        results = [each.result(x, torch) if isinstance(x, np.ndarray) else x for each, x in zip(self._out, results)]
        return tuple(results) if len(results) > 1 else next(iter(results), None)
