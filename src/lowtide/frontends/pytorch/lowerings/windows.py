"""Sliding windows over a tensor's last axes, as convolutions and pooling use them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lowtide.frontends.pytorch.layouts import Size, for_each_axis, size_of
from lowtide.frontends.pytorch.lowerings.elements import scalar
from lowtide.frontends.pytorch.lowerings.table import static
from lowtide.frontends.pytorch.lowerings.tensors import Subscript, Tensor, gathered, guarded, quotient
from lowtide.frontends.pytorch.lowerings.views import padded
from lowtide.rewrite.terms import Term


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
        """Does the reverse of `over`: for each element, gives what the windows hold at the taps that may fall on it.

        Without dilation, those are one in every `stride` taps, from the element's phase on.
        """
        f, first, nothing = taps.f, taps.rank - 2 * self.rank, scalar(taps.f, outside, taps.dtype)
        steps = [stride if dilation == 1 else 1 for stride, dilation in zip(self.strides, self.dilations)]

        def element(at: list[Term]) -> Term:
            places, chosen, tests = [], [], []
            for axis, step in enumerate(steps):
                stride, length, n = self.strides[axis], self.kernel[axis], at[first + self.rank + axis]
                start = at[first + axis] + f.index(self.padding[axis])
                if step == stride:
                    places.append(start.apply("arith.divui", stride) - n * self.dilations[axis])
                    chosen.append(start.apply("arith.remui", stride) + n * stride)
                    tests += [] if size_of(length % stride) == 0 else [chosen[-1] < f.index(length)]
                else:
                    start -= n * self.dilations[axis]
                    places.append(start.apply("arith.divui", stride))
                    chosen.append(n)
                    tests.append(start.apply("arith.remui", stride).equals(0))
                tests.append(places[-1].compare("ult", f.index(taps.shape[first + axis])))
            return guarded(tests, lambda: taps.at([*at[:first], *places, *chosen]), nothing.at([]))

        counts = [quotient(length + step - 1, step) for length, step in zip(self.kernel, steps)]
        return gathered(f, [*taps.shape[:first], *sizes, *counts], taps.dtype, element)

    def taps(self, x: Tensor) -> range:
        """Returns the axes of the taps in a result of `over` or `onto`."""
        return range(x.rank - self.rank, x.rank)
