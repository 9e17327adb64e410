"""Tiles a stencil in time, so that some rows go through many steps while they are in the cache.

A step needs its neighbours' rows from the step before. So each step's rows are numbered from a little further on, until
no dependence points to a lower number. Rectangles in that numbering can then run in order, and those on one
anti-diagonal at the same time:

    time ^      / 2 / 3 / 4 /
         |    / 1 / 2 / 3 /
         |  / 0 / 1 / 2 /
         +------------------> rows
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product

import islpy as isl

from lowtide.frontends.c.model import sets
from lowtide.frontends.c.model.dependences import Dependences, Piece
from lowtide.frontends.c.model.model import Poly, Symbol, iterator
from lowtide.frontends.c.schedule.plan import LoopContext, Strips

Stage = Sequence[Piece]
MAX_SKEW = 6
SIZES = {2: (16, 16), 3: (8, 8, 32)}
"""For each rank, a tile has these steps, then rows of all axes but the last. Rows of 1000 fit a 1 MB cache."""


def tile(
    dependences: Dependences, stages: Sequence[Stage], at: LoopContext, ends: Callable[[], tuple[Symbol, Symbol]]
) -> tuple[list[Strips], list[Piece]] | None:
    """Tiles the stages of a time step. Returns the strips along time and the rows, and one tile's pieces, or None."""
    pieces, time = [each for stage in stages for each in stage], at.free(stages[0][0])[0]
    places = [_place(dependences, stage, time) for stage in stages]
    rank = max(len(at.free(each)) for each in pieces) - 1
    if rank not in SIZES or any(len(each) != rank for each in places):
        return None
    numberings = [dict.fromkeys(pieces, Poly.of(iterator(time)))]
    for rows in list(zip(*places))[:-1]:
        if (numbering := _skewed(dependences, stages, rows, time, at)) is None:
            return None
        numberings.append(numbering)
    strips, points = [], {each: each.points for each in pieces}
    for numbering, size in zip(numberings, SIZES[rank]):
        line = sets.union(at.slice(each).points.apply(_map(each, poly)) for each, poly in numbering.items())
        strips.append(strip := Strips(None, line, *ends(), size))
        for each, poly in numbering.items():
            symbols = (strip.first, strip.last, *(symbol for symbol in poly.symbols if symbol.is_parameter))
            points[each] = sets.where(points[each], f"{strip.first} <= {poly} <= {strip.last}", *symbols)
    return strips, [replace(each, points=points[each]) for each in pieces]


def _place(dependences: Dependences, stage: Stage, time: int) -> Sequence[Poly]:
    """Returns the subscripts that a stage writes, outermost first, or none if its scalars outlive an iteration."""
    statements = [each.statement for each in stage]
    targets = [(each, target) for each in statements for target in each.targets]
    found = next((dependences.subscripts[pair][::-1] for pair in targets if pair[1].array.pointer), ())
    written = {target.array for _, target in targets}
    is_plain = (
        len({each.depth for each in statements}) == 1
        and all(target.array.pointer or target.array.rank == each.depth for each, target in targets)
        and all(x.array in written for each in statements for x in each.reads if x.array.rank > time)
        and not any(symbol.definition or symbol is iterator(time) for poly in found for symbol in poly.symbols)
    )
    return found if is_plain else ()


def _map(piece: Piece, poly: Poly) -> isl.Map:
    return sets.relation(piece.statement.depth, (), [poly])


def _skewed(
    dependences: Dependences, stages: Sequence[Stage], rows: Sequence[Poly], time: int, at: LoopContext
) -> dict[Piece, Poly] | None:
    """Returns each piece's row under the least skew and shifts that send no dependence to a lower row, or None."""
    stage_of = {each: n for n, stage in enumerate(stages) for each in stage}
    edges = [
        (x, y, found)
        for x, y in product(stage_of, repeat=2)
        if (found := dependences.between(x, y, at.settled)) is not None
    ]
    for skew in range(1, MAX_SKEW + 1):
        numbering = {each: rows[n] + Poly.of(iterator(time)) * skew for each, n in stage_of.items()}
        gaps = []
        for x, y, found in edges:
            distances = found.apply_domain(_map(x, numbering[x])).apply_range(_map(y, numbering[y])).deltas()
            if (least := sets.constant_bounds(distances)[0]) is None:
                return None
            gaps.append((stage_of[x], stage_of[y], least))
        shifts = [0] * len(stages)
        for _, (first, second, least) in product(stages, gaps):
            shifts[second] = max(shifts[second], shifts[first] - least)
        if all(shifts[second] + least >= shifts[first] for first, second, least in gaps):
            return {each: poly + shifts[stage_of[each]] for each, poly in numbering.items()}
    return None
