"""Finds the interior of a loop whose statements test for the edge of an array.

    image[clamp(x - 1, 0, w - 1)] + (x + 1 < w ? image[x + 1] : 0)

For 1 <= x < w - 1, every test comes out the usual way, and vectors need neither masks nor gathers.
"""

from collections.abc import Iterator, Sequence

from lowtide.dialects import types
from lowtide.frontends.c.model import sets
from lowtide.frontends.c.model.dependences import Piece
from lowtide.frontends.c.model.indices import CHOICES
from lowtide.frontends.c.model.model import Apply, Constant, Expr, Index, Scope, Statement, iterator, negation
from lowtide.frontends.c.schedule.plan import Interior, LoopContext


def interior(pieces: Sequence[Piece], axis: int, at: LoopContext) -> Interior | None:
    line, outcomes = at.line(pieces, axis), dict[Expr, bool]()
    for statement in dict.fromkeys(each.statement for each in pieces):
        for test, outcome in _usual_outcomes(statement, axis):
            points = sets.domain(Scope(statement.scope.loops, (test if outcome else negation(test),)))
            if outcomes.setdefault(test, outcome) == outcome:
                line = line.intersect(at.line([Piece(statement, points)], axis)).coalesce()
    return Interior(line, outcomes) if outcomes and not line.is_empty() and sets.has_no_gaps(line) else None


def _usual_outcomes(statement: Statement, axis: int) -> Iterator[tuple[Expr, bool]]:
    for part in statement.parts:
        if isinstance(part, Apply) and part.name in CHOICES:
            test, yes, no = part.arguments
            if axis in test.depths and _is_affine(test):
                yield test, _likelihood(yes, axis) > _likelihood(no, axis)


def _likelihood(arm: Expr, axis: int) -> tuple[int, bool, int]:
    """Ranks an arm of a choice. The likelier arm is the one that reads more, or else moves forward with the loop."""
    step = arm.poly.step(iterator(axis)).number if isinstance(arm, Index) else 0
    return len(arm.reads), axis in arm.depths, step or 0


def _is_affine(test: Expr) -> bool:
    """Returns whether a test is an affine condition that `IndexAnalysis` made from iterators and parameters alone."""
    if isinstance(test, Constant):
        return True
    if not isinstance(test, Apply) or test.name not in ("arith.cmpi", "arith.andi", "arith.ori", "arith.xori"):
        return False
    if test.name != "arith.cmpi":
        return all(map(_is_affine, test.arguments))
    functions = (each for side in test.arguments for each in side.operands)
    return all(isinstance(side, Index) and types.is_index(side.type) for side in test.arguments) and all(
        isinstance(each, Apply) and each.name == "arith.select" and _is_exact_choice(each) for each in functions
    )


def _is_exact_choice(choice: Apply) -> bool:
    test, *arms = choice.arguments
    return _is_affine(test) and _is_affine(Apply("arith.cmpi", tuple(arms), types.i1))
