"""Decides the new order of the loops, from the outside in.

At each level the statements fall into groups that depend on each other in a cycle (fission). Each group gets a
*move*, which settles one axis; neighbours with the same move share it (fusion). Then the inside is planned in the
same way. Running what is left in the order of the source is always right, and is the move of last resort.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import count, groupby, permutations, product

from lowtide.transforms.polyhedral import algebra, borders, contractions, costs, sets
from lowtide.transforms.polyhedral.dependences import Dependences, Piece, shared_loops
from lowtide.transforms.polyhedral.model import Access, Nest, Poly, Statement, Symbol, iterator
from lowtide.transforms.polyhedral.plan import For, Mode, Node, Place, Product, Run, Strips, Wavefront, Work

Group = Sequence[Piece]

BLOCK, STRIP, TILE = 64, 1024, 32
"""In iterations: a block of terms, a strip of vectors that stays in the first-level cache, the side of a tile."""
SHORTEST_VECTOR, FOLDS = 4, 4
LIGHT = 12
"""Up to this cost, a chain of dependent iterations needs 8 others beside it to fill the processor; beyond it, 4."""


class Kind(Enum):
    LEAF = auto()
    SEQUENTIAL = auto()
    PARALLEL = auto()
    """The iterations are independent, and the loop stays where it is."""
    SINK = auto()
    """Independent, and the best for vectors: the loop over a strip of it goes innermost."""
    TILE = auto()
    """Two independent axes, each of which runs across the rows of some array."""
    JAM = auto()
    """Independent, with a recurrence inside: several iterations run side by side, which hides its latency."""
    WHOLE = auto()
    """The group has been planned in full."""


@dataclass(frozen=True)
class Move:
    kind: Kind
    axis: int = -1
    node: Node | None = None


def schedule(nest: Nest, dependences: Dependences) -> list[Node]:
    pieces = [piece for each in nest.statements for piece in _around_pivots(each, dependences)]
    return _Scheduler(dependences).plan(pieces, Place())


def _around_pivots(statement: Statement, dependences: Dependences) -> list[Piece]:
    """`a[j] = f(a[k])`, inside a loop over k, is independent for j below k, and for j above it. So cut it there."""
    parts, target = [sets.domain(statement.scope)], statement.targets[0]
    axes = {Poly.of(iterator(n)): n for n in range(statement.depth)}
    written = dependences.subscripts[statement, target]
    reads = (dependences.subscripts[statement, each] for each in statement.reads if each.array is target.array)
    pairs = sorted({(axes[x], axes[y]) for read in reads for x, y in zip(written, read) if x in axes and y in axes})
    for inner, pivot in pairs[:4]:
        if pivot < inner and pivot not in target.depths:
            parts = [sets.where(each, f"i{inner} {side} i{pivot}") for each in parts for side in "<=>"]
    return [Piece(statement, each) for each in parts if not each.is_empty()]


def _statements(group: Group) -> list[Statement]:
    return [each.statement for each in group]


class _Scheduler:
    def __init__(self, dependences: Dependences) -> None:
        self.dependences, self.numbers = dependences, count()
        self._lengths: dict[tuple[Piece, frozenset[int], int], float] = {}

    def plan(self, pieces: Group, at: Place) -> list[Node]:
        moves: list[tuple[Group, Move]] = []
        for group in self.groups(pieces, at):
            moves.append((group, self.choose(group, at)))
            while len(moves) > 1 and (fused := self.fuse(*moves[-2], *moves[-1], at)):
                moves[-2:] = [fused]
        return [self.build(group, move, at) for group, move in moves]

    def groups(self, pieces: Group, at: Place) -> list[list[Piece]]:
        """Statements that share a scalar stay together, so that it needs no array. A contraction is worth one."""
        ties: set[tuple[Piece, Piece]] = set()
        for array in {x.array for each in pieces for x in each.statement.targets if not x.array.pointer}:
            sharing = [each for each in pieces if any(x.array is array for x in each.statement.accesses)]
            is_inside = all(at.free(each) and at.free(each)[0] < array.rank for each in sharing)
            if is_inside and not any(contractions.pattern(each, at) for each in sharing):
                ties.update(permutations(sharing, 2))
        in_order = sorted(pieces, key=lambda each: self.dependences.numbers[each.statement])
        return self.dependences.components(in_order, at.settled, ties)

    # Questions about a group

    def length(self, piece: Piece, axis: int, at: Place) -> float:
        """A bound on the iterations along an axis."""
        if (key := (piece, at.fixed, axis)) not in self._lengths:
            self._lengths[key] = sets.constant_extent(at.line([piece], axis)) or math.inf
        return self._lengths[key]

    def long_axes(self, piece: Piece, at: Place) -> list[int]:
        return [axis for axis in at.free(piece) if self.length(piece, axis, at) >= SHORTEST_VECTOR]

    def deepest(self, group: Group, at: Place) -> list[Piece]:
        most = max(len(self.long_axes(each, at)) for each in group)
        return [each for each in group if len(self.long_axes(each, at)) == most]

    def parallel_axes(self, group: Group, at: Place) -> list[int]:
        shared = (axis for axis in at.free(group[0]) if axis < shared_loops(_statements(group)))
        return [axis for axis in shared if self.dependences.is_parallel(group, at.settled, axis)]

    def held(self, group: Group, axis: int, at: Place) -> list[Access]:
        """The elements that every iteration of an innermost loop writes, and that nothing else in it can reach."""
        line, slices = at.line(group, axis), [at.slice(each) for each in group]
        found = {
            target.cell: target
            for each in group
            for target in each.statement.targets
            if axis not in target.depths
            and not (each.statement.scope.guards or target.offset.reads)
            and line.params().is_subset(at.slice(each).points.params())
            and self.dependences.is_undisturbed(target, each.statement, slices)
        }
        return list(found.values())

    def is_reduction(self, group: Group, axis: int, at: Place) -> bool:
        statement = group[0].statement
        found = [algebra.reduction(*pair) for pair in zip(statement.targets, statement.values)]
        if len(group) > 1 or at.free(group[0]) != [axis] or not all(found):
            return False
        cells = {each.cell for each in statement.targets}
        if any(read.cell in cells for each in found if each for read in each.element.reads):
            return False
        return len(self.held(group, axis, at)) == len(found) and sets.has_no_gaps(at.line(group, axis))

    def least_penalty(self, pieces: Group, at: Place) -> float:
        """Of the best vectors that the deepest pieces can get; infinite if they can get none."""
        total, deepest = 0.0, self.deepest(pieces, at)
        for group in self.groups(pieces, at):
            if not (heavy := [each for each in group if each in deepest]):
                continue
            long = self.long_axes(heavy[0], at)
            axes = [*self.parallel_axes(group, at), *(axis for axis in long if self.is_reduction(group, axis, at))]
            options: list[float] = [costs.penalty(_statements(heavy), axis) for axis in axes if axis in long]
            if len(at.free(heavy[0])) > 1 and 0 not in options:
                options.append(self.least_penalty(group, at.inside(at.free(group[0])[0])))
            total += min(options, default=math.inf)
        return total

    # Deciding

    def choose(self, group: Group, at: Place) -> Move:
        if not at.free(group[0]):
            return Move(Kind.LEAF)
        first = at.free(group[0])[0]
        if at.sunk is not None:
            return Move(Kind.SEQUENTIAL, first)
        if node := (len(group) == 1 and contractions.product(self.dependences, group[0], at)) or self.blocks(group, at):
            return Move(Kind.WHOLE, node=node)
        has_contraction = any(contractions.pattern(each, at) and len(at.free(each)) > 3 for each in group)
        for axis in self.parallel_axes(group, at):
            if self.length(self.deepest(group, at)[0], axis, at) == 1:
                break
            kind = Kind.PARALLEL if has_contraction else self.kind_for(group, axis, at)
            if axis == first or kind is not Kind.TILE:
                return Move(kind, axis)
        if node := self.wavefront(group, at) or self.bands(group, at):
            return Move(Kind.WHOLE, node=node)
        return Move(Kind.SEQUENTIAL, first)

    def kind_for(self, group: Group, axis: int, at: Place) -> Kind:
        """For an axis whose iterations are independent."""
        deepest = self.deepest(group, at)
        long = self.long_axes(deepest[0], at)
        if all(at.free(each) == [axis] for each in group) or axis not in long:
            return Kind.PARALLEL
        own, inner = costs.penalty(_statements(deepest), axis), self.least_penalty(group, at.inside(axis))
        is_plane = all(at.free(each) == long for each in group) and len(long) == 2
        if is_plane and min(own, inner) >= costs.GATHER and self.parallel_axes(group, at) == long:
            crossed = (x for each in group for x in each.statement.accesses if costs.step(x, long[0]) in (1, -1))
            if any(costs.step(x, long[1]) not in (0, 1, -1) for x in crossed):
                return Kind.TILE
        if own < inner and costs.suits_vectors(_statements(deepest), axis) and (own < costs.GATHER or inner < math.inf):
            return Kind.SINK
        return Kind.JAM if len(long) > 1 and inner == math.inf and self.is_box(group, axis, at) else Kind.PARALLEL

    def is_box(self, group: Group, axis: int, at: Place) -> bool:
        """Whether every iteration along the axis runs the same inner loops."""
        line = at.line(group, axis)
        return sets.has_no_gaps(line) and all(
            sets.is_box_along(points := at.slice(each).points, axis)
            and line.intersect_params(points.params()).is_subset(sets.axis(points, axis))
            for each in group
        )

    def fuse(self, first: Group, one: Move, second: Group, other: Move, at: Place) -> tuple[Group, Move] | None:
        both = [*first, *second]
        if one.kind is other.kind is Kind.LEAF:
            if at.sunk is None:
                return None
            temporaries = (
                {x.array for p in each for x in p.statement.accesses if not x.array.pointer} for each in (first, second)
            )
            is_alike = at.line(first, at.sunk).is_equal(at.line(second, at.sunk))
            return (both, one) if is_alike or next(temporaries) & next(temporaries) else None
        if one.axis != other.axis or one.axis < 0:
            return None
        is_one_loop = shared_loops(_statements(both)) > one.axis
        if Kind.SEQUENTIAL in (one.kind, other.kind):  # Two recurrences overlap in time if they share a loop.
            is_innermost = all(at.free(each) == [one.axis] for each in both)
            is_reduction = any(self.is_reduction(each, one.axis, at) for each in (first, second))
            return (both, one) if one == other and is_one_loop and is_innermost and not is_reduction else None
        arrays = ({x.array for piece in each for x in piece.statement.accesses} for each in (first, second))
        if not (is_one_loop or next(arrays) & next(arrays)) or not self.dependences.is_parallel(
            both, at.settled, one.axis
        ):
            return None
        heavy = {move for group, move in ((first, one), (second, other)) if {*group} & {*self.deepest(both, at)}}
        if len(heavy) > 1 or not at.line(first, one.axis).is_equal(at.line(second, one.axis)):
            return None
        (move,) = heavy
        if move.kind is Kind.TILE or (move.kind is Kind.JAM and not self.is_box(both, move.axis, at)):
            return None
        return both, move

    def blocks(self, group: Group, at: Place) -> Node | None:
        if (axes := contractions.block_axes(self.dependences, group, at)) is None:
            return None
        node = Strips(None, sets.union(at.line([each], axes[each]) for each in group), *self.ends(), BLOCK)
        pieces = [part for each in group for part in contractions.cut(each, axes[each], node, at)]
        node.body = self.plan(pieces, replace(at, is_blocked=True))
        return node if any(isinstance(each, Product) for each in node.walk()) else None

    def bands(self, group: Group, at: Place) -> Node | None:
        """For a triangular solve. The rows of a band take the terms from before the band independently."""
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

    def wavefront(self, group: Group, at: Place) -> Node | None:
        """For two loops that both carry dependences, such as a stencil that updates in place."""
        axes = at.free(group[0])
        if len(axes) != 2 or any(self.long_axes(each, at) != axes for each in group):
            return None
        (outer, inner), points = axes, [at.slice(each).points for each in group]
        if shared_loops(_statements(group)) <= inner or not all(each.is_equal(points[0]) for each in points):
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
        return 8 if costs.operations(each for each in _statements(group) if each.depth == depth) <= LIGHT else 4

    def threads(self, group: Group, axis: int, at: Place) -> Work | None:
        """A lone innermost loop is worth sharing out only if it is the whole nest."""
        deepest = self.deepest(group, at)
        if at.has_threads or (len(at.free(deepest[0])) == 1 and deepest[0].statement.depth > 1):
            return None
        if self.length(deepest[0], axis, at) == 1:
            return None
        return Work([at.line(deepest, each) for each in at.free(deepest[0])], costs.operations(_statements(deepest)))

    def strips(self, group: Group, axis: int, size: int, at: Place) -> tuple[Strips, Place]:
        first, last = self.ends()
        threads = self.threads(group, axis, at)
        inner = replace(at, strips=(*at.strips, (axis, first, last)), has_threads=at.has_threads or bool(threads))
        return Strips(axis, at.line(group, axis), first, last, size, size == STRIP, threads), inner

    def build(self, group: Group, move: Move, at: Place) -> Node:
        axis = move.axis
        if move.node:
            return move.node
        if move.kind is Kind.LEAF:
            return self.run(group[0], at) if at.sunk is None else self.vector_loop(group, at.sunk, at)
        is_innermost = at.sunk is None and all(at.free(each) == [axis] for each in group)
        if move.kind is Kind.SEQUENTIAL and is_innermost:
            is_vector = self.is_reduction(group, axis, at) and costs.suits_vectors(_statements(group), axis)
            body, mode = self.in_order(group, at.inside(axis)), Mode.REDUCTION if is_vector else Mode.SCALAR
            return For(axis, at.line(group, axis), mode, held=self.held(group, axis, at), body=body)
        threads = None if move.kind is Kind.SEQUENTIAL else self.threads(group, axis, at)
        if move.kind is Kind.SINK or (is_innermost and threads):
            node, inner = self.strips(group, axis, STRIP, at)
            node.body = self.plan(group, replace(inner, sunk=axis))
            return node
        if move.kind is Kind.TILE:
            rows, inner = self.strips(group, axis, TILE, at)
            columns, inner = self.strips(group, across := at.free(group[0])[1], TILE, inner)
            down, along = sorted((axis, across), key=lambda each: -costs.penalty(_statements(group), each))
            columns.body = [
                For(down, inner.line(group, down), body=[self.vector_loop(group, along, inner.inside(down))])
            ]
            rows.body = [columns]
            return rows
        if is_innermost:
            return self.vector_loop(group, axis, at)
        inner, line = at.inside(axis, bool(threads)), at.line(group, axis)
        if move.kind is Kind.JAM:
            return For(axis, line, Mode.JAMMED, threads, copies=self.copies(group), body=self.in_order(group, inner))
        body = self.plan(group, inner)
        if at.sunk is not None and self.can_fold(group, axis, body, at):
            held = self.held(group, axis, at.inside(at.sunk))
            return For(axis, line, Mode.FOLDED, held=held, copies=FOLDS, body=body)
        return For(axis, line, threads=threads, body=body)

    def can_fold(self, group: Group, axis: int, body: Sequence[Node], at: Place) -> bool:
        """Several terms of a sum in each pass over a strip save loads and stores of the partial sums."""
        (inner, *others) = body
        is_one_vector_loop = not others and isinstance(inner, For) and inner.mode is Mode.VECTOR and not inner.interior
        is_light = costs.operations(_statements(group)) <= LIGHT
        is_dense = is_one_vector_loop and sets.has_no_gaps(at.line(group, at.sunk or 0))
        return is_dense and is_light and self.is_box(group, axis, at)

    def vector_loop(self, group: Group, axis: int, at: Place) -> Node:
        is_long = any(self.length(each, axis, at) >= SHORTEST_VECTOR for each in group)
        mode = Mode.VECTOR if is_long and costs.suits_vectors(_statements(group), axis) else Mode.SCALAR
        interior = borders.interior(group, axis, at) if mode is Mode.VECTOR else None
        return For(axis, at.line(group, axis), mode, interior=interior, body=self.in_order(group, at.inside(axis)))

    def run(self, piece: Piece, at: Place) -> Node:
        return Run(piece.statement, at.slice(piece).points.params())

    def in_order(self, pieces: Group, at: Place) -> list[Node]:
        """With the loops of the source."""
        nodes: list[Node] = []
        pieces = sorted(pieces, key=lambda each: self.dependences.numbers[each.statement])
        for loop, members in groupby(pieces, lambda each: [each.statement.scope.loops[n] for n in at.free(each)[:1]]):
            group = list(members)
            if not loop:
                nodes += [self.run(each, at) for each in group]
                continue
            axis = at.free(group[0])[0]
            held = self.held(group, axis, at) if all(len(at.free(each)) == 1 for each in group) else ()
            nodes.append(For(axis, at.line(group, axis), held=held, body=self.in_order(group, at.inside(axis))))
        return nodes
