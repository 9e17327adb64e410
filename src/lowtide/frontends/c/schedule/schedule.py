"""Decides the new order of the loops, from the outside in.

At each level the statements fall into groups that depend on each other in a cycle (fission). Each group gets a
transformation for one axis, and neighbours with the same one share a loop (fusion). Then the inside is planned in the
same way. Running what is left in the order of the source is always right, and is the last resort.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import reduce
from itertools import count, groupby, product

from lowtide.frontends.c.model import costs, sets
from lowtide.frontends.c.model.dependences import Dependences, Piece, shared_loops
from lowtide.frontends.c.model.model import Nest, Poly, Statement, Symbol, iterator
from lowtide.frontends.c.schedule import borders, contractions, stencils
from lowtide.frontends.c.schedule.analysis import SHORTEST_VECTOR, Group, GroupAnalysis, statements_of
from lowtide.frontends.c.schedule.plan import (
    FEWEST_TASKS,
    Execute,
    For,
    LoopContext,
    MatmulNode,
    Mode,
    Node,
    Strips,
    TimeTiles,
    Wavefront,
    Work,
)

BLOCK, STRIP, TILE = 64, 1024, 32
"""These count iterations: of a block of terms, of a strip that fits the first-level cache, and of a tile's side."""
UNROLLED_TERMS, FEWEST_STEPS = 4, 8
"""A sum takes this many terms in each pass over a strip, and a stencil needs this many steps to be tiled in time."""
CHEAP_BODY = 12
"""Up to this cost, a chain of dependent iterations needs 8 others beside it to fill the processor; beyond it, 4."""


class Transformation(Enum):
    LEAF = auto()
    SEQUENTIAL = auto()
    PARALLEL = auto()
    """The iterations are independent, and the loop stays where it is."""
    SINK = auto()
    """The axis is independent and the best for vectors, so it is strip-mined and the inner part goes innermost."""
    TILE = auto()
    """Two independent axes are tiled, because each is strided in some array."""
    JAM = auto()
    """The axis is independent and has a recurrence inside, so it is unrolled and jammed to hide the latency."""
    PARTIAL_SUMS = auto()
    """Only reductions tie the iterations together, so each thread keeps totals of its own."""
    WHOLE = auto()
    """The group has been planned in full."""


@dataclass(frozen=True)
class Decision:
    kind: Transformation
    axis: int = -1
    node: Node | None = None


def schedule(nest: Nest, dependences: Dependences, may_start_threads: bool = True) -> list[Node]:
    pieces = [piece for each in nest.statements for piece in _split_at_pivots(each, dependences)]
    return _Scheduler(dependences).plan(pieces, LoopContext(has_threads=not may_start_threads))


def _split_at_pivots(statement: Statement, dependences: Dependences) -> list[Piece]:
    """Splits a statement's domain at its pivots: `a[j] = f(a[k])` is parallel for j below k, and for j above it."""
    parts, target = [sets.domain(statement.scope)], statement.targets[0]
    axes = {Poly.of(iterator(n)): n for n in range(statement.depth)}
    written = dependences.subscripts[statement, target]
    reads = (dependences.subscripts[statement, each] for each in statement.reads if each.array is target.array)
    pairs = sorted({(axes[x], axes[y]) for read in reads for x, y in zip(written, read) if x in axes and y in axes})
    for inner, pivot in pairs[:4]:
        if pivot < inner and pivot not in target.depths:
            parts = [sets.where(each, f"i{inner} {side} i{pivot}") for each in parts for side in "<=>"]
    return [Piece(statement, each) for each in parts if not each.is_empty()]


class _Scheduler(GroupAnalysis):
    def __init__(self, dependences: Dependences) -> None:
        super().__init__(dependences)
        self.numbers = count()

    def plan(self, pieces: Group, at: LoopContext) -> list[Node]:
        decisions: list[tuple[Group, Decision]] = []
        for group in self.groups(pieces, at):
            decisions.append((group, self.choose(group, at)))
            while len(decisions) > 1 and (fused := self.fuse(*decisions[-2], *decisions[-1], at)):
                decisions[-2:] = [fused]
        return [self.build(group, decision, at) for group, decision in decisions]

    # Deciding

    def choose(self, group: Group, at: LoopContext) -> Decision:
        if not at.free(group[0]):
            return Decision(Transformation.LEAF)
        first = at.free(group[0])[0]
        if at.sunk is not None:
            return Decision(Transformation.SEQUENTIAL, first)
        if node := (len(group) == 1 and contractions.product(self.dependences, group[0], at)) or self.blocks(group, at):
            return Decision(Transformation.WHOLE, node=node)
        has_contraction = any(contractions.pattern(each, at) and len(at.free(each)) > 3 for each in group)
        axes = self.parallel_axes(group, at)
        if len(axes) > 2 and not has_contraction:  # Keep for the inside those that run along memory.
            accesses = [x for each in self.deepest(group, at) for x in each.statement.accesses if x.array.pointer]
            axes.sort(key=lambda axis: any(costs.step(x, axis) in (1, -1) for x in accesses))
        for axis in axes:
            if self.length(self.deepest(group, at)[0], axis, at) == 1:
                break
            kind = Transformation.PARALLEL if has_contraction else self.transformation_for(group, axis, at)
            if axis == first or kind is not Transformation.TILE:
                return Decision(kind, axis)
        if node := self.wavefront(group, at) or self.bands(group, at) or self.time_tiles(group, at):
            return Decision(Transformation.WHOLE, node=node)
        if (summed := self.axis_for_sums(group, at)) is not None:
            return Decision(Transformation.PARTIAL_SUMS, summed)
        return Decision(Transformation.SEQUENTIAL, first)

    def transformation_for(self, group: Group, axis: int, at: LoopContext) -> Transformation:
        """Chooses the transformation for an axis whose iterations are independent."""
        deepest = self.deepest(group, at)
        long = self.long_axes(deepest[0], at)
        if all(at.free(each) == [axis] for each in group) or axis not in long:
            return Transformation.PARALLEL
        own, inner = costs.penalty(statements_of(deepest), axis), self.least_penalty(group, at.inside(axis))
        is_plane = all(at.free(each) == long for each in group) and len(long) == 2
        if is_plane and min(own, inner) >= costs.GATHER and self.parallel_axes(group, at) == long:
            crossed = (x for each in group for x in each.statement.accesses if costs.step(x, long[0]) in (1, -1))
            if any(costs.step(x, long[1]) not in (0, 1, -1) for x in crossed):
                return Transformation.TILE
        innermost = reduce(LoopContext.inside, (each for each in at.free(deepest[0]) if each != axis), at)
        is_over_tiles = self.length(deepest[0], axis, innermost) < SHORTEST_VECTOR
        is_better = own < inner and (own < costs.GATHER or inner < math.inf)
        if is_better and not is_over_tiles and costs.suits_vectors(statements_of(deepest), axis):
            return Transformation.SINK
        is_latency_bound = (
            len(long) > 1 and inner == math.inf and not any(each.statement.needs_thread_errno for each in group)
        )
        return Transformation.JAM if is_latency_bound and self.is_box(group, axis, at) else Transformation.PARALLEL

    def fuse(
        self, first: Group, one: Decision, second: Group, other: Decision, at: LoopContext
    ) -> tuple[Group, Decision] | None:
        both = [*first, *second]
        if one.kind is other.kind is Transformation.LEAF:
            if at.sunk is None:
                return None
            temporaries = (
                {x.array for p in each for x in p.statement.accesses if not x.array.pointer} for each in (first, second)
            )
            is_alike = at.line(first, at.sunk).is_equal(at.line(second, at.sunk))
            return (both, one) if is_alike or next(temporaries) & next(temporaries) else None
        if one.axis != other.axis or one.axis < 0:
            return None
        is_one_loop = shared_loops(statements_of(both)) > one.axis
        if Transformation.PARTIAL_SUMS in (kinds := {one.kind, other.kind}):  # Each row is then read once.
            is_plain = kinds <= {Transformation.PARTIAL_SUMS, Transformation.PARALLEL} and len(at.free(both[0])) > 1
            fits = is_plain and self.shared_sums(both, one.axis, at) and self.threads(both, one.axis, at)
            return (both, Decision(Transformation.PARTIAL_SUMS, one.axis)) if fits else None
        if Transformation.SEQUENTIAL in (one.kind, other.kind):  # Two recurrences overlap in time if they share a loop.
            is_innermost = all(at.free(each) == [one.axis] for each in both)
            is_reduction = any(self.is_reduction(each, one.axis, at) for each in (first, second))
            return (both, one) if one == other and is_one_loop and is_innermost and not is_reduction else None
        arrays = ({x.array for piece in each for x in piece.statement.accesses} for each in (first, second))
        if not (is_one_loop or next(arrays) & next(arrays)) or not self.dependences.is_parallel(
            both, at.settled, one.axis
        ):
            return None
        heavy = {
            decision for group, decision in ((first, one), (second, other)) if {*group} & {*self.deepest(both, at)}
        }
        if len(heavy) > 1 or not at.line(first, one.axis).is_equal(at.line(second, one.axis)):
            return None
        (decision,) = heavy
        if decision.kind is Transformation.TILE or (
            decision.kind is Transformation.JAM and not self.is_box(both, decision.axis, at)
        ):
            return None
        return both, decision

    def blocks(self, group: Group, at: LoopContext) -> Node | None:
        if (axes := contractions.block_axes(self.dependences, group, at)) is None:
            return None
        node = Strips(None, sets.union(at.line([each], axes[each]) for each in group), *self.ends(), BLOCK)
        pieces = [part for each in group for part in contractions.cut(each, axes[each], node, at)]
        node.body = self.plan(pieces, replace(at, is_blocked=True))
        return node if any(isinstance(each, MatmulNode) for each in node.walk()) else None

    def bands(self, group: Group, at: LoopContext) -> Node | None:
        """Cuts a triangular solve into bands, whose rows take the terms from before the band independently."""
        deepest = self.deepest(group, at)
        if at.is_blocked or len(deepest) > 1 or len(axes := at.free(deepest[0])) != 2:
            return None
        (piece,), (outer, inner) = deepest, axes
        if any(inner in each.depths for each in piece.statement.targets) or self.is_box(deepest, outer, at):
            return None
        node = Strips(None, at.line(group, outer), *self.ends(), BLOCK)
        pieces = [contractions.within(each, outer, node) for each in group]
        inside = pieces.pop(list(group).index(piece))
        for side in ("<", ">="):
            pieces.append(
                replace(inside, points=sets.where(inside.points, f"i{inner} {side} {node.first}", node.first))
            )
        node.body = self.plan([each for each in pieces if not each.points.is_empty()], replace(at, is_blocked=True))
        return node if any(isinstance(each, For) and each.mode is Mode.JAMMED for each in node.body) else None

    def axis_for_sums(self, group: Group, at: LoopContext) -> int | None:
        """Returns an axis along which threads can share some reductions. One that suits vectors is left for inside."""
        axes = sorted(at.free(group[0]), key=lambda axis: -costs.penalty(statements_of(group), axis))
        return next((n for n in axes if self.shared_sums(group, n, at) and self.threads(group, n, at)), None)

    def partial_sums(self, group: Group, axis: int, at: LoopContext) -> Node:
        threads, sums = self.threads(group, axis, at), self.shared_sums(group, axis, at)
        first, last = self.ends()
        inner = replace(at, strips=(*at.strips, (axis, first, last)), has_threads=True)
        body = [self.build(group, Decision(Transformation.SEQUENTIAL, axis), inner)]
        return Strips(axis, at.line(group, axis), first, last, 0, True, threads, sums, body=body)

    def time_tiles(self, group: Group, at: LoopContext) -> Node | None:
        (time, *space), deepest = at.free(self.deepest(group, at)[0]), self.deepest(group, at)
        if at.is_blocked or at.has_threads or len(space) < 2 or self.length(deepest[0], time, at) < FEWEST_STEPS:
            return None
        if any(each.statement.needs_thread_errno for each in group) or not self.is_box(deepest, time, at):
            return None
        if (found := stencils.tile(self.dependences, self.groups(group, at.inside(time)), at, self.ends)) is None:
            return None
        strips, pieces = found
        inner = replace(at, has_threads=True, is_blocked=True)
        step = Work([at.line(deepest, axis) for axis in space], costs.operations(statements_of(deepest)))
        return TimeTiles(
            time, strips, step, body=[self.build(pieces, Decision(Transformation.SEQUENTIAL, time), inner)]
        )

    def wavefront(self, group: Group, at: LoopContext) -> Node | None:
        """Skews two loops that both carry dependences, as in a stencil that updates in place, or returns None."""
        axes = at.free(group[0])
        if len(axes) != 2 or any(self.long_axes(each, at) != axes for each in group):
            return None
        (outer, inner), points = axes, [at.slice(each).points for each in group]
        if shared_loops(statements_of(group)) <= inner or not all(each.is_equal(points[0]) for each in points):
            return None
        if any(inner not in x.depths for each in group for x in each.statement.targets):
            return None
        if self.least_penalty(group, at) < math.inf or not all(self.is_box(group, axis, at) for axis in axes):
            return None
        found = (self.dependences.between(x, y, at.settled) for x, y in product(group, repeat=2))
        distances = sets.where(sets.union(each.deltas() for each in found if each is not None), f"i{outer} != 0")
        for skew in (1, 2, 3):
            if sets.where(distances, f"i{inner} + {skew} * i{outer} <= 0").is_empty():
                body = self.in_order(group, at.inside(outer).inside(inner))
                lines = at.line(group, outer), at.line(group, inner)
                return Wavefront((outer, inner), lines, skew, 2 * self.copies(group), body=body)
        return None

    # Building

    def ends(self) -> tuple[Symbol, Symbol]:
        number = next(self.numbers)
        return Symbol(f"first{number}"), Symbol(f"last{number}")

    def copies(self, group: Group) -> int:
        depth = max(each.statement.depth for each in group)
        return 8 if costs.operations(each for each in statements_of(group) if each.depth == depth) <= CHEAP_BODY else 4

    def threads(self, group: Group, axis: int, at: LoopContext) -> Work | None:
        """Returns a loop's work if it should run on threads.

        A lone innermost loop should only if it is the whole nest.
        """
        deepest = self.deepest(group, at)
        if at.has_threads or (len(at.free(deepest[0])) == 1 and deepest[0].statement.depth > 1):
            return None
        if self.length(deepest[0], axis, at) == 1:
            return None
        return Work([at.line(deepest, each) for each in at.free(deepest[0])], costs.operations(statements_of(deepest)))

    def strips(self, group: Group, axis: int, size: int, at: LoopContext) -> tuple[Strips, LoopContext]:
        first, last = self.ends()
        threads = self.threads(group, axis, at)
        inner = replace(at, strips=(*at.strips, (axis, first, last)), has_threads=at.has_threads or bool(threads))
        return Strips(axis, at.line(group, axis), first, last, size, size == STRIP, threads), inner

    def build(self, group: Group, decision: Decision, at: LoopContext) -> Node:
        axis = decision.axis
        if decision.node:
            return decision.node
        if decision.kind is Transformation.LEAF:
            return self.run(group[0], at) if at.sunk is None else self.vector_loop(group, at.sunk, at)
        if decision.kind is Transformation.PARTIAL_SUMS:
            return self.partial_sums(group, axis, at)
        is_innermost = at.sunk is None and all(at.free(each) == [axis] for each in group)
        if decision.kind is Transformation.SEQUENTIAL and is_innermost:
            is_vector = self.is_reduction(group, axis, at) and costs.suits_vectors(statements_of(group), axis)
            body, mode = self.in_order(group, at.inside(axis)), Mode.REDUCTION if is_vector else Mode.SCALAR
            return For(axis, at.line(group, axis), mode, promoted=self.promoted(group, axis, at), body=body)
        threads = None if decision.kind is Transformation.SEQUENTIAL else self.threads(group, axis, at)
        if decision.kind is Transformation.SINK or (is_innermost and threads):
            node, inner = self.strips(group, axis, STRIP, at)
            node.body = self.plan(group, replace(inner, sunk=axis))
            return node
        if decision.kind is Transformation.TILE:
            return self.tiles(group, axis, at)
        if is_innermost:
            return self.vector_loop(group, axis, at)
        inner, line = at.inside(axis, bool(threads)), at.line(group, axis)
        if decision.kind is Transformation.JAM:
            return For(axis, line, Mode.JAMMED, threads, copies=self.copies(group), body=self.in_order(group, inner))
        body = self.plan(group, inner)
        if at.sunk is not None and self.can_unroll(group, axis, body, at):
            promoted = self.promoted(group, axis, at.inside(at.sunk))
            return For(axis, line, Mode.UNROLLED, promoted=promoted, copies=UNROLLED_TERMS, body=body)
        is_collapsed = bool(threads) and self.can_collapse(group, axis, body, at)
        return For(axis, line, threads=threads, is_collapsed=is_collapsed, body=body)

    def can_collapse(self, group: Group, axis: int, body: Sequence[Node], at: LoopContext) -> bool:
        """Returns whether a loop that may be short, such as one over a batch, has just one independent nest inside."""
        inner, *others = body
        if others or not isinstance(inner, For | Strips) or inner.axis is None:
            return False
        if FEWEST_TASKS <= self.length(self.deepest(group, at)[0], axis, at) < math.inf:
            return False
        if isinstance(inner, For) and (inner.mode not in (Mode.SCALAR, Mode.JAMMED) or inner.promoted):
            return False
        has_loops = any(isinstance(each, For) for top in inner.body for each in top.walk())
        return has_loops and self.dependences.is_parallel(group, at.inside(axis).settled, inner.axis)

    def tiles(self, group: Group, axis: int, at: LoopContext) -> Node:
        rows, inner = self.strips(group, axis, TILE, at)
        columns, inner = self.strips(group, across := at.free(group[0])[1], TILE, inner)
        down, along = sorted((axis, across), key=lambda each: -costs.penalty(statements_of(group), each))
        if transposed := self.transposable_reads(group, down, along, at):
            body = self.in_order(group, inner.inside(down).inside(along))
            row: Node = For(along, inner.inside(down).line(group, along), Mode.VECTOR, body=body)
        else:
            row = self.vector_loop(group, along, inner.inside(down))
        rows.body, columns.body = (
            [columns],
            [For(down, inner.line(group, down), transposed=transposed, side=TILE, body=[row])],
        )
        return rows

    def can_unroll(self, group: Group, axis: int, body: Sequence[Node], at: LoopContext) -> bool:
        """Returns whether to take several terms in each pass over a strip, which saves loads and stores of the sums."""
        (inner, *others) = body
        is_one_vector_loop = not others and isinstance(inner, For) and inner.mode is Mode.VECTOR and not inner.interior
        is_light = costs.operations(statements_of(group)) <= CHEAP_BODY
        is_dense = is_one_vector_loop and sets.has_no_gaps(at.line(group, at.sunk or 0))
        return is_dense and is_light and self.is_box(group, axis, at)

    def vector_loop(self, group: Group, axis: int, at: LoopContext) -> Node:
        is_long = any(self.length(each, axis, at) >= SHORTEST_VECTOR for each in group)
        mode = Mode.VECTOR if is_long and costs.suits_vectors(statements_of(group), axis) else Mode.SCALAR
        interior = borders.interior(group, axis, at) if mode is Mode.VECTOR else None
        deferred = self.deferred(group, axis, at) if mode is Mode.VECTOR and not interior else ()
        body = self.in_order(group, at.inside(axis))
        return For(axis, at.line(group, axis), mode, deferred=deferred, interior=interior, body=body)

    def run(self, piece: Piece, at: LoopContext) -> Node:
        return Execute(piece.statement, at.slice(piece).points.params())

    def in_order(self, pieces: Group, at: LoopContext) -> list[Node]:
        """Returns a plan that runs the pieces in the loops and the order of the source."""
        nodes: list[Node] = []
        pieces = sorted(pieces, key=lambda each: self.dependences.numbers[each.statement])
        for loop, members in groupby(pieces, lambda each: [each.statement.scope.loops[n] for n in at.free(each)[:1]]):
            group = list(members)
            if not loop:
                nodes += [self.run(each, at) for each in group]
                continue
            axis = at.free(group[0])[0]
            promoted = self.promoted(group, axis, at) if all(len(at.free(each)) == 1 for each in group) else ()
            nodes.append(For(axis, at.line(group, axis), promoted=promoted, body=self.in_order(group, at.inside(axis))))
        return nodes
