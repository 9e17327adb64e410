"""Converts Triton's own fp8 format. MLIR has no type for it, so each back end does this in the front end.

It is an f16 without the top bit of the exponent and the low seven bits of the mantissa.
"""

from typing import Any

import triton.language as tl

LARGEST = 0x3F00
"""These are the bits of 1.75 as an f16. Larger numbers saturate, as on a GPU."""


def convert(x: Any, to: Any, rounding: Any, _semantic: Any) -> Any:
    s = _semantic

    def number(value: int) -> Any:
        return s.scalar_constant(value, tl.uint16)

    if x.dtype.is_fp8e4b15():
        byte = s.cast(s.bitcast(x, tl.uint8), tl.uint16)
        shifted = s.shl(s.cast(s.add(byte, s.and_(byte, number(0x80)), False), tl.uint16), number(7))
        return s.cast(s.bitcast(shifted, tl.float16), to.scalar)
    half = s.bitcast(s.cast(x, tl.float16, "rtz" if x.dtype.primitive_bitwidth > 16 else None), tl.uint16)
    size = s.minimum(s.and_(half, number(0x7FFF)), number(LARGEST), tl.PropagateNan.NONE)
    rounded = s.lshr(s.add(size, number(0x40), False), number(7))
    byte = s.or_(rounded, s.lshr(s.and_(half, number(0x8000)), number(8)))
    return s.bitcast(s.cast(byte, tl.uint8), to.scalar)
