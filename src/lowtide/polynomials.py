"""Polynomials with integer coefficients, over any kind of variable."""

from collections.abc import Hashable, Iterable
from typing import Generic, Self, TypeVar

Variable = TypeVar("Variable", bound=Hashable)
Item = TypeVar("Item")


class Polynomial(Generic[Variable]):
    def __init__(self, terms: Iterable[tuple[tuple[Variable, ...], int]] = ()) -> None:
        total: dict[tuple[Variable, ...], int] = {}
        for monomial, factor in terms:
            total[monomial] = total.get(monomial, 0) + factor
        self.terms = {monomial: total[monomial] for monomial in self.ordered(total) if total[monomial]}

    @staticmethod
    def ordered(items: Iterable[Item]) -> Iterable[Item]:
        """Orders the terms, and the variables in a term. A subclass that sorts them makes `==` exact."""
        return items

    @classmethod
    def of(cls, value: Self | Variable | int) -> Self:
        if isinstance(value, cls):
            return value
        return cls([((), value) if isinstance(value, int) else ((value,), 1)])  # type: ignore[list-item]

    def __add__(self, other: Self | Variable | int) -> Self:
        return type(self)([*self.terms.items(), *self.of(other).terms.items()])

    def __sub__(self, other: Self | Variable | int) -> Self:
        return self + self.of(other) * -1

    def __mul__(self, other: Self | Variable | int) -> Self:
        pairs = ((x, y) for x in self.terms.items() for y in self.of(other).terms.items())
        return type(self)((tuple(self.ordered(m + n)), c * d) for (m, c), (n, d) in pairs)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(frozenset(self.terms.items()))

    @property
    def number(self) -> int | None:
        """Returns the polynomial's value, or None if it has variables."""
        return None if any(self.terms) else self.terms.get((), 0)
