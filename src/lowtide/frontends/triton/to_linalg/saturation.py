"""Converts floats to integers as a GPU does."""

from lowtide.codegen.floats.libdevice import to_integer
from lowtide.dialects import types
from lowtide.dialects.core import Type
from lowtide.rewrite.terms import Term


def saturating_integer(x: Term, to: Type, *, signed: bool, is_nvidia: bool = True) -> Term:
    """Rounds toward zero, and clamps to the integer's range.

    NaN gives 0, except that NVIDIA gives the highest bit alone if either type has 64 bits.
    """
    has_64_bits = 64 in (types.bits(to), types.bits(x.type))
    if types.bits(x.type) < 32:
        x = x.convert("arith.extf", types.f32)
    whole = to_integer(x, to, signed=signed)
    return x.is_nan().choose(-1 << types.bits(to) - 1, whole) if is_nvidia and has_64_bits else whole
