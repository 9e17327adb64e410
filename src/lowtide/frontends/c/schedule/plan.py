"""A plan is the new loop nest as a tree. `schedule.py` decides it, and `emit.py` builds it.

An *axis* is the depth of a loop in the source. To isl, the loops around a node are parameters, so the bounds of
each loop are the least and greatest member of a one-dimensional set, its *line*.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cache

import islpy as isl

from lowtide.frontends.c.model import sets
from lowtide.frontends.c.model.algebra import MatrixUpdate
from lowtide.frontends.c.model.dependences import Piece
from lowtide.frontends.c.model.model import Access, Expr, Statement, Symbol


@cache
def variable(axis: int) -> Symbol:
    return Symbol(f"v{axis}")


@dataclass(frozen=True)
class Place:
    """What the loops around some pieces have settled."""

    fixed: frozenset[int] = frozenset()
    strips: tuple[tuple[int, Symbol, Symbol], ...] = ()
    """Axes that are limited to a strip, with its first and last value."""
    sunk: int | None = None
    """An axis whose loop over the strip is to be the innermost."""
    has_threads: bool = False
    is_blocked: bool = False

    @property
    def settled(self) -> frozenset[int]:
        return self.fixed if self.sunk is None else self.fixed | {self.sunk}

    def free(self, piece: Piece) -> list[int]:
        return [axis for axis in range(piece.statement.depth) if axis not in self.settled]

    def inside(self, axis: int, threads: bool = False) -> "Place":
        sunk = None if axis == self.sunk else self.sunk
        return replace(self, fixed=self.fixed | {axis}, sunk=sunk, has_threads=self.has_threads or threads)

    def slice(self, piece: Piece) -> Piece:
        """The iterations of a piece that run here."""
        conditions = [f"i{n} = {variable(n)}" for n in sorted(self.fixed)]
        conditions += [f"{first} <= i{n} <= {last}" for n, first, last in self.strips]
        symbols = [*map(variable, sorted(self.fixed)), *(each for _, *ends in self.strips for each in ends)]
        return Piece(piece.statement, sets.where(piece.points, " and ".join([*conditions, "0 = 0"]), *symbols))

    def line(self, pieces: Sequence[Piece], axis: int) -> isl.Set:
        return sets.union(sets.axis(self.slice(each).points, axis) for each in pieces)


@dataclass(frozen=True)
class Work:
    """Roughly: the product of the lengths of the lines, times a cost in scalar operations."""

    lines: Sequence[isl.Set]
    cost: int


@dataclass(eq=False)
class Node:
    body: Sequence["Node"] = field(default=(), kw_only=True)

    def walk(self) -> Iterator["Node"]:
        yield self
        for each in self.body:
            yield from each.walk()

    @property
    def statements(self) -> list[Statement]:
        """One for each of the leaves, so some may repeat."""
        return [each.statement for each in self.walk() if isinstance(each, Execute | MatmulNode)]


@dataclass(eq=False)
class Execute(Node):
    statement: Statement
    condition: isl.Set


class Mode(Enum):
    SCALAR = "one iteration at a time"
    VECTOR = "vectorized"
    REDUCTION = "vectorized as a reduction"
    JAMMED = "unrolled and jammed"
    FOLDED = "unrolled into the vector loop inside it"


@dataclass(frozen=True)
class Interior:
    """The part of a line on which some tests have these outcomes."""

    line: isl.Set
    outcomes: Mapping[Expr, bool]


@dataclass(eq=False)
class For(Node):
    axis: int
    line: isl.Set
    mode: Mode = Mode.SCALAR
    threads: Work | None = None
    """Of the whole loop, if it may run on threads."""
    held: Sequence[Access] = ()
    """Elements that stay in registers throughout."""
    copies: int = 1
    """How many iterations are jammed or folded together."""
    interior: Interior | None = None
    """If there is one, only it runs in vectors."""
    turned: Sequence[Access] = ()
    """In a tile: reads that run along this loop, and so are first transposed for the vector loop inside it."""
    side: int = 0
    """Of that tile."""


@dataclass(eq=False)
class Strips(Node):
    """A loop over the strips of a line."""

    axis: int | None
    """None if the pieces are cut along different axes."""
    line: isl.Set
    first: Symbol
    last: Symbol
    size: int
    is_balanced: bool = False
    """The strips are of one length, at most `size`."""
    threads: Work | None = None

    @property
    def condition(self) -> isl.Set:
        """What holds of the ends of every strip."""
        line = sets.filled(self.line)
        ordered = sets.where(line, f"{self.first} <= i0 = {self.last}", self.first, self.last).params()
        return ordered.intersect(sets.contains(line, self.first))


@dataclass(eq=False)
class TimeTiles(Node):
    """Tiles of a skewed stencil. Those on one anti-diagonal of the first two strips run on threads."""

    axis: int
    """That of time."""
    strips: Sequence[Strips]
    step: Work
    """Of one step in time."""


@dataclass(eq=False)
class Wavefront(Node):
    """Two loops. Some iterations of the outer one run together, each `skew` steps behind the one before it."""

    axes: tuple[int, int]
    lines: tuple[isl.Set, isl.Set]
    skew: int
    copies: int


@dataclass(eq=False)
class MatmulNode(Node):
    """Three loops that go to the micro-kernel. Every element that is updated takes the same terms."""

    statement: Statement
    points: isl.Set
    contraction: MatrixUpdate
    has_threads: bool
