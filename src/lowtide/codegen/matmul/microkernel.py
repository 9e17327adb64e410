"""The matrix micro-kernel: a tile of the result stays in registers while k runs.

       n ->
     +--------+
   k | b b b b|  one vector each       tile = c[strip, panel]
+----+--------+                        for k: tile += a[strip, k] * b[k, panel]
| a  | c c c c|                        c[strip, panel] = tile
| a  | c c c c|
+----+--------+
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from lowtide.codegen.matmul.instructions import BIAS, U8, add_halves
from lowtide.codegen.matmul.product import Update
from lowtide.codegen.matmul.windows import window
from lowtide.dialects import types
from lowtide.dialects.core import Value
from lowtide.dialects.spec import Index
from lowtide.rewrite.builder import Builder

Vectors = Sequence[Value]
Strip = Sequence[tuple[Value, int]]
"""The rows of a tile, each as a view of a matrix and a row of that. Rows that share a view share its address."""


@dataclass(frozen=True)
class Right:
    """`steps` takes a first step and a count. It gives each operand's words, by step and by vector of columns."""

    steps: Callable[[Value, int], Iterable[Sequence[Vectors]]]
    together: int = 1
    """The first step and the count are multiples of this."""


UNROLL, UNROLLED_TOTALS = 2, 16
"""The unroll factor of the k loop, and the most accumulators that it is unrolled for.

With more, LLVM would load ahead for the second step and run out of registers.
"""


def row_of(b: Builder, matrix: Value, row: Index, lanes: int) -> list[Value]:
    width, type = types.shape(matrix.type)[1], types.vector(lanes, types.element(matrix.type))
    return [b.value("vector.load", [matrix, [b.index(row), b.index(n)]], type) for n in range(0, width, lanes)]


def load_tile(b: Builder, strip: Strip, lanes: int) -> list[Value]:
    return [vector for matrix, row in strip for vector in row_of(b, matrix, row, lanes)]


def store_tile(b: Builder, strip: Strip, totals: Vectors) -> None:
    vectors = len(totals) // len(strip)
    for n, total in enumerate(totals):
        matrix, row = strip[n // vectors]
        b.op("vector.store", [total, matrix, [b.index(row), b.index(n % vectors * types.count(total.type))]])


def excess(b: Builder, panel: Value, depth: Index, totals: Vectors) -> Vectors:
    """Adds what each column gains because the int8 instruction takes the left side as 128 more than it is."""
    with b.loop(0, depth, 1, totals) as loop:
        pairs = zip(loop.carried, row_of(b, panel, loop.index, types.count(totals[0].type)))
        loop.next = [U8.multiply_add(b, total, b.constant(BIAS, types.i32), y) for total, y in pairs]
    return loop.results


def read_from(b: Builder, panels: Sequence[Value], lanes: int) -> Right:
    """Returns a right side that loads its words from views of steps by columns, one for each operand."""

    def steps(first: Value, count: int) -> Iterator[Sequence[Vectors]]:
        ys = [window(b, panel, [first, 0], {0: count, 1: types.shape(panel.type)[1]}) for panel in panels]
        return ([*zip(*(row_of(b, each, step, lanes) for each in ys))] for step in range(count))

    return Right(steps)


def multiply(
    b: Builder,
    lefts: Sequence[Strip],
    right: Right,
    depth: Index,
    start: Vectors,
    update: Update,
    each_turn: Callable[[Value, int], object],
    first: Index,
) -> Vectors:
    """Updates a tile, whose vectors are given row by row, with `depth` steps of each strip and of the right side.

    `each_turn` is told the first step of each turn of the loop, and how many steps the turn takes.
    """
    is_unrolled = isinstance(depth, int) and depth % UNROLL == 0 and len(start) <= UNROLLED_TOTALS
    unroll = max(UNROLL if is_unrolled else 1, right.together)
    with b.loop(first, b.add(first, depth), unroll, start) as loop:
        each_turn(loop.index, unroll)
        matrices = dict.fromkeys(matrix for strip in lefts for matrix, _ in strip)
        xs = {each: window(b, each, [0, loop.index], {0: types.shape(each.type)[0], 1: unroll}) for each in matrices}
        loop.next = loop.carried
        for step, columns in enumerate(right.steps(loop.index, unroll)):
            totals, updated = iter(loop.next), []
            for rows in zip(*lefts):
                scalars = [b.load(xs[matrix], [b.index(row), b.index(step)]) for matrix, row in rows]
                updated += [update(next(totals), scalars, vectors) for vectors in columns]
            loop.next = updated
    return loop.results


def in_bursts(
    b: Builder, burst: int, depth: Index, start: Vectors, add: Callable[[Value, Index, Vectors], Vectors]
) -> Vectors:
    """Updates a tile with sums that are taken in 16 bits. `add` takes a first step, a count and such sums."""
    zeros = [b.zero(types.vector(2 * types.count(start[0].type), types.i16))] * len(start)
    with b.loop(0, depth, burst, start) as loop:
        is_whole = isinstance(depth, int) and depth % burst == 0
        halves = add(loop.index, burst if is_whole else b.min(b.sub(depth, loop.index), burst), zeros)
        loop.next = [add_halves(b, *each) for each in zip(loop.carried, halves)]
    return loop.results
