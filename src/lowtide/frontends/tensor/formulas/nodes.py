"""Defines the nodes of a formula. They are interned, so equal formulas compare by identity.

| kind | operands | data |
| --- | --- | --- |
| the name of an op on scalars | its operands | its properties |
| `constant` | | the number, as bytes if it is a float |
| `input`, `size` | | a value from outside; a size is not negative |
| `loop` | its length | something unique |
| `variable` | | something unique: it is a total, or an argument of a region |
| `sum` | its factors | terms: every index is a polynomial, and a whole number is one with no factors |
| `div`, `mod`, which round down | an index, and a positive one | |
| `below` | an index that is known to be from 0 up to another | |
| `load` | an index | a `FlatBuffer` |
| `assert` | a condition | the message and location |
| `after` | what must be done first, and then the value | |
| the name of an `scf` op | its operands, what its regions share, its regions | how many operands; its result types |
| `region` | what must be done, and then what it yields | its arguments, its terminator, how many it yields |
| `result` | an `scf` op | which one |
"""

import os
import struct
import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from operator import attrgetter
from typing import Any
from weakref import WeakValueDictionary

from lowtide.codegen.costs import cost_of
from lowtide.dialects import types
from lowtide.dialects.arith import Number, signed
from lowtide.dialects.core import Type, Value

Term = tuple[tuple["Formula", ...], int]
"""A term is a product of factors, with its coefficient."""

_known: "WeakValueDictionary[Hashable, Formula]" = WeakValueDictionary()
_interning = threading.RLock()
"""Without this lock, two threads could each make their own object for one formula."""
os.register_at_fork(before=_interning.acquire, after_in_parent=_interning.release, after_in_child=_interning.release)
_numbers = count()
_NONE: "frozenset[Formula]" = frozenset()


class Formula:
    __slots__ = ("__weakref__", "data", "kind", "number", "operands", "type", "variables")

    def __init__(self, kind: str, type: Type, operands: tuple["Formula", ...], data: Any) -> None:
        self.kind, self.type, self.operands, self.data, self.number = kind, type, operands, data, next(_numbers)
        self.variables: frozenset[Formula] = _NONE.union(*(operand.variables for operand in operands))
        """These are the loops and variables that the formula depends on. A loop or variable does not list itself."""
        self.variables |= {operand for operand in operands if operand.kind in ("loop", "variable")}

    def uses(self, variable: "Formula") -> bool:
        return self is variable or variable in self.variables

    @property
    def length(self) -> "Formula":
        """Returns the trip count of a loop node."""
        return self.operands[0]

    @property
    def address(self) -> "Formula":
        """Returns the index that a load node reads from its buffer."""
        return self.operands[0]

    @property
    def static(self) -> int | None:
        """Returns the value of a constant index, or None for any other formula."""
        return (self.data[0][1] if self.data else 0) if self.kind == "sum" and not self.operands else None

    @property
    def terms(self) -> tuple[Term, ...]:
        return tuple(self.data) if self.kind == "sum" else (((self,), 1),)

    def __add__(self, other: "Formula | int") -> "Formula":
        other = index(other)
        return self if other is ZERO else other if self is ZERO else total((*self.terms, *other.terms))

    def __mul__(self, other: "Formula | int") -> "Formula":
        if (other := index(other)) is ONE or self is ONE:
            return self if other is ONE else other
        return total((_ordered(x + y), m * n) for x, m in self.terms for y, n in other.terms)

    def __sub__(self, other: "Formula | int") -> "Formula":
        return total((*self.terms, *((factors, -n) for factors, n in index(other).terms)))

    def __repr__(self) -> str:
        if self.kind == "sum":
            return f"({' + '.join('*'.join([str(n), *map(repr, factors)]) for factors, n in self.data)})"
        return (
            f"{self.kind}{list(self.operands)}"
            if self.operands and self.kind != "loop"
            else f"{self.kind}{self.number}"
        )


@dataclass(eq=False)
class FlatBuffer:
    """This is a one-dimensional buffer that holds a tensor's elements."""

    element: Type
    count: Formula
    is_constant: bool = False
    age: int = 0
    """A buffer that is filled later has a larger number here."""


def node(kind: str, type: Type, operands: Sequence[Formula] = (), data: Hashable = None) -> Formula:
    key = kind, id(type), *operands, data
    if found := _known.get(key):
        return found
    with _interning:
        return _known.setdefault(key, Formula(kind, type, tuple(operands), data))


def _ordered(factors: Iterable[Formula]) -> tuple[Formula, ...]:
    return tuple(sorted(factors, key=attrgetter("number")))


def total(terms: Iterable[Term]) -> Formula:
    merged: dict[tuple[Formula, ...], int] = {}
    for factors, n in terms:
        merged[factors] = merged.get(factors, 0) + n
    kept = sorted((term for term in merged.items() if term[1]), key=lambda term: [each.number for each in term[0]])
    if len(kept) == 1 and kept[0][1] == len(kept[0][0]) == 1:
        return kept[0][0][0]
    return node("sum", types.index, [*dict.fromkeys(each for factors, _ in kept for each in factors)], tuple(kept))


def index(value: Formula | int) -> Formula:
    return value if isinstance(value, Formula) else _whole_number(value)


@lru_cache(4096)
def _whole_number(value: int) -> Formula:
    return node("sum", types.index, (), (((), value),) if value else ())


ZERO, ONE = index(0), index(1)


def constant(number: Number, type: Type) -> Formula:
    if types.is_index(type):
        return index(signed(int(number), type))
    return node("constant", type, (), struct.pack("d", number) if types.is_float(type) else signed(int(number), type))


def number_of(formula: Formula) -> Number | None:
    if formula.kind != "constant":
        return formula.static
    number: Number = struct.unpack("d", formula.data)[0] if types.is_float(formula.type) else formula.data
    return number


def size(value: Value | int) -> Formula:
    return index(value) if isinstance(value, int) else node("size", types.index, (), value)


def loop(length: Formula | int) -> Formula:
    return node("loop", types.index, [index(length)], object())


def variable(type: Type) -> Formula:
    return node("variable", type, (), object())


def apply(name: str, type: Type, *operands: Formula, properties: Hashable = ()) -> Formula:
    return node(name, type, operands, properties)


def load(buffer: FlatBuffer, address: Formula) -> Formula:
    return node("load", buffer.element, [address], buffer)


def after(effects: Sequence[Formula], value: Formula) -> Formula:
    return node("after", value.type, [*effects, value]) if effects else value


def guarded(condition: Formula, yes: Formula, no: Formula) -> Formula:
    """Builds a conditional that computes only the side that is chosen."""
    regions = [node("region", types.i1, [each], ((), "scf.yield", 1)) for each in (yes, no)]
    return node("result", yes.type, [node("scf.if", types.i1, [condition, *regions], (1, (yes.type,)))], 0)


def guard_of(formula: Formula) -> tuple[Formula, Formula, Formula] | None:
    """Returns the condition and the two sides of a formula that `guarded` could have built, or None."""
    if formula.kind == "result" and (branch := formula.operands[0]).kind == "scf.if":
        yes, no = branch.operands[-2:]
        if len(yes.operands) == len(no.operands) == 1:
            return branch.operands[0], yes.operands[0], no.operands[0]
    return None


def in_order(roots: Iterable[Formula], enters: Callable[[Formula], bool] = lambda _: True) -> list[Formula]:
    """Returns the nodes that can be reached through those that `enters` accepts, each after its operands."""
    found: dict[Formula, None] = {}
    stack = [(root, False) for root in reversed([*roots])]
    while stack:
        formula, is_ready = stack.pop()
        if is_ready:
            found[formula] = None
        elif formula not in found and enters(formula):
            stack.append((formula, True))
            stack += [(operand, False) for operand in reversed(formula.operands) if operand not in found]
    return [*found]


def loads(*roots: Formula) -> list[Formula]:
    return [each for each in in_order(roots) if each.kind == "load"]


def is_constant(*roots: Formula) -> bool:
    return all(x.data.is_constant if x.kind == "load" else x.kind not in ("input", "size") for x in in_order(roots))


def cost(*roots: Formula) -> int:
    return sum(cost_of(each.kind) for each in in_order(roots) if "." in each.kind or each.kind == "load")
