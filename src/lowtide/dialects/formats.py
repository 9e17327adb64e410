"""The layout of a narrow float, worked out from how its type stores a few numbers."""

import math
from dataclasses import dataclass
from functools import cache

from lowtide.dialects import types
from lowtide.dialects.arith import from_bits, to_bits
from lowtide.dialects.core import Type

F32_MANTISSA, F32_BIAS = 23, 127


@dataclass(frozen=True)
class Format:
    width: int
    mantissa: int
    bias: int
    largest: int
    """The bits of the largest finite number."""
    has_infinity: bool
    nan: int

    @staticmethod
    @cache
    def of(type: Type) -> "Format":
        width, one = types.bits(type), to_bits(1.0, type)
        mantissa = (to_bits(2.0, type) - one).bit_length() - 1
        largest = next(bits for bits in range((1 << width - 1) - 1, 0, -1) if math.isfinite(from_bits(bits, type)))
        has_infinity = math.isinf(from_bits(largest + 1, type))
        return Format(width, mantissa, one >> mantissa, largest, has_infinity, to_bits(math.nan, type))

    @property
    def sign(self) -> int:
        return 1 << self.width - 1

    @property
    def shift(self) -> int:
        return F32_MANTISSA - self.mantissa

    @property
    def rebias(self) -> int:
        return F32_BIAS - self.bias << F32_MANTISSA

    @property
    def tiniest(self) -> float:
        return 2.0 ** (1 - self.bias - self.mantissa)
