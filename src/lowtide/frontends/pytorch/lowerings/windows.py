"""Sliding windows over a tensor's last axes, as convolutions and pooling use them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lowtide.frontends.pytorch.layouts import Size
from lowtide.frontends.pytorch.lowerings.elements import scalar
from lowtide.frontends.pytorch.lowerings.table import static
from lowtide.frontends.pytorch.lowerings.tensors import Subscript, Tensor, gathered, guarded
from lowtide.frontends.pytorch.lowerings.views import padded
from lowtide.rewrite.terms import Term


def for_each_axis(setting: Sequence[Any] | int, rank: int) -> list[Any]:
    listed = [setting] if isinstance(setting, int) else [*setting]
    return listed * rank if len(listed) == 1 else listed


@dataclass(frozen=True)
class Windows:
    """Along each axis, tap k of window i is the element at `i * stride + k * dilation - padding`."""

    kernel: Sequence[Size]
    strides: Sequence[int]
    padding: Sequence[Size]
    dilations: Sequence[int]

    @staticmethod
    def of(rank: int, kernel: Any, strides: Any, padding: Any, dilations: Any = 1) -> "Windows":
        windows = Windows(*(for_each_axis(each, rank) for each in (kernel, strides or kernel, padding, dilations)))
        static(*windows.strides, *windows.dilations)
        return windows

    @property
    def rank(self) -> int:
        return len(self.kernel)

    def over(self, x: Tensor, counts: Sequence[Size], outside: Any = 0) -> Tensor:
        """Replaces the last axes by those of the windows and then those of the taps."""
        first = x.rank - self.rank
        steps = zip(counts, self.strides, self.kernel, self.dilations)
        spans = [(n - 1) * stride + (taps - 1) * dilation + 1 for n, stride, taps, dilation in steps]

        def subscript(axis: int) -> Subscript:
            if axis < first:
                return ((axis, 1),)
            return (axis, self.strides[axis - first]), (axis + self.rank, self.dilations[axis - first])

        covered = padded(x, [*[0] * first, *self.padding], [*x.shape[:first], *spans], outside)
        return covered.renumbered([*x.shape[:first], *counts, *self.kernel], subscript)

    def onto(self, taps: Tensor, sizes: Sequence[Size], outside: Any = 0) -> Tensor:
        """Does the reverse of `over`: for each element and tap, gives what the window that has it there holds."""
        f, first, nothing = taps.f, taps.rank - 2 * self.rank, scalar(taps.f, outside, taps.dtype)

        def element(at: list[Term]) -> Term:
            places, tests = [], []
            for axis, stride, padding, dilation in zip(
                range(first, taps.rank), self.strides, self.padding, self.dilations
            ):
                start = at[axis] + f.index(padding) - at[axis + self.rank] * dilation
                places.append(start.apply("arith.divui", stride))
                tests.append(places[-1].compare("ult", f.index(taps.shape[axis])))
                tests += [start.apply("arith.remui", stride).equals(0)] if stride > 1 else []
            return guarded(tests, lambda: taps.at([*at[:first], *places, *at[-self.rank :]]), nothing.at([]))

        return gathered(f, [*taps.shape[:first], *sizes, *self.kernel], taps.dtype, element)

    def taps(self, x: Tensor) -> range:
        """Returns the axes of the taps in a result of `over` or `onto`."""
        return range(x.rank - self.rank, x.rank)
