"""Finds the iterations that can go to the micro-kernel.

That needs a box along the summed axis, and operands that the sum does not change. Triangular sums and factorizations
have neither, so they are cut into blocks of terms. For LU, with k in one block:

    +--+--+--------+
    |  |  |        |      rest: elements that take only some of the block's terms. They keep their loops.
    +--+--+--------+
    |  |re|st      |      bulk: elements that take all of them. This is a matrix product.
    +--+--+--------+
    |  |  |  bulk  |
    +--+--+--------+
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import permutations

from lowtide.frontends.c.model import algebra, costs, sets
from lowtide.frontends.c.model.algebra import MatrixUpdate
from lowtide.frontends.c.model.dependences import Dependences, Piece
from lowtide.frontends.c.schedule.plan import LoopContext, MatmulNode, Strips

SHORTEST = 8
"""An axis that is known to be shorter is not worth packing."""


def pattern(piece: Piece, at: LoopContext) -> MatrixUpdate | None:
    """Returns the contraction over the innermost three free axes, or None.

    Its columns are contiguous if they can be.
    """
    axes, target = at.free(piece)[-3:], piece.statement.targets[0]
    if len(axes) < 3 or at.sunk is not None:
        return None
    for row, column, term in sorted(permutations(axes), key=lambda order: (costs.step(target, order[1]) != 1, order)):
        if found := algebra.contraction(piece.statement, row, column, term):
            extents = (sets.constant_extent(sets.axis(piece.points, axis)) for axis in axes)
            return found if all(each is None or each >= SHORTEST for each in extents) else None
    return None


def product(dependences: Dependences, piece: Piece, at: LoopContext) -> MatmulNode | None:
    if len(at.free(piece)) != 3 or (found := pattern(piece, at)) is None:
        return None
    here, statement = at.slice(piece), piece.statement
    is_legal = (
        all(dependences.is_parallel([piece], at.fixed, axis) for axis in (found.row, found.column))
        and sets.is_box_along(here.points, found.term)
        and all(sets.has_no_gaps(sets.axis(here.points, axis)) for axis in at.free(piece))
        and dependences.is_unaliased(statement.targets[0], statement, [here])
    )
    return MatmulNode(statement, here.points, found, not at.has_threads) if is_legal else None


def block_axes(dependences: Dependences, group: Sequence[Piece], at: LoopContext) -> dict[Piece, int] | None:
    """Returns an axis of each piece along which they can be blocked together, or None. A contraction's is summed."""
    terms = {each: found.term for each in group if len(at.free(each)) == 3 and (found := pattern(each, at))}

    def extend(chosen: dict[Piece, int], left: Sequence[Piece]) -> dict[Piece, int] | None:
        if not left:
            return chosen
        for axis in [terms[left[0]]] if left[0] in terms else reversed(at.free(left[0])):
            more = chosen | {left[0]: axis}
            pairs = (pair for other in more for pair in ((left[0], other), (other, left[0])))
            is_legal = not any(dependences.runs_backward(x, y, at.fixed, (more[x], more[y])) for x, y in pairs)
            if is_legal and (found := extend(more, left[1:])):
                return found
        return None

    return extend({}, sorted(group, key=lambda each: each not in terms)) if terms and not at.is_blocked else None


def within(piece: Piece, axis: int, block: Strips) -> Piece:
    points = sets.where(piece.points, f"{block.first} <= i{axis} <= {block.last}", block.first, block.last)
    return replace(piece, points=points.intersect_params(block.condition))


def cut(piece: Piece, axis: int, block: Strips, at: LoopContext) -> list[Piece]:
    """Returns a piece's iterations in one block: the bulk, and the rest in parts up to its end and beyond it."""
    first, last, bulk = block.first, block.last, []
    parts = [within(piece, axis, block).points]
    if pattern(piece, at):
        ends = (sets.where(piece.points, f"i{axis} = {end}", end).eliminate(sets.SET, axis, 1) for end in (first, last))
        bulk = [parts[0].intersect(next(ends)).intersect(next(ends))]
        parts = [parts[0].subtract(bulk[0])]
    for other in at.free(piece):
        if other != axis and not sets.is_box_along(at.slice(piece).points, other):
            parts = [sets.where(each, f"i{other} {side} {last}", last) for each in parts for side in ("<=", ">")]
    return [replace(piece, points=each.coalesce()) for each in (*parts, *bulk) if not each.is_empty()]
