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

FEWEST_TASKS = 64
"""A shared sum is cut into this many strips, and a collapsed loop into at least as many tasks."""


@cache
def variable(axis: int) -> Symbol:
    return Symbol(f"v{axis}")


@dataclass(frozen=True)
class LoopContext:
    """This records what the enclosing loops of the plan have settled for the pieces inside them."""

    fixed: frozenset[int] = frozenset()
    strips: tuple[tuple[int, Symbol, Symbol], ...] = ()
    """These axes are limited to a strip, each with the symbols for its first and last value."""
    sunk: int | None = None
    """This axis has been strip-mined, and its loop over the strip is to be the innermost."""
    has_threads: bool = False
    is_blocked: bool = False

    @property
    def settled(self) -> frozenset[int]:
        return self.fixed if self.sunk is None else self.fixed | {self.sunk}

    def free(self, piece: Piece) -> list[int]:
        return [axis for axis in range(piece.statement.depth) if axis not in self.settled]

    def inside(self, axis: int, threads: bool = False) -> "LoopContext":
        sunk = None if axis == self.sunk else self.sunk
        return replace(self, fixed=self.fixed | {axis}, sunk=sunk, has_threads=self.has_threads or threads)

    def slice(self, piece: Piece) -> Piece:
        """Returns the iterations of a piece that run in one iteration of the enclosing loops."""
        conditions = [f"i{n} = {variable(n)}" for n in sorted(self.fixed)]
        conditions += [f"{first} <= i{n} <= {last}" for n, first, last in self.strips]
        symbols = [*map(variable, sorted(self.fixed)), *(each for _, *ends in self.strips for each in ends)]
        return Piece(piece.statement, sets.where(piece.points, " and ".join([*conditions, "0 = 0"]), *symbols))

    def line(self, pieces: Sequence[Piece], axis: int) -> isl.Set:
        return sets.union(sets.axis(self.slice(each).points, axis) for each in pieces)


@dataclass(frozen=True)
class Work:
    """Work is estimated as the product of the lengths of the lines, times a cost in scalar operations."""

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
        """Returns the statement of each leaf under the node, so one may be listed several times."""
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
    UNROLLED = "unrolled into the vector loop inside it"


@dataclass(frozen=True)
class Interior:
    """The interior is the part of a loop's range in which some tests have the given outcomes."""

    line: isl.Set
    outcomes: Mapping[Expr, bool]


@dataclass(eq=False)
class For(Node):
    axis: int
    line: isl.Set
    mode: Mode = Mode.SCALAR
    threads: Work | None = None
    """This is the work of the whole loop if it may run on threads, and otherwise None."""
    promoted: Sequence[Access] = ()
    """These elements stay in registers throughout the loop."""
    deferred: Sequence[Access] = ()
    """These elements are loaded at the start of each iteration and stored at its end, in this order."""
    copies: int = 1
    """This many iterations are unrolled together."""
    interior: Interior | None = None
    """If the loop has an interior, only that part is vectorized."""
    transposed: Sequence[Access] = ()
    """In a tile, these reads are contiguous along this loop, so they are transposed for the vector loop inside it."""
    side: int = 0
    """This is the side of that tile, in iterations."""
    is_collapsed: bool = False
    """This says that the threads also share the only loop in the body, in case this one has few iterations."""


@dataclass(eq=False)
class Strips(Node):
    """This is the outer loop of a strip-mined axis."""

    axis: int | None
    """The axis is None if the pieces are cut along different axes."""
    line: isl.Set
    first: Symbol
    last: Symbol
    size: int
    is_balanced: bool = False
    """This says that the strips are all of one length, which is at most `size` unless they have `sums`."""
    threads: Work | None = None
    sums: Mapping[Access, str] = field(default_factory=dict)
    """Each strip keeps its own total for these targets, and the totals are then combined in order by the op named."""

    @property
    def condition(self) -> isl.Set:
        """Returns the constraints that the ends of every strip meet."""
        line = sets.filled(self.line)
        ordered = sets.where(line, f"{self.first} <= i0 = {self.last}", self.first, self.last).params()
        return ordered.intersect(sets.contains(line, self.first))


@dataclass(eq=False)
class TimeTiles(Node):
    """These are the tiles of a skewed stencil. Those on one anti-diagonal of the first two strips run on threads."""

    axis: int
    """This is the axis of the time loop."""
    strips: Sequence[Strips]
    step: Work
    """This is the work of one step in time."""


@dataclass(eq=False)
class Wavefront(Node):
    """In these two loops, some iterations of the outer one run together, each `skew` steps behind the one before."""

    axes: tuple[int, int]
    lines: tuple[isl.Set, isl.Set]
    skew: int
    copies: int


@dataclass(eq=False)
class MatmulNode(Node):
    """These three loops go to the micro-kernel. Every element that is updated takes the same terms."""

    statement: Statement
    points: isl.Set
    contraction: MatrixUpdate
    has_threads: bool
