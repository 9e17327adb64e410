"""Answers the scheduler's questions about a group of pieces: its cycles, its parallel axes and its vector costs."""

import math
from collections.abc import Collection, Hashable, Sequence
from itertools import permutations

from lowtide.codegen.vectorize.accesses import MAX_SHUFFLED_STEP
from lowtide.dialects import types
from lowtide.frontends.c.model import algebra, costs, sets
from lowtide.frontends.c.model.dependences import Dependences, Piece, shared_loops
from lowtide.frontends.c.model.model import Access, Apply, Statement, iterator
from lowtide.frontends.c.schedule import contractions
from lowtide.frontends.c.schedule.plan import LoopContext

Group = Sequence[Piece]

SHORTEST_VECTOR = 4


def statements_of(group: Group) -> list[Statement]:
    return [each.statement for each in group]


class GroupAnalysis:
    def __init__(self, dependences: Dependences) -> None:
        self.dependences = dependences
        self._lengths: dict[tuple[Piece, frozenset[int], int], float] = {}

    def groups(self, pieces: Group, at: LoopContext) -> list[list[Piece]]:
        """Distributes pieces into groups. Those that share a scalar stay together, unless one is a contraction."""
        ties: set[tuple[Piece, Piece]] = set()
        for array in {x.array for each in pieces for x in each.statement.targets if not x.array.pointer}:
            sharing = [each for each in pieces if any(x.array is array for x in each.statement.accesses)]
            sharing = [each for each in sharing if each.statement not in self.dependences.ordered]
            is_inside = all(at.free(each) and at.free(each)[0] < array.rank for each in sharing)
            if is_inside and not any(contractions.pattern(each, at) for each in sharing):
                ties.update(permutations(sharing, 2))
        in_order = sorted(pieces, key=lambda each: self.dependences.numbers[each.statement])
        return self.dependences.components(in_order, at.settled, ties)

    def length(self, piece: Piece, axis: int, at: LoopContext) -> float:
        """Returns a bound on the trip count along an axis, which is infinite if it is not a constant."""
        if (key := (piece, at.fixed, axis)) not in self._lengths:
            self._lengths[key] = sets.constant_extent(at.line([piece], axis)) or math.inf
        return self._lengths[key]

    def long_axes(self, piece: Piece, at: LoopContext) -> list[int]:
        return [axis for axis in at.free(piece) if self.length(piece, axis, at) >= SHORTEST_VECTOR]

    def deepest(self, group: Group, at: LoopContext) -> list[Piece]:
        """Returns the pieces with the most long axes. Each has all the free axes of the first."""
        most = max(len(self.long_axes(each, at)) for each in group)
        found = [each for each in group if len(self.long_axes(each, at)) == most]
        return [each for each in found if each.statement.depth >= found[0].statement.depth]

    def parallel_axes(self, group: Group, at: LoopContext) -> list[int]:
        shared = (axis for axis in at.free(group[0]) if axis < shared_loops(statements_of(group)))
        return [axis for axis in shared if self.dependences.is_parallel(group, at.settled, axis)]

    def promoted(self, group: Group, axis: int, at: LoopContext) -> list[Access]:
        """Returns the elements that can stay in registers: every iteration writes them, and no other access does."""
        line, slices = at.line(group, axis), [at.slice(each) for each in group]
        found = {
            target.cell: target
            for each in group
            for target in each.statement.targets
            if axis not in target.depths
            and not (each.statement.scope.guards or target.offset.reads)
            and not (target.array.pointer and self.dependences.ordered)
            and line.params().is_subset(at.slice(each).points.params())
            and self.dependences.is_unaliased(target, each.statement, slices)
        }
        return list(found.values())

    def deferred(self, group: Group, axis: int, at: LoopContext) -> list[Access]:
        """Returns the fields of records, such as complex numbers, that every iteration of a vector loop writes.

        Stored together at the end, they fill whole vectors, and no load has to wait for a masked store.
        """
        writers: dict[Hashable, list[tuple[Piece, Access]]] = {}
        for piece in group:
            for target in piece.statement.targets:
                if 1 < (costs.step(target, axis) or 0) <= MAX_SHUFFLED_STEP and not target.offset.operands:
                    writers.setdefault(target.cell, []).append((piece, target))
        if not writers or any(each.statement.depth != group[0].statement.depth for each in group):
            return []
        slices, points = [at.inside(axis).slice(each) for each in group], sets.union(each.points for each in group)

        def is_safe(pairs: Sequence[tuple[Piece, Access]]) -> bool:
            certain = [piece.points for piece, _ in pairs if not piece.statement.scope.guards]
            is_always = bool(certain) and points.is_subset(sets.union(certain))
            return is_always and all(self.dependences.is_unaliased(x, piece.statement, slices) for piece, x in pairs)

        found = [pairs[0][1] for pairs in writers.values() if is_safe(pairs)]
        records = [(each.array, each.offset.poly - each.offset.poly.terms.get((), 0)) for each in found]
        order = {
            each: (records.index(record), each.offset.poly.terms.get((), 0)) for each, record in zip(found, records)
        }
        return sorted(found, key=order.__getitem__) if sets.has_no_gaps(at.line(group, axis)) else []

    def is_reduction(self, group: Group, axis: int, at: LoopContext) -> bool:
        statement = group[0].statement
        found = [algebra.reduction(*pair) for pair in zip(statement.targets, statement.values)]
        if len(group) > 1 or at.free(group[0]) != [axis] or not all(found):
            return False
        cells = {each.cell for each in statement.targets}
        if any(read.cell in cells for each in found if each for read in each.element.reads):
            return False
        return len(self.promoted(group, axis, at)) == len(found) and sets.has_no_gaps(at.line(group, axis))

    def shared_sums(self, group: Group, axis: int, at: LoopContext) -> dict[Access, str]:
        """Returns the reductions, with their combiners, if nothing else ties an axis's iterations together."""
        statements, free = statements_of(group), {n for each in group for n in at.free(each)}
        if shared_loops(statements) <= axis:
            return {}
        pairs = [(each, *pair) for each in statements for pair in zip(each.targets, each.values)]
        updates = {x: algebra.reduction(x, value) for _, x, value in pairs if x.depths.isdisjoint(free)}
        sums = {target.cell: (target, found.combiner) for target, found in updates.items() if found}
        arrays = {target.array for target in updates}
        if any(not found or found.combiner != sums[target.cell][1] for target, found in updates.items()):
            return {}
        others = [found.element if (found := updates.get(target)) else value for _, target, value in pairs]
        others += [x for each in statements for x in (*each.scope.guards, *(y.offset for y in each.targets))]
        if any(read.array in arrays for each in others for read in each.reads):
            return {}
        is_plain = len(arrays) == len(sums) and self.promotable(group, updates, at)
        if not (is_plain and self.dependences.is_parallel_but_for(arrays, group, at.settled, axis)):
            return {}
        return dict(sums.values())

    def promotable(self, group: Group, targets: Collection[Access], at: LoopContext) -> bool:
        """Returns whether the targets are the only stores to their arrays, and exist whenever the group runs."""
        arrays, runs = {each.array for each in targets}, sets.union(at.slice(each).points.params() for each in group)
        return all(
            target in targets
            and not target.offset.reads
            and not types.is_bool(target.type)
            and (
                not target.array.pointer
                or (not each.statement.scope.guards and runs.is_subset(at.slice(each).points.params()))
            )
            for each in group
            for target in each.statement.targets
            if target.array in arrays
        )

    def least_penalty(self, pieces: Group, at: LoopContext) -> float:
        """Returns the least vector penalty that the deepest pieces can get, or infinity if they can get no vectors."""
        total, deepest = 0.0, self.deepest(pieces, at)
        for group in self.groups(pieces, at):
            if not (heavy := [each for each in group if each in deepest]):
                continue
            long = self.long_axes(heavy[0], at)
            axes = [*self.parallel_axes(group, at), *(axis for axis in long if self.is_reduction(group, axis, at))]
            options: list[float] = [costs.penalty(statements_of(heavy), axis) for axis in axes if axis in long]
            if len(at.free(heavy[0])) > 1 and 0 not in options:
                options.append(self.least_penalty(group, at.inside(at.free(group[0])[0])))
            total += min(options, default=math.inf)
        return total

    def is_box(self, group: Group, axis: int, at: LoopContext) -> bool:
        """Returns whether every iteration along the axis runs the same inner loops."""
        line = at.line(group, axis)
        return sets.has_no_gaps(line) and all(
            sets.is_box_along(points := at.slice(each).points, axis)
            and line.intersect_params(points.params()).is_subset(sets.axis(points, axis))
            for each in group
        )

    def transposable_reads(self, group: Group, down: int, along: int, at: LoopContext) -> list[Access]:
        """Returns the reads that are strided along the vector loop, if all can first be transposed tile by tile."""
        statements = statements_of(group)
        accesses, written = (
            [x for each in statements for x in each.accesses],
            {x.array for each in statements for x in each.targets},
        )
        crossing = {x.cell: x for x in accesses if costs.step(x, along) not in (0, 1, -1)}
        is_certain = all(
            not (
                each.scope.guards
                or each.needs_thread_errno
                or any(isinstance(x, Apply) and x.name == "scf.if" for x in each.parts)
            )
            and at.slice(piece).points.is_equal(at.slice(group[0]).points)
            for piece, each in zip(group, statements)
        )
        is_plain = all(
            x.array.pointer
            and not x.array.rows
            and x.array not in written
            and not x.offset.operands
            and costs.step(x, down) == 1
            and (step := x.offset.poly.step(iterator(along))).is_invariant
            and step.divided(types.size(x.type))
            for x in crossing.values()
        )
        is_box = self.is_box(group, down, at) and self.is_box(group, along, at)
        return [*crossing.values()] if is_certain and is_plain and is_box else []
