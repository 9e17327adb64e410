"""Max and average pooling, with fixed or adaptive windows, and their gradients."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import Any

import torch

from lowtide.dialects import types
from lowtide.frontends.pytorch.layouts import FLOATS, WIDE_FLOATS, Size, size_of
from lowtide.frontends.pytorch.lowerings.elements import compute, converted, reduce, scalar, widened, working
from lowtide.frontends.pytorch.lowerings.function import Function, require
from lowtide.frontends.pytorch.lowerings.scatters import scattered
from lowtide.frontends.pytorch.lowerings.table import Call, lowers
from lowtide.frontends.pytorch.lowerings.tensors import Tensor, count, gathered, generic, guarded, quotient
from lowtide.frontends.pytorch.lowerings.windows import Windows
from lowtide.rewrite.terms import Term


def _places(f: Function, sizes: Sequence[Size]) -> Tensor:
    """Numbers the elements of one image, as the indices of max pooling do."""
    return gathered(f, sizes, torch.int64, lambda at: _flat(f, at, sizes).cast(types.i64))


def _flat(f: Function, at: Sequence[Term], sizes: Sequence[Size]) -> Term:
    return sum((i * f.index(count(sizes[axis + 1 :])) for axis, i in enumerate(at)), f.index(0))


def _largest(taps: Tensor, places: Tensor, rank: int) -> list[Tensor]:
    """Follows PyTorch: the last NaN wins, or else the first largest element. A place of -1 is outside the image."""

    def step(x: Term, place: Term, best: Term, found: Term) -> list[Term]:
        x = widened(x, taps.dtype)
        is_better = (x > best) | x.is_nan()
        return [is_better.choose(x, best), (is_better | (found < 0)).choose(place, found)]

    dtypes = [working(taps.dtype), torch.int64]
    return generic(step, [taps, places], dtypes, range(taps.rank - rank, taps.rank), [-math.inf, -1])


def _max_pool(rank: int, op: Call, x: Tensor, *geometry: Any) -> list[Tensor]:
    windows, counts = Windows.of(rank, *geometry[:4]), op.shape[-rank:]
    reaches = zip(windows.padding, windows.dilations, x.shape[-rank:])
    require(all(not pad or op.f.is_natural(n - gap) for pad, gap, n in reaches), "a window may miss the image")
    return _largest(windows.over(x, counts, -math.inf), windows.over(_places(op.f, x.shape[-rank:]), counts, -1), rank)


def _max_pool_backward(rank: int, op: Call, slope: Tensor, x: Tensor, *settings: Any) -> Tensor:
    windows, sizes = Windows.of(rank, *settings[:4]), x.shape[-rank:]
    slopes, chosen = (windows.onto(_for_each_tap(each, windows), sizes) for each in (slope, settings[-1]))
    here = _places(op.f, sizes).reshape([*sizes, *[1] * rank])
    return reduce("sum", windows.taps(slopes), slopes, chosen, here, term=lambda x, i, j: i.equals(j).choose(x, 0))


def _for_each_tap(x: Tensor, windows: Windows) -> Tensor:
    return x.placed([*x.shape, *windows.kernel], range(x.rank))


def _divided(total: Tensor, windows: Windows, sizes: Sequence[Size], counts_padding: bool, divisor: Any) -> Tensor:
    """Divides by the number of elements in each window, which is less for one that hangs over the edge."""
    f, counts = total.f, total.shape[-windows.rank :]
    if divisor is not None:
        require(divisor != 0, "its divisor is zero")
        return compute(Term.__truediv__, total, scalar(f, divisor, working(total.dtype)))

    def divide(x: Term, *at: Term) -> Term:
        n = at[0].constant(1)
        for i, size, taps, stride, padding in zip(at, sizes, windows.kernel, windows.strides, windows.padding):
            low, high = (
                f.index(each).cast(types.i64) for each in ((-padding, size + padding) if counts_padding else (0, size))
            )
            start = i * stride - f.index(padding).cast(types.i64)
            n *= (start + f.index(taps).cast(types.i64)).at_most(high) - start.at_least(low)
        return x / converted(n, working(total.dtype))

    return compute(divide, total, *(Tensor.positions(f, counts, axis) for axis in range(windows.rank)))


def _average_pool(rank: int, op: Call, x: Tensor, *settings: Any) -> Tensor:
    windows = Windows.of(rank, *settings[:3])
    taps = windows.over(x, op.shape[-rank:])
    return _divided(reduce("sum", windows.taps(taps), taps).reshape(op.shape), windows, x.shape[-rank:], *settings[4:])


def _average_pool_backward(rank: int, op: Call, slope: Tensor, x: Tensor, *settings: Any) -> Tensor:
    windows, sizes = Windows.of(rank, *settings[:3]), x.shape[-rank:]
    taps = windows.onto(_for_each_tap(_divided(slope, windows, sizes, *settings[4:]), windows), sizes)
    return reduce("sum", windows.taps(taps), taps)


# Adaptive windows: window i of m, over n elements, goes from floor(i n / m) up to ceil((i + 1) n / m).


def _bounds(f: Function, i: Term, size: Size, windows: Size) -> tuple[Term, Term]:
    n, m = (f.index(each).cast(i.type) for each in (size, windows))
    return (i * n).apply("arith.divui", m), ((i + 1) * n + m - 1).apply("arith.divui", m)


def _adaptive_taps(x: Tensor, counts: Sequence[Size], outside: Any) -> Tensor:
    """Swapping the two lengths gives the windows that hold each element, so this serves the gradient too."""
    f, rank, nothing = x.f, len(counts), scalar(x.f, outside, x.dtype)
    sizes, first = x.shape[-rank:], x.rank - rank
    require(0 not in (*x.shape[1:], *sizes, *counts), "it has no elements")
    most = [quotient(n, m) + (0 if size_of(n % m) == 0 else 2) for n, m in zip(sizes, counts)]

    def element(at: list[Term]) -> Term:
        ends = [_bounds(f, *each) for each in zip(at[first:], sizes, counts)]
        places = [start + tap for (start, _), tap in zip(ends, at[-rank:])]
        tests = [place < stop for place, (_, stop) in zip(places, ends)]
        return guarded(tests, lambda: x.at([*at[:first], *places]), nothing.at([]))

    return gathered(f, [*x.shape[:first], *counts, *most], x.dtype, element)


def _per_element(total: Tensor, sizes: Sequence[Size]) -> Tensor:
    f, counts = total.f, total.shape[-len(sizes) :]

    def divide(x: Term, *at: Term) -> Term:
        lengths = [stop - start for start, stop in (_bounds(f, *each) for each in zip(at, sizes, counts))]
        return x / converted(math.prod(lengths[1:], start=lengths[0]), working(total.dtype))

    return compute(divide, total, *(Tensor.positions(f, counts, axis) for axis in range(len(sizes))))


def _adaptive_sum(x: Tensor, shape: Sequence[Size], rank: int) -> Tensor:
    return reduce("sum", range(x.rank, x.rank + rank), _adaptive_taps(x, shape[-rank:], 0)).reshape(shape)


def _adaptive_average(rank: int, op: Call, x: Tensor, _: Any) -> Tensor:
    return _per_element(_adaptive_sum(x, op.shape, rank), x.shape[-rank:])


def _adaptive_average_backward(rank: int, op: Call, slope: Tensor, x: Tensor) -> Tensor:
    return _adaptive_sum(_per_element(slope, x.shape[-rank:]), op.shape, rank)


def _adaptive_max(rank: int, op: Call, x: Tensor, _: Any) -> list[Tensor]:
    counts, places = op.shape[-rank:], _places(op.f, x.shape[-rank:])
    return _largest(_adaptive_taps(x, counts, -math.inf), _adaptive_taps(places, counts, -1), rank)


def _adaptive_max_backward(rank: int, op: Call, slope: Tensor, x: Tensor, chosen: Tensor) -> Tensor:
    slope, chosen, x = (each.around(each.rank - rank, each.rank) for each in (slope, chosen, x))
    return scattered(scalar(op.f, 0, x.dtype).expand(x.shape), chosen, slope, "sum")


_RULES: dict[str, Callable[..., Any]] = {
    "max_pool{}d_with_indices": _max_pool,
    "max_pool{}d_with_indices_backward": _max_pool_backward,
    "avg_pool{}d": _average_pool,
    "avg_pool{}d_backward": _average_pool_backward,
    "_adaptive_avg_pool{}d": _adaptive_average,
    "_adaptive_avg_pool{}d_backward": _adaptive_average_backward,
    "adaptive_max_pool{}d": _adaptive_max,
    "adaptive_max_pool{}d_backward": _adaptive_max_backward,
}
for (_pattern, _rule), _rank in product(_RULES.items(), (2, 3)):
    _name = _pattern.format(_rank)
    lowers(_name, gives=WIDE_FLOATS if _name.startswith("avg_pool3d") else FLOATS)(partial(_rule, _rank))
