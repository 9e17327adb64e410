"""The matrix micro-kernel: a tile of the result stays in registers while k runs.

           n ->                        for each panel of columns:
         +--------+                      for each strip of rows:
       k | b b b b|  one vector each       tile = c[strip, panel]
    +----+--------+                        for k: tile += a[strip, k] * b[k, panel]
    | a  | c c c c|                        c[strip, panel] = tile
    | a  | c c c c|
    +----+--------+

The panel of b is reused by every strip, so it stays in the first-level cache.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import cycle, product

from lowtide.codegen.matmul.tiles import block_tile
from lowtide.codegen.matmul.windows import window
from lowtide.dialects import types
from lowtide.dialects.core import ModuleOp, Operation, Value, walk
from lowtide.dialects.spec import Index, operand, optional, prop
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.passes import Context
from lowtide.rewrite.rules import Outcome, Rules, rewrite_each
from lowtide.target import Target

Vectors = Sequence[Value]
rules = Rules[Target]()

UNROLL, UNROLLED_TOTALS = 2, 16
"""The unroll factor of the k loop, and the most accumulators that it is unrolled for.

With more, LLVM would load ahead for the second step and run out of registers.
"""


def lower_matmul(module: ModuleOp, context: Context) -> None:
    rewrite_each(walk(module, "linalg_ext.matmul_into"), rules, context.target)


def _strips(b: Builder, size: int, step: int) -> Iterator[tuple[Value, int]]:
    """Runs the caller's loop body inside a loop over the whole strips, and once more for what is left."""
    whole = size - size % step
    with b.loop(0, whole, step) as loop:
        yield loop.index, step
    if whole < size:
        yield b.index(whole), size - whole


@rules.on("linalg_ext.matmul_into")
def matmul(b: Builder, op: Operation, target: Target) -> Outcome:
    left, right, result = operand(op, "a"), operand(op, "b"), operand(op, "c")
    (*batch, rows, columns), depth = types.shape(result.type), types.shape(left.type)[-1]
    tile = block_tile(target, rows, columns, result.type)
    width, count = tile.width, optional(op, "count")
    with b.loops(batch) as outer, b.loop(0, columns, width) as across:

        def panel(term: Sequence[Value]) -> Value:
            return window(b, right, [*term, *outer, 0, across.index], {-2: depth, -1: width})

        excess = None
        if prop(op, "packed") == "i8":
            zeros = [b.zero(types.vector(tile.lanes, types.i32))] * tile.vectors
            excess = _each_term(b, count, zeros, lambda term, totals: _excess(b, panel(term), totals))
        for top, height in _strips(b, rows, tile.rows):

            def add_term(term: Sequence[Value], totals: Vectors, top: Value = top, height: int = height) -> Vectors:
                strip = window(b, left, [*term, *outer, top, 0], {-2: height, -1: depth})
                return _multiply(b, strip, panel(term), totals, prop(op, "packed"), prop(op, "unfused"))

            place = window(b, result, [*outer, top, across.index], {-2: height, -1: width})
            totals = _each_term(b, count, _start(b, op, place, tile.lanes, excess), add_term)
            for total, at in zip(totals, product(range(height), range(0, width, tile.lanes))):
                b.op("vector.store", [total, place, [*map(b.index, at)]])
    return []


def _each_term(
    b: Builder, count: Value | None, start: Vectors, add: Callable[[Sequence[Value], Vectors], Vectors]
) -> Vectors:
    """Calls `add` for each product in a sum of products, with the leading index of the operands if they have one."""
    if count is None:
        return add([], start)
    with b.loop(0, count, 1, start) as loop:
        loop.next = add([loop.index], loop.carried)
    return loop.results


def row_of(b: Builder, matrix: Value, row: Index, lanes: int) -> list[Value]:
    width, type = types.shape(matrix.type)[1], types.vector(lanes, types.element(matrix.type))
    return [b.value("vector.load", [matrix, [b.index(row), b.index(n)]], type) for n in range(0, width, lanes)]


def _excess(b: Builder, panel: Value, totals: Vectors) -> Vectors:
    """Returns what each column gains because packing added 128 to a, which the int8 instruction takes as unsigned."""
    type = totals[0].type
    with b.loop(0, types.shape(panel.type)[0], 1, totals) as loop:
        pairs = zip(row_of(b, panel, loop.index, types.count(type)), loop.carried)
        loop.next = [_multiply_add(b, b.constant(0x80808080, type), y, total, "i8") for y, total in pairs]
    return loop.results


def _start(b: Builder, op: Operation, place: Value, lanes: int, excess: Vectors | None) -> Vectors:
    if initial := optional(op, "initial"):
        start = [b.spread(initial, types.vector(lanes, initial.type))] * (types.count(place.type) // lanes)
    else:
        start = [total for row in range(types.shape(place.type)[0]) for total in row_of(b, place, row, lanes)]
    return [*map(b.sub, start, cycle(excess))] if excess else start


def _multiply(b: Builder, strip: Value, panel: Value, start: Vectors, packed: str | None, unfused: bool) -> Vectors:
    height, depth = types.shape(strip.type)

    def left(k: Value, unroll: int) -> Callable[[int, int], Value]:
        xs = window(b, strip, [0, k], {0: height, 1: unroll})
        return lambda row, step: b.load(xs, [b.index(row), b.index(step)])

    return multiply(b, left, panel, depth, start, packed, unfused)


def multiply(
    b: Builder,
    left: Callable[[Value, int], Callable[[int, int], Value]],
    panel: Value,
    depth: Index,
    start: Vectors,
    packed: str | None,
    unfused: bool = False,
) -> Vectors:
    """Adds a strip times a panel to a tile, whose vectors are given row by row.

    `left` is called in each turn of the loop, with k and the number of steps in a turn. It gives what loads the
    element of a row at one of those steps.
    """
    width, lanes = types.shape(panel.type)[1], types.count(start[0].type)
    unroll = UNROLL if isinstance(depth, int) and depth % UNROLL == 0 and len(start) <= UNROLLED_TOTALS else 1
    with b.loop(0, depth, unroll, start) as loop:
        element, ys = left(loop.index, unroll), window(b, panel, [loop.index, 0], {0: unroll, 1: width})
        loop.next = loop.carried
        for step in range(unroll):
            vectors, totals, updated = row_of(b, ys, step, lanes), iter(loop.next), []
            for row in range(len(start) // len(vectors)):
                x = b.spread(element(row, step), vectors[0].type)
                updated += [_multiply_add(b, x, y, next(totals), packed, unfused) for y in vectors]
            loop.next = updated
    return loop.results


def _multiply_add(b: Builder, x: Value, y: Value, total: Value, packed: str | None, unfused: bool = False) -> Value:
    if packed == "bf16":
        lanes = types.count(x.type)
        pairs = [b.value("vector.bitcast", [each], types.vector(2 * lanes, types.bf16)) for each in (x, y)]
        name = f"llvm.x86.avx512bf16.dpbf16ps.{32 * lanes}"
        return b.value("llvm.call_intrinsic", [total, *pairs], total.type, intrin=name)
    if packed == "i8":
        lanes = types.count(x.type)
        quads = [b.value("vector.bitcast", [each], types.vector(4 * lanes, types.i8)) for each in (x, y)]
        return b.value(
            "llvm.call_intrinsic", [total, *quads], total.type, intrin=f"llvm.x86.avx512.vpdpbusd.{32 * lanes}"
        )
    is_fused = types.is_float(x.type) and not unfused
    return b.apply("llvm.intr.fmuladd", x, y, total) if is_fused else b.add(total, b.mul(x, y))
