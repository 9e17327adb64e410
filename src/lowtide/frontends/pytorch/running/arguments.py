"""Makes sure that a tensor lies in memory as compiled code expects. Dynamo's guards see only to a graph's inputs."""

from typing import Any

import torch

from lowtide.errors import Error
from lowtide.runtime.arrays import NOWHERE, describe
from lowtide.runtime.storage import span


def conformed(x: Any, dtype: Any, shape: tuple[int, ...], strides: tuple[int, ...], origin: str) -> Any:
    """Returns the tensor with those strides, copied if need be."""
    if x.shape != shape or x.dtype is not dtype or not x.is_cpu:
        found = f"{describe(x.shape, x.dtype)} on {x.device}"
        raise Error(f"{origin} gave {found}, but when it was traced it gave {describe(shape, dtype)} on cpu")
    if x.stride() == strides and not x.is_neg():
        return x
    if x.is_neg() or any(size > 1 and have != want for size, have, want in zip(shape, x.stride(), strides)):
        distinct = tuple(slice(None if stride else 1) for stride in strides)
        copy = torch.empty_strided(shape, strides, dtype=dtype, device="cpu")
        copy[distinct] = x[distinct]
        return copy
    return x


def stand_in(x: Any, keep: list[Any]) -> int:
    """Returns an address for a tensor that has none. `keep` holds any memory that had to be allocated."""
    if not x.numel():
        return int(NOWHERE.ctypes.data)
    if not x._is_zerotensor():  # That is how autograd writes a gradient of zeros.
        raise Error(f"{describe(x.shape, x.dtype)} has no memory behind it")
    keep.append(torch.zeros(span(x.shape, x.stride()), dtype=x.dtype, device="cpu"))
    return int(keep[-1].data_ptr())


class Overlap(Exception):
    """An argument that compiled code would write in place shares memory with another."""


def check_apart(updated: int, *spans: tuple[int, int]) -> None:
    """Takes the address and size of each argument, those that are updated first. Dynamo checks only the first call."""
    end = written_end = 0
    for start, size, is_written in sorted((*each, n < updated) for n, each in enumerate(spans) if each[1] > 0):
        if start < (end if is_written else written_end):
            raise Overlap
        end, written_end = max(end, start + size), start + size if is_written else written_end
