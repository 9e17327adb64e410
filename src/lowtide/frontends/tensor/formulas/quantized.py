"""Recognises quantized tensors, which are small integer *levels* with a scale and perhaps a zero point.

    w[n, k] = (float(levels[n, k]) - float(zero[n, k div 32])) * scale[n, k div 32]

Such a formula is cheap, and wider than what it reads. So it is never stored, and whoever reads it widens the levels.
"""

from dataclasses import dataclass

from lowtide.dialects import types
from lowtide.frontends.tensor.formulas.indices import count, estimate
from lowtide.frontends.tensor.formulas.integers import interval_of, resized
from lowtide.frontends.tensor.formulas.nodes import Formula, apply, constant, cost, in_order, number_of
from lowtide.frontends.tensor.formulas.stages import TensorFormula
from lowtide.intervals import Interval

_WIDENING = frozenset(
    f"arith.{name}"
    for name in ("addf", "subf", "mulf", "extf", "truncf", "sitofp", "uitofp", "extsi", "extui", "addi", "subi")
)
CHEAP = 16
"""Widening the levels, or taking them out of their bytes, may cost this much."""
LEAST_GROUP = 8
"""At least this many levels share a scale."""


def is_level(x: Formula) -> bool:
    return types.is_integer(x.type) and 1 < types.bits(x.type) <= 8


def parts_of(root: Formula) -> list[Formula]:
    """Returns the levels, scales and other values that a formula only widens, shifts and scales."""
    widening = in_order([root], lambda x: x.kind in _WIDENING and not (is_level(x) and x.kind != "arith.subi"))
    return [*dict.fromkeys(x for each in widening for x in each.operands if x not in widening)] or [root]


def is_extracted(x: Formula) -> bool:
    """Returns whether a level is cheaply taken from stored integers, and so need not be stored itself."""
    return cost(x) <= CHEAP and not any(types.is_float(each.type) for each in in_order([x]))


def is_nibble(x: Formula) -> bool:
    return is_level(x) and interval_of(x).nibble() is not None


def is_dequantized(tensor: TensorFormula) -> bool:
    if not types.is_float(tensor.formula.type):
        return False
    parts, most = parts_of(tensor.formula), estimate(count(tensor.loops)) // LEAST_GROUP
    others = [x for x in parts if not is_level(x) and x.kind != "constant"]
    return (
        any(map(is_level, parts))
        and all(x.kind == "load" and estimate(x.data.count) <= most for x in others)
        and len(in_order([tensor.formula], lambda x: x not in parts)) <= CHEAP
    )


@dataclass(frozen=True)
class Scaled:
    """Stands for `float(whole) * scale`, in which `whole` is an i32 that is computed exactly."""

    whole: Formula
    scale: Formula | None = None


def as_scaled(x: Formula) -> Scaled | None:
    """Returns an i32 or f32 formula as a small whole number with a scale, or None if it is not one."""
    if x.type == types.i32:
        return Scaled(x) if interval_of(x).within(Interval.signed(16)) else None
    if x.type != types.f32:
        return None
    pairs = [x.operands, x.operands[::-1]] if x.kind == "arith.mulf" else [(x, None)]
    return next((Scaled(whole, scale) for y, scale in pairs if (whole := _as_whole(y))), None)


def _as_whole(x: Formula, depth: int = 0) -> Formula | None:
    if x.kind in ("arith.sitofp", "arith.uitofp") and types.bits(x.operands[0].type) <= 32:
        whole = resized(x.operands[0], types.i64, signed=x.kind == "arith.sitofp")
        return resized(whole, types.i32) if interval_of(whole).within(Interval.signed(16)) else None
    if isinstance(number := number_of(x), float):
        return constant(number, types.i32) if number.is_integer() and abs(number) < 1 << 15 else None
    if x.kind not in ("arith.addf", "arith.subf") or depth > 1:
        return None
    first, second = (_as_whole(each, depth + 1) for each in x.operands)
    if first is None or second is None:
        return None
    return first if interval_of(second) == (0, 0) else apply(x.kind[:-1] + "i", types.i32, first, second)
