"""Converts floats to integers as a GPU does."""

from lowtide.dialects import types
from lowtide.dialects.core import Type
from lowtide.rewrite.terms import Term


def saturating_integer(x: Term, to: Type, *, signed: bool, is_nvidia: bool = True) -> Term:
    """Rounds toward zero, and clamps to the integer's range.

    NaN gives 0, except that NVIDIA gives the highest bit alone if either type has 64 bits.
    """
    bits = types.bits(to)
    top_bit = -1 << bits - 1
    nan = top_bit if is_nvidia and 64 in (bits, types.bits(x.type)) else 0
    if types.bits(x.type) < 32:
        x = x.convert("arith.extf", types.f32)
    low, high = (float(top_bit), -float(top_bit)) if signed else (0.0, 2.0**bits)
    inside = x.at_least(low).convert("arith.fptosi" if signed else "arith.fptoui", to)
    return x.is_nan().choose(nan, (x >= high).choose(~top_bit if signed else -1, inside))
