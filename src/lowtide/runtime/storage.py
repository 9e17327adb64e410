"""Finds the memory behind a PyTorch tensor. Many kinds have a shape and an address, but no values there."""

from collections.abc import Sequence
from typing import Any


def span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """Returns the number of elements from a strided tensor's first to its last."""
    return 0 if 0 in shape else 1 + sum((size - 1) * stride for size, stride in zip(shape, strides))


def storage_of(tensor: Any) -> tuple[int, int]:
    """Returns the address and size of the memory that holds a PyTorch tensor's values, or raises a TypeError."""
    if not tensor.is_cpu:
        raise TypeError(f"it is on the device '{tensor.device}', not on the CPU")
    if tensor.is_neg():
        raise TypeError("it is a view whose values are the negatives of its memory; call resolve_neg() on it")
    storage = tensor.untyped_storage()
    start, size = storage.data_ptr(), storage.nbytes()
    if size and not start:
        raise TypeError(f"it is a {type(tensor).__name__} with no memory behind it")
    return start, size


def address_of(tensor: Any, elements: int) -> int:
    """Returns a PyTorch tensor's address, having checked that its storage has that many elements from there on."""
    start, size = storage_of(tensor)
    address: int = tensor.data_ptr()
    if not start <= address <= start + size - elements * tensor.itemsize:
        raise TypeError(f"its elements lie outside its storage, which has {size} bytes")
    return address
