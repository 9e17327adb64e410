"""Splits loops so that divisions cancel, and merges those that are only ever used together."""

from collections.abc import Sequence

from lowtide.frontends.tensor.formulas.indices import digits, divide, divisions, substitute
from lowtide.frontends.tensor.formulas.nodes import ONE, ZERO, Formula, loop

Loops = tuple[Formula, ...]


def _wanted_split(loops: Sequence[Formula], roots: Sequence[Formula]) -> tuple[Formula, int] | None:
    for division in divisions(*roots):
        dividend, divisor = division.operands
        for factors, n in dividend.terms if divisor.static else ():
            if len(factors) == 1 and factors[0] in loops and (length := factors[0].length.static):
                inner, rest = divmod(divisor.static or 0, abs(n))
                if not rest and 1 < inner < length and length % inner == 0:
                    return factors[0], inner
    return None


def refine(loops: Sequence[Formula], roots: Sequence[Formula]) -> tuple[dict[Formula, Loops], list[Formula]]:
    """Returns the loops that each one is split into, outermost first, and the formulas in terms of those.

    i of 12 with x[i div 4 + 3 (i mod 4)]   ->   a of 3, b of 4 with x[a + 3 b]
    """
    parts: dict[Formula, Loops] = {each: () if each.length is ONE else (each,) for each in loops}
    roots = substitute(roots, {each: ZERO for each in loops if each.length is ONE})
    while found := _wanted_split([each for own in parts.values() for each in own], roots):
        old, length = found
        outer, inner = loop(divide(old.length, length)[0]), loop(length)
        roots = substitute(roots, {old: outer * length + inner})
        parts = {
            key: tuple(y for x in own for y in ((outer, inner) if x is old else (x,))) for key, own in parts.items()
        }
    return parts, roots


def coalesce(loops: Sequence[Formula], roots: Sequence[Formula]) -> tuple[Loops, list[Formula]]:
    """Merges each pair of adjacent loops that can be merged without adding a division."""
    merged, roots = list(loops[:1]), list(roots)
    for inner in loops[1:]:
        both = loop(merged[-1].length * inner.length)
        attempt = substitute(roots, digits(both, [merged[-1], inner]))
        if len(divisions(*attempt)) <= len(divisions(*roots)) and not _needs_division(both, inner.length, attempt):
            merged[-1], roots = both, attempt
        else:
            merged.append(inner)
    return tuple(merged), roots


def _needs_division(both: Formula, length: Formula, roots: Sequence[Formula]) -> bool:
    return not {*divide(both, length)}.isdisjoint(divisions(*roots))
