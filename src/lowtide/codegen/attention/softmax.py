"""The arithmetic of an online softmax, on scalars or on vectors.

A row keeps the greatest score so far, its *top*, and the sum of exp(score - top). When a later tile raises the top,
whatever has been summed is multiplied by exp(old top - new top).
"""

import math

from lowtide.codegen.floats.vector_math.elementary import EXP2
from lowtide.dialects import types
from lowtide.rewrite.terms import Term

BIAS, MANTISSA = 127, 23


def weight(x: Term) -> Term:
    """Returns exp(x) for an x that is not positive. Nearly all results that would be subnormal, and so slow, are 0."""
    if types.bits(x.type) != 32:
        return x.apply("math.exp")
    x, rounder = x.at_least(-BIAS * math.log(2)), 1.5 * 2**MANTISSA + BIAS
    rounded = x.mul_add(1 / math.log(2), rounder)  # Its low bits are the biased exponent.
    fraction = x.mul_add(1 / math.log(2), rounder - rounded)
    return fraction.polynomial(EXP2) * (rounded.bits() << MANTISSA).bitcast(types.f32)


def shift(top: Term) -> Term:
    """Returns what is subtracted from a row's scores. A row that has seen no key yet then gets weights of zero."""
    return top.equals(-math.inf).choose(0.0, top)
