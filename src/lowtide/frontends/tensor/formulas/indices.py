"""Simplifies arithmetic on indices, using the ranges of loops.

(8 i + j) div 8 = i   and   (8 i + j) mod 8 = j,   where j is a loop of length 8
8 (x div 8) + x mod 8 = x
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import reduce
from math import gcd, prod

from lowtide.dialects import types
from lowtide.frontends.tensor.formulas.nodes import ONE, ZERO, Formula, Term, in_order, index, node, total

Range = tuple[Formula, Formula]
"""A range is the least and the greatest value, in terms of sizes and inputs."""

TYPICAL_SIZE = 300
"""Heuristics assume that a dynamic size has this value."""


def product(factors: Sequence[Formula]) -> Formula:
    return reduce(Formula.__mul__, factors, ONE)


def count(loops: Sequence[Formula]) -> Formula:
    return product([each.length for each in loops])


def estimate(x: Formula) -> int:
    return sum(n * TYPICAL_SIZE ** len(factors) for factors, n in x.terms)


def _is_plainly_nonnegative(x: Formula) -> bool:
    return all(n > 0 and all(factor.kind == "size" for factor in factors) for factors, n in x.terms)


def _range_of_factor(x: Formula) -> Range | None:
    if x.kind in ("loop", "mod", "below"):
        limit = bounds(x.operands[-1])
        return limit and (ZERO, limit[1] - 1)
    if x.kind != "div":
        return (x, x) if x.kind in ("size", "input") else None
    if (known := bounds(x.operands[0])) is None:
        return None
    low, high, divisor = *known, x.operands[1]
    if low.static is not None and high.static is not None and divisor.static:
        return index(low.static // divisor.static), index(high.static // divisor.static)
    whole, rest = _split(high + 1, divisor)
    return (ZERO, whole - 1 if rest is ZERO else high) if _is_plainly_nonnegative(low) else None


def bounds(x: Formula) -> Range | None:
    low, high = ZERO, ZERO
    for factors, n in x.terms:
        ranges = [each for each in map(_range_of_factor, factors) if each]
        if len(ranges) < len(factors) or (len(ranges) > 1 and not all(_is_plainly_nonnegative(a) for a, _ in ranges)):
            return None
        least, greatest = (product([each[side] for each in ranges]) * n for side in (0, 1))
        if n < 0:
            least, greatest = greatest, least
        low, high = low + least, high + greatest
    return low, high


def is_nonnegative(x: Formula) -> bool:
    """Returns whether the index is provably not negative."""
    return (known := bounds(x)) is not None and _is_plainly_nonnegative(known[0])


def is_below(x: Formula, limit: Formula) -> bool:
    """Returns whether 0 <= x < limit is provable."""
    known = bounds(x)
    return known is not None and _is_plainly_nonnegative(known[0]) and _is_plainly_nonnegative(limit - 1 - known[1])


def _split(x: Formula, divisor: Formula) -> tuple[Formula, Formula]:
    """Returns q and r with x = q * divisor + r, where r has the terms that are not multiples of the divisor."""
    if len(divisor.terms) != 1:
        return ZERO, x
    ((needed, m),) = divisor.terms
    whole, rest = list[Term](), list[Term]()
    for factors, n in x.terms:
        if not factors and not needed:
            whole, rest = [*whole, ((), n // m)], [*rest, ((), n % m)]
        elif n % m == 0 and Counter(needed) <= Counter(factors):
            whole.append((tuple((Counter(factors) - Counter(needed)).elements()), n // m))
        else:
            rest.append((factors, n))
    return total(whole), total(rest)


def _common_factors(x: Formula, divisor: Formula) -> list[Formula]:
    """Returns the factors that the divisor has in common with each term, largest first."""
    if len(divisor.terms) != 1:
        return []
    ((own, m),) = divisor.terms
    found = (total([(tuple((Counter(own) & Counter(factors)).elements()), gcd(m, n))]) for factors, n in x.terms)
    return sorted(dict.fromkeys(each for each in found if each not in (ONE, divisor)), key=estimate, reverse=True)


def divide(x: Formula, divisor: Formula | int) -> tuple[Formula, Formula]:
    """Returns the simplified quotient and remainder of a division that rounds down."""
    divisor = index(divisor)
    if divisor is ZERO:  # It is a length, so nothing runs.
        return ZERO, ZERO
    whole, rest = _split(x, divisor)
    if rest is ZERO or is_below(rest, divisor):
        return whole, rest
    for common in _common_factors(rest, divisor):
        high, low = _split(rest, common)
        if low is ZERO or is_below(low, common):
            quotient, remainder = divide(high, _split(divisor, common)[0])
            return whole + quotient, remainder * common + low
    quotient, remainder = (node(kind, types.index, [rest, divisor]) for kind in ("div", "mod"))
    if inner := next((each[0] for each, n in rest.terms if n == len(each) == 1 and each[0].kind == "div"), None):
        quotient = divide((rest - inner) * inner.operands[1] + inner.operands[0], inner.operands[1] * divisor)[0]
    elif rest.kind == "mod" and (parts := _split(rest.operands[1], divisor))[1] is ZERO:
        high, remainder = divide(rest.operands[0], divisor)
        quotient = divide(high, parts[0])[1]
    return whole + quotient, remainder


def divisions(*roots: Formula) -> list[Formula]:
    return [each for each in in_order(roots) if each.kind in ("div", "mod")]


def _replace(x: Formula, mapping: Mapping[Formula, Formula]) -> Formula:
    terms = (product([mapping.get(factor, factor) for factor in factors]) * n for factors, n in x.terms)
    return total(term for each in terms for term in each.terms)


def _without_mods(x: Formula) -> Formula:
    mods = [factor for factors, _ in x.terms for factor in factors if factor.kind == "mod"]
    spelled = {each: _without_mods(each.operands[0] - divide(*each.operands)[0] * each.operands[1]) for each in mods}
    return _replace(x, spelled) if mods else x


def _tidy(x: Formula) -> Formula:
    """Recombines quotients and remainders where that leaves fewer of them, as in 8 (x div 8) + x mod 8 = x."""

    def pieces(y: Formula) -> int:
        return sum(factor.kind in ("div", "mod") for factors, _ in y.terms for factor in factors)

    if pieces(x) < 2 or pieces(plain := _without_mods(x)) >= pieces(x):
        return x
    for (factor, *others), n in (term for term in plain.terms if term[0]):
        if factor.kind == "div" and not others and (parts := _split(index(-n), factor.operands[1]))[1] is ZERO:
            folded = plain - factor * n + (node("mod", types.index, factor.operands) - factor.operands[0]) * parts[0]
            plain = min(plain, folded, key=lambda y: len(y.terms))
    return plain


def substitute(roots: Sequence[Formula], mapping: Mapping[Formula, Formula]) -> list[Formula]:
    """Replaces nodes and simplifies the result. It does not substitute again inside a replacement."""
    new = dict(mapping)
    changed = set(mapping) if all(each.kind in ("loop", "variable") for each in mapping) else None

    def may_change(x: Formula) -> bool:
        return x not in mapping and x.kind != "loop" and (changed is None or not changed.isdisjoint(x.variables))

    for x in in_order(roots, may_change):
        operands = tuple(new.get(operand, operand) for operand in x.operands)
        if operands == x.operands:
            continue
        if x.kind == "sum":
            new[x] = _tidy(_replace(x, new))
        elif x.kind in ("div", "mod"):
            quotient, remainder = divide(*operands)
            new[x] = remainder if x.kind == "mod" else quotient
        else:
            new[x] = node(x.kind, x.type, operands, x.data)
    return [new.get(root, root) for root in roots]


def flatten(indices: Sequence[Formula], lengths: Sequence[Formula]) -> Formula:
    """Returns the row-major offset of some indices."""
    return reduce(lambda place, pair: place * pair[1] + pair[0], zip(indices, lengths), ZERO)


def place(loops: Sequence[Formula]) -> Formula:
    return flatten([ZERO if each.length is ONE else each for each in loops], [each.length for each in loops])


def digits(x: Formula, loops: Sequence[Formula]) -> dict[Formula, Formula]:
    """Delinearizes a row-major offset, and returns the index of each loop."""
    found = {}
    for each in loops[:0:-1]:
        x, found[each] = divide(x, each.length)
    return {**dict.fromkeys(loops[:1], x), **dict(reversed(found.items()))}


def stride(address: Formula, loop: Formula) -> Formula | None:
    """Returns how far an address moves with each step of a loop, or None if that varies."""
    step, rest = _split(address, loop)
    return None if rest.uses(loop) or step.variables or step.kind == "loop" else step


def reach(address: Formula, loop: Formula) -> int:
    """Estimates the magnitude of the stride. An address with no constant stride counts as having the largest."""
    step = stride(address, loop)
    return abs(estimate(step)) if step else prod([TYPICAL_SIZE] * 8)
