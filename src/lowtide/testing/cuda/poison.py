"""Fills new memory with values that spoil any result which depends on them. Fresh pages would be zeros."""

import ctypes
from typing import Any

import torch

UNINITIALIZED = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
"""The names of the PyTorch functions that return memory without writing it."""
INTEGER_BYTE = 0x5A
"""As an index this is far out of bounds, where all ones would be -1, which kernels often take to mean "skip"."""


def fill(storage: Any, dtype: torch.dtype) -> None:
    """Writes NaN, True or a large integer. It runs no op, since the user may have overridden any of them."""
    if dtype.is_floating_point or dtype.is_complex:
        byte = 0x80 if str(dtype).endswith("fnuz") else 0xFF
    else:
        byte = 1 if dtype is torch.bool else INTEGER_BYTE
    ctypes.memset(storage.data_ptr(), byte, storage.nbytes())
