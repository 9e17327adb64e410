"""Reads a test for an error as a range, so that it is made once before the nest and not in every iteration.

    assert(i * n + j < size)      ->      0 <= size - (i * n + j) - 1, for all i and j

`std::vector::at` makes such a test, and so does every subscript of a container under `_GLIBCXX_ASSERTIONS`.
"""

from lowtide.dialects import types
from lowtide.frontends.c.model.indices import Bound, IndexAnalysis
from lowtide.frontends.c.model.model import Apply, Constant, Expr, negation

_ORDERS = {"lt": (-1, 1), "le": (-1, 0), "gt": (1, 1), "ge": (1, 0)}
"""Each order of x and y holds if (x - y) times the first number is at least the second."""
_OPPOSITE = {"lt": "ge", "ge": "lt", "le": "gt", "gt": "le"}


def _core(test: Expr, holds: bool = True) -> tuple[Expr, bool]:
    """Looks through negations, and through the trip to an integer and back that `__builtin_expect` makes."""
    if isinstance(test, Apply) and len(test.arguments) == 2 and isinstance(right := test.arguments[1], Constant):
        left, predicate = test.arguments[0], test.properties.get("predicate")
        if test.name == "arith.xori" and types.is_bool(test.type) and right.number:
            return _core(left, not holds)
        if test.name == "arith.cmpi" and predicate in ("eq", "ne") and right.number == 0:
            while isinstance(left, Apply) and left.name in ("arith.extui", "arith.extsi"):
                left = left.arguments[0]
            if types.is_bool(left.type):
                return _core(left, holds == (predicate == "ne"))
    return test, holds


def plain(test: Expr) -> Expr:
    core, holds = _core(test)
    return core if holds else negation(core)


def as_ranges(indices: IndexAnalysis, test: Expr) -> tuple[Bound, ...] | None:
    """Returns ranges within which a comparison of polynomials holds, or None if the test is no such thing."""
    core, holds = _core(test)
    if not isinstance(core, Apply) or core.name != "arith.cmpi" or types.is_bool(core.arguments[0].type):
        return None
    sign, order = core.properties["predicate"][0], core.properties["predicate"][1:]
    if order not in _ORDERS:
        return None
    x, y = map(indices.unsigned if sign == "u" else indices.signed, core.arguments)
    direction, least = _ORDERS[order if holds else _OPPOSITE[order]]
    if not (indices.is_known(x.poly) and indices.is_known(y.poly)):
        return None
    return (*x.bounds, *y.bounds, ((x.poly - y.poly) * direction, least, 1 << 62))
