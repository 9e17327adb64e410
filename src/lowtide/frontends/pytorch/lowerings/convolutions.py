"""Convolutions of any rank, with groups, and their two gradients. A transposed one is the gradient of a plain one.

Every product here has the axes (batch, group, output channel, input channel, places..., taps...).
"""

from collections.abc import Sequence
from typing import Any

from lowtide.frontends.pytorch.layouts import FLOATS, Size
from lowtide.frontends.pytorch.lowerings.choices import if_finite
from lowtide.frontends.pytorch.lowerings.elements import compute, reduce
from lowtide.frontends.pytorch.lowerings.function import require
from lowtide.frontends.pytorch.lowerings.products import contract
from lowtide.frontends.pytorch.lowerings.table import Call, lowers, same_dtype
from lowtide.frontends.pytorch.lowerings.tensors import Tensor, quotient
from lowtide.frontends.pytorch.lowerings.views import flipped
from lowtide.frontends.pytorch.lowerings.windows import Windows
from lowtide.rewrite.terms import Term

BATCH, GROUPS, OUTPUTS, INPUTS = range(4)


def _as_inputs(x: Tensor, groups: Size) -> Tensor:
    return x.reshape([x.shape[0], groups, 1, quotient(x.shape[1], groups), *x.shape[2:]])


def _as_outputs(y: Tensor, groups: Size) -> Tensor:
    return y.reshape([y.shape[0], groups, quotient(y.shape[1], groups), 1, *y.shape[2:], *[1] * (y.rank - 2)])


def _as_weights(w: Tensor, groups: Size) -> Tensor:
    return w.reshape([1, groups, quotient(w.shape[0], groups), w.shape[1], *[1] * (w.rank - 2), *w.shape[2:]])


def _channels_last(summed: Sequence[int], channels: int, x: Tensor, w: Tensor) -> Tensor:
    """Contracts with the result's channels innermost, which makes them the columns even if there is only one tap."""
    order = [*(axis for axis in range(x.rank) if axis not in (GROUPS, channels)), GROUPS, channels]
    product = contract([*map(order.index, summed)], x.permute(order), w.permute(order))
    return product.permute([*map(order.index, range(x.rank))])


def _forward(x: Tensor, w: Tensor, windows: Windows, groups: Size, counts: Sequence[Size]) -> Tensor:
    taps = windows.over(_as_inputs(x, groups), counts)
    return _channels_last([INPUTS, *windows.taps(taps)], OUTPUTS, taps, _as_weights(w, groups))


def _unless_padding(x: Term, w: Term) -> Term:
    return x * x.bits().equals(x.constant(-0.0).bits()).choose(0.0, w)


def _mirrored(y: Tensor, w: Tensor, windows: Windows, groups: Size, sizes: Sequence[Size]) -> Tensor:
    """Convolves with flipped weights. The padding that this adds is not the layer's, so it must not make a NaN."""
    padding = [(k - 1) * d - p for k, d, p in zip(windows.kernel, windows.dilations, windows.padding)]
    mirrored = Windows(windows.kernel, windows.strides, padding, windows.dilations)
    summed = [OUTPUTS, *range(INPUTS + 1 + windows.rank, INPUTS + 1 + 2 * windows.rank)]

    def factors(y: Tensor, outside: float = 0) -> tuple[Tensor, Tensor]:
        outputs = _as_outputs(y, groups)
        taps = mirrored.over(outputs.reshape(outputs.shape[: -windows.rank]), sizes, outside)
        return taps, _as_weights(flipped(w, range(2, w.rank)), groups)

    def skipping_padding(y: Tensor) -> Tensor:
        """Pads with -0, which adding +0 has removed from the image. That costs less than reading a mask."""
        return reduce("sum", summed, *factors(compute(lambda x: x + 0.0, y, dtype=y.dtype), -0.0), term=_unless_padding)

    if all(each == 0 for each in padding) and tuple(sizes) == y.shape[2:]:
        return _channels_last(summed, INPUTS, *factors(y))
    if w.shape[0] == groups:  # A depthwise window is no matrix product, and a choice would slow it more.
        return skipping_padding(y)
    pixels = y.moved(1, y.rank - 1)  # What a branch reads is stored, here in the order that the product wants.
    stored = Tensor.of(y.f, pixels.stored(), y.dtype, pixels.shape).moved(y.rank - 1, 1)
    shape = (y.shape[0], groups, 1, w.shape[1], *sizes, *[1] * windows.rank)
    return if_finite(
        w, shape, lambda: _channels_last(summed, INPUTS, *factors(stored)), lambda: skipping_padding(stored)
    )


def _toward_input(y: Tensor, w: Tensor, windows: Windows, groups: Size, sizes: Sequence[Size]) -> Tensor:
    """With strides of 1 this is a convolution too. Otherwise each window's share is computed, and then gathered."""
    if all(stride == 1 for stride in windows.strides):
        return _mirrored(y, w, windows, groups, sizes)
    taps = windows.onto(_channels_last([OUTPUTS], INPUTS, _as_outputs(y, groups), _as_weights(w, groups)), sizes)
    return reduce("sum", windows.taps(taps), taps)


def _toward_weights(x: Tensor, y: Tensor, windows: Windows, groups: Size) -> Tensor:
    taps = windows.over(_as_inputs(x, groups), y.shape[2:])
    return contract([BATCH, *range(INPUTS + 1, INPUTS + 1 + windows.rank)], taps, _as_outputs(y, groups))


def _windows(x: Tensor, w: Tensor, strides: Any, padding: Any, dilations: Any) -> Windows:
    require(x.rank == w.rank and 0 not in (*x.shape, *w.shape), "it has no batch, or no elements")
    return Windows.of(w.rank - 2, w.shape[2:], strides, padding, dilations)


@lowers("convolution", gives=FLOATS)
def convolution(op: Call, x: Tensor, w: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    same_dtype(x, w, bias)
    *geometry, is_transposed, _, groups = settings
    windows = _windows(x, w, *geometry)
    y = (_toward_input if is_transposed else _forward)(x, w, windows, groups, op.shape[2:]).reshape(op.shape)
    return compute(Term.__add__, y, bias.reshape([*bias.shape, *[1] * windows.rank]), dtype=op.dtype) if bias else y


@lowers("convolution_backward", gives=FLOATS)
def convolution_backward(op: Call, slope: Tensor, x: Tensor, w: Tensor, *settings: Any) -> Sequence[Tensor | None]:
    _, *geometry, is_transposed, _, groups, _ = settings
    windows, pair = _windows(x, w, *geometry), (slope, x) if is_transposed else (x, slope)
    back = _forward if is_transposed else _toward_input
    return (
        back(slope, w, windows, groups, x.shape[2:]) if op.wants(0) else None,
        _toward_weights(*pair, windows, groups) if op.wants(1) else None,
        reduce("sum", [0, *range(2, x.rank)], slope) if op.wants(2) else None,
    )
