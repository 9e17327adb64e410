"""Floats of fewer than 32 bits (bf16, f16, fp8), which CPUs store but do not compute with.

Three passes take them away: `arithmetic` computes in f32, `storage` keeps them as integers, and
`conversions` spells out the widening and rounding that is left in between.
"""

from lowtide.codegen.floats.narrow_floats.arithmetic import widen_arithmetic
from lowtide.codegen.floats.narrow_floats.storage import store_as_integers

__all__ = ["store_as_integers", "widen_arithmetic"]
