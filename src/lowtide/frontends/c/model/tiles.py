"""Undoes tiling by a size that is known only at run time, which is not affine. The scheduler then tiles as it likes.

    for (t = 0; t < n; t += size)
      ...                                     ->     ...
        for (i = t; i < min(n, t + size); i++)         for (i = 0; i < n; i++)

Both orders give the same result if no dependence runs backward along `i`, which `Dependences` checks.
"""

from collections.abc import Sequence

import islpy as isl

from lowtide.dialects.core import Operation, Value, body, walk
from lowtide.dialects.spec import Effect, effect
from lowtide.frontends.c.model import sets
from lowtide.frontends.c.model.carried import carried
from lowtide.frontends.c.model.indices import Bound
from lowtide.frontends.c.model.model import Expr, Poly, Scope, SourceLoop, compare, iterator

LARGEST = (1 << 31) - 1


def point_loop(tile: Operation) -> Operation | None:
    """Returns the inner loop that starts at a loop's counter, if nothing else but its test uses that counter."""
    (counter, *others), inner = carried(tile), walk(body(tile, 1), "scf.while")
    point = next((each for each in inner if list(each.operands) == [counter.inside]), None)
    if others or point is None or any(result.uses for each in (tile, point) for result in each.results):
        return None
    allowed = (point, body(point).last_op, body(tile, 1).last_op)

    def only_bounds(value: Value) -> bool:
        for user in {use.operation for use in value.uses if use.operation not in allowed}:
            op = (user.parent_op() or user) if user.name == "scf.yield" else user
            is_plain = effect(op) == Effect.NONE and op.name not in ("scf.while", "scf.condition")
            if not (is_plain and all(map(only_bounds, op.results))):
                return False
        return True

    return point if counter.inside and only_bounds(counter.inside) else None


def covers(test: Expr, bounds: Sequence[Bound], limit: Poly, size: Poly, depth: int) -> bool:
    """Returns whether a point loop runs to the end of its tile or of the whole range, whichever comes first.

    The tile starts at the iterator of the given depth, and the point loop has the next. The tiles go on while the
    `limit` is not negative. The test's `bounds` must follow from `assumptions`.
    """
    start, point = Poly.of(iterator(depth)), Poly.of(iterator(depth + 1))
    within = limit.substitute({iterator(depth): point})
    room = Poly.of(LARGEST - 1) - limit - start - size
    given = [start, limit, point - start, within + 1, start + size - point, size - 1, room]

    def points(*conditions: Expr) -> isl.Set:
        known = (compare("sge", each, 0) for each in given)
        return sets.domain(Scope((SourceLoop(None),) * (depth + 2), (*known, *conditions)))

    expected = points(compare("sge", within, 0), compare("slt", point - start - size, 0))
    return points(test).is_equal(expected) and all(
        poly.is_affine and points(compare("slt", poly, low)).union(points(compare("sgt", poly, high))).is_empty()
        for poly, low, high in bounds
    )


def assumptions(first: Poly, limit: Poly, size: Poly, depth: int) -> tuple[Bound, ...]:
    """Returns the bounds under which the tiles advance, and no number in their tests wraps around."""
    return (first, 0, LARGEST), (size, 1, LARGEST), (limit + iterator(depth) + size, -LARGEST, LARGEST - 1)
