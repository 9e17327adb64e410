"""Describes the elements of a strided array: for the monitor to test stores against, and for messages."""

from dataclasses import dataclass
from typing import Any

from lowtide.buffers import Buffer
from lowtide.runtime.checked.layout import MAX_LEVELS


@dataclass(frozen=True)
class View:
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """The strides, in elements."""
    itemsize: int

    @staticmethod
    def of(argument: Any) -> "View | None":
        """Returns the view of a tensor or buffer, or None for anything else, such as a bare address."""
        if isinstance(argument, Buffer):
            strides = tuple(stride // argument.element_size() for stride in argument.array.strides)
        elif hasattr(argument, "is_nested") and not argument.is_nested:
            strides = argument.stride()
        elif type(argument).__name__ == "TensorWrapper":  # From `triton.reinterpret`.
            return View.of(argument.base)
        else:
            return None
        return View(argument.data_ptr(), tuple(argument.shape), strides, argument.element_size())

    @property
    def lowest(self) -> int:
        return self.address + self.itemsize * sum((n - 1) * min(step, 0) for n, step in zip(self.shape, self.strides))

    def rows(self) -> tuple[int, list[tuple[int, int]]]:
        """Returns the bytes in a contiguous row, and each level of rows as a byte step and a count, outermost first.

        Axes that interleave, as those of `unfold` can, count as one row with their gaps.
        """
        if 0 in self.shape:
            return 0, []
        row = span = self.itemsize
        levels: list[tuple[int, int]] = []
        for step, count in sorted((abs(step) * self.itemsize, n) for n, step in zip(self.shape, self.strides)):
            if step == 0 or count == 1:
                continue
            is_apart = step > span or (step == span and bool(levels))
            span += step * (count - 1)
            if is_apart and len(levels) < MAX_LEVELS:
                levels.insert(0, (step, count))
            else:
                row, levels = span, []
        return row, levels

    def index(self, address: int) -> tuple[int, ...] | None:
        """Returns the index of the element at an address, or None if the view has none there."""
        rest, index = (address - self.lowest) // self.itemsize, [0] * len(self.shape)
        if rest < 0 or 0 in self.shape:
            return None
        for axis in sorted(range(len(index)), key=lambda axis: -abs(self.strides[axis])):
            if step := self.strides[axis]:
                count = min(rest // abs(step), self.shape[axis] - 1)
                rest -= count * abs(step)
                index[axis] = count if step > 0 else self.shape[axis] - 1 - count
        return None if rest else tuple(index)

    def offset(self, address: int) -> int:
        """Returns how many elements an address is from the pointer that the kernel got."""
        return (address - self.address) // self.itemsize
