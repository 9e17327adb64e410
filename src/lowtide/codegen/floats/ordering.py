"""Maps floats to signed integers that are in the same order, with -0 before 0."""

from lowtide.dialects import types
from lowtide.dialects.core import Type
from lowtide.intervals import Interval
from lowtide.rewrite.terms import Term


def _flipped(bits: Term) -> Term:
    """Reverses the order of the negative numbers, whose bits hold a magnitude. This is its own inverse."""
    width = types.bits(bits.type)
    return bits ^ (bits.apply("arith.shrsi", width - 1) >> 1)


def to_key(x: Term, *, nan_is_last: bool) -> Term:
    limits = Interval.signed(types.bits(x.type))
    return x.is_nan().choose(limits.high if nan_is_last else limits.low, _flipped(x.bits()))


def from_key(key: Term, element: Type) -> Term:
    return _flipped(key).bitcast(element)
