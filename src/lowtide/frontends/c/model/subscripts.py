"""Recovers the axes of an array from flat offsets.

    a[4*i*n + 4*j - 4*n + 4]   ->   a[i - 1][j + 1], with strides n and 1

The split is a guess, but the sum is exact. `checks.py` tests that no subscript leaves its row, which makes equal
addresses the same as equal subscripts.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from math import gcd
from operator import le

from lowtide.dialects import types
from lowtide.dialects.core import position
from lowtide.frontends.c.model import sets
from lowtide.frontends.c.model.model import Access, Monomial, Poly, RowTable, Scope, Symbol, Unsupported

SHORTEST_ROW = 8
"""A constant stride starts a new axis only if it is this many times the last, so a pixel's channels get none."""
Stride = tuple[Monomial, int]


@dataclass(frozen=True)
class Shape:
    """Each offset is `origin` plus the sum of its subscripts times the strides, innermost first."""

    origin: Poly
    strides: Sequence[Poly]
    subscripts: Sequence[Sequence[Poly]]


def _parameters(monomial: Monomial) -> Monomial:
    return tuple(each for each in monomial if each.is_parameter)


def _strides(offsets: Sequence[Poly]) -> list[Stride]:
    terms = [term for offset in offsets for term in offset.terms.items()]
    moving = [(_parameters(monomial), factor) for monomial, factor in terms if monomial != _parameters(monomial)]
    strides: list[Stride] = [((), 1)]
    factors = Counter(abs(factor) for scale, factor in moving if not scale)
    for factor in sorted(factors):  # A diagonal's stride is close to that of the rows, which is the commoner.
        is_commonest = all(factors[factor] >= factors[each] for each in factors if factor < each < 1.25 * factor)
        if factor >= SHORTEST_ROW * strides[-1][1] and factor % strides[-1][1] == 0 and is_commonest:
            strides.append(((), factor))
    for scale in sorted(dict.fromkeys(scale for scale, _ in moving if scale), key=len):
        strides.append((scale, gcd(*(factor for monomial, factor in terms if _parameters(monomial) == scale))))
    for term in terms:  # Such as the size of a plane, in `a[i] + a[i + w * h]`.
        if term[0] == _parameters(term[0]) and not any(_quotient(term, each) for each in strides):
            strides.append((term[0], gcd(*(factor for monomial, factor in terms if monomial == term[0]))))
    return strides


def _quotient(term: Stride, stride: Stride) -> Poly | None:
    """Returns the term divided by the stride, or None if that is not exact or not affine."""
    rest = list(term[0])
    for symbol in stride[0]:
        if symbol not in rest:
            return None
        rest.remove(symbol)
    return Poly([(tuple(rest), term[1] // stride[1])]) if len(rest) <= 1 and term[1] % stride[1] == 0 else None


def _split(offset: Poly, strides: Sequence[Stride], scope: Scope) -> list[Poly]:
    subscripts, constant = [Poly() for _ in strides], offset.terms.get((), 0)
    for term in (offset - constant).terms.items():
        if len(term[0]) == 1 and not term[0][0].is_parameter:
            rest = term[1]
            for axis, (scale, stride) in reversed(list(enumerate(strides))):
                rows = 0 if scale else (rest + stride // 2) // stride
                subscripts[axis], rest = subscripts[axis] + Poly([(term[0], rows)]), rest - rows * stride
            continue
        fits = [(axis, part) for axis, stride in enumerate(strides) if (part := _quotient(term, stride))]
        if not fits:
            raise Unsupported("a subscript of the array in {} multiplies counters")
        subscripts[fits[-1][0]] += fits[-1][1]
    for axis, (scale, stride) in reversed(list(enumerate(strides))):
        if constant and axis and not scale:
            inner = sum((each * size for each, (_, size) in zip(subscripts[:axis], strides)), Poly())
            lowest = sets.constant_bounds(sets.values(scope, inner))[0]
            rows = (constant + (stride // 2 if lowest is None else lowest)) // stride
            subscripts[axis], constant = subscripts[axis] + rows, constant - rows * stride
    subscripts[0] += constant
    for axis in range(len(strides) - 1):  # `i*n + (n - 1 - j)` has come out as [i + 1][-1 - j].
        if strides[axis + 1][0] and (row := _quotient(strides[axis + 1], strides[axis])):
            highest = sets.constant_bounds(sets.values(scope, subscripts[axis]))[1]
            if highest is not None and highest < 0:
                subscripts[axis : axis + 2] = subscripts[axis] + row, subscripts[axis + 1] - 1
    return subscripts


def _steps(offsets: Sequence[Poly]) -> list[Poly]:
    return [offset.step(each) for offset in offsets for each in offset.symbols if not each.is_parameter]


def _padding(offsets: Sequence[Poly]) -> tuple[Symbol, Poly] | None:
    """Returns a parameter and what every stride adds to it, as `n` and 2 in `a[i * (n + 2) + j]`, or None."""
    steps = _steps(offsets)
    for step in sorted((each for each in steps if len(each.terms) > 1), key=lambda each: len(each.terms)):
        common = [each for each in step.symbols if all(each in monomial for monomial in step.terms)]
        length = step.substitute(dict.fromkeys(common, Poly.of(1)))
        for symbol in length.symbols if length.is_affine and length.is_invariant else ():
            if (scaled := length.divided(length.terms[symbol,])) is None:
                continue
            pad = scaled - symbol
            after = [len(each.substitute({symbol: Poly.of(symbol) - pad}).terms) for each in steps]
            before = [len(each.terms) for each in steps]
            if after != before and all(map(le, after, before)):
                return symbol, pad
    return None


def shape(offsets: Sequence[Poly], scopes: Sequence[Scope]) -> Shape:
    """A padded length is first renamed to a single parameter, so that every stride is one term."""
    if (padding := _padding(offsets)) is None:
        return _shape(offsets, scopes)
    symbol, pad = padding
    found = shape([each.substitute({symbol: Poly.of(symbol) - pad}) for each in offsets], scopes)

    def restored(polys: Sequence[Poly]) -> list[Poly]:
        return [each.substitute({symbol: pad + symbol}) for each in polys]

    return Shape(restored([found.origin])[0], restored(found.strides), [*map(restored, found.subscripts)])


def _shape(offsets: Sequence[Poly], scopes: Sequence[Scope]) -> Shape:
    shared = set.intersection(*({*each.terms.items()} for each in offsets))
    origin = Poly(term for term in shared if term[0] and term[0] == _parameters(term[0]))
    moved = [each - origin for each in offsets]
    strides = _strides(moved)
    return Shape(origin, [Poly([each]) for each in strides], [_split(x, strides, s) for x, s in zip(moved, scopes)])


@dataclass(frozen=True)
class ArrayShape:
    """This is the shape of all the accesses to one array, counted in units of `unit` bytes."""

    unit: int
    widest: int
    shape: Shape
    scopes: Sequence[Scope]
    is_uniform: bool
    """This says that every access is to one whole element."""
    rows: Sequence[Poly] = ()
    """If the array has a table of rows, this has the row of each access, and the shape is that of one row."""

    @property
    def subscripts(self) -> Sequence[Sequence[Poly]]:
        within = self.shape.subscripts
        return [[*each, row] for each, row in zip(within, self.rows)] if self.rows else within


def layout(accesses: Sequence[tuple[Access, Scope]]) -> ArrayShape:
    sizes = [types.size(access.type) for access, _ in accesses]
    rows, in_bytes = zip(*(RowTable.split(access.offset.poly) for access, _ in accesses))
    unit = gcd(*sizes, *(factor for each in in_bytes for factor in each.terms.values()))
    offsets, scopes = [each.divided(unit) or Poly() for each in in_bytes], [scope for _, scope in accesses]
    first = accesses[0][0]
    with Unsupported.at(first.position):
        found = shape(offsets, scopes)
    return ArrayShape(unit, max(sizes), found, scopes, unit == max(sizes), rows if first.array.rows else ())
