"""Closed intervals of whole numbers."""

from typing import NamedTuple


class Interval(NamedTuple):
    low: int
    high: int

    @staticmethod
    def signed(bits: int) -> "Interval":
        return Interval(-(1 << bits - 1), (1 << bits - 1) - 1)

    @staticmethod
    def unsigned(bits: int) -> "Interval":
        return Interval(0, (1 << bits) - 1)

    @property
    def magnitude(self) -> int:
        return max(-self.low, self.high)

    def within(self, other: "Interval") -> bool:
        return other.low <= self.low and self.high <= other.high

    def nibble(self) -> "Interval | None":
        """Returns the values of a signed or an unsigned 4-bit integer, if all of this interval is among them."""
        return next(filter(self.within, (Interval.signed(4), Interval.unsigned(4))), None)
