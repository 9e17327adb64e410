"""Loops for a contraction and the jobs that follow it.

on threads, for each batch, block of rows and panel of columns:
  for each block of the depth:                    # so that its part of the panel stays in the second-level cache
    pack that part, unless it is packed already
    for each strip of rows:
      for each run: the micro-kernel              # which also asks for the next part of the panels
      after the last block: the jobs that follow, on the strip
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import product as pairs

from lowtide.codegen.matmul.microkernel import multiply, row_of
from lowtide.dialects import ptr, types
from lowtide.dialects.core import Value
from lowtide.dialects.spec import Index
from lowtide.frontends.tensor.formulas.contractions import Contraction, Runs
from lowtide.frontends.tensor.formulas.indices import count, digits, divide, estimate, place, stride, substitute
from lowtide.frontends.tensor.formulas.nodes import ONE, ZERO, FlatBuffer, Formula, apply, constant, load, loop
from lowtide.frontends.tensor.to_loops.kernel import DispatchWriter, Pieces, Store
from lowtide.frontends.tensor.to_loops.maps import write_map
from lowtide.target import CACHE_LINE

PART_BYTES = 1 << 18
"""Of a panel, for one block of the depth."""
BLOCK_ROWS, LEAST_ROWS, ENOUGH_TASKS = 256, 24, 16
Finish = Callable[[Formula, Formula], Sequence[Store]]
"""Gives the stores for one result, from its place in the contraction's output and its value."""


def _even(length: int, most: int, unit: int = 1) -> int:
    """The length of equal pieces that are no longer than `most`, as a multiple of the unit."""
    pieces = max(-(-length // most), 1)
    return max(-(-length // (pieces * unit)) * unit, unit)


class Product:
    def __init__(
        self, k: DispatchWriter, contraction: Contraction, runs: Runs, is_packed: bool, finish: Finish
    ) -> None:
        self.k, self.b, self.contraction, self.runs = k, k.b, contraction, runs
        self.is_packed, self.finish, self.tile, self.members = is_packed, finish, contraction.tile, contraction.members
        self.total = contraction.stage.totals[0].type
        self.element = types.i32 if self.members > 1 else self.total
        """What the micro-kernel loads. From here on the depth counts those."""
        deepest = PART_BYTES // (self.tile.width * types.size(self.element))
        run, taps = divide(count(runs.along), self.members)[0], count(runs.taps).static or 1
        self.steps = Pieces(loop(run), deepest if run.static is None else _even(run.static, deepest, 2))
        most = max(deepest // self.steps.most, 1) if self.steps.piece.length is ONE else 1
        self.taps = Pieces(loop(taps), next(n for n in range(min(most, taps), 0, -1) if taps % n == 0))
        self.columns = Pieces(loop(count(contraction.columns)), self.tile.width)
        rows = count(contraction.rows)
        others = estimate(count([*contraction.batch, self.columns.piece]))
        wanted = min(BLOCK_ROWS, max(estimate(rows) * others // ENOUGH_TASKS, LEAST_ROWS)) if others < 8 else BLOCK_ROWS
        self.rows = Pieces(loop(rows), _even(rows.static or wanted, wanted, self.tile.rows))
        self.is_one_block = self.steps.piece.length is ONE and self.taps.piece.length is ONE

    def write(self) -> None:
        k, b, tile = self.k, self.b, self.tile
        work = count([self.rows.lane, self.taps.whole, self.steps.whole]) * tile.vectors + self.rows.most
        with k.each([*self.contraction.batch, self.rows.piece, self.columns.piece], work):
            self.totals = k.scratch(
                self.total, (tile.rows if self.is_one_block else self.rows.most + tile.rows) * tile.width
            )
            blocks = [self.taps.piece.length.static or 1, k.length(self.steps.piece.length)]
            blocks[1] = blocks[1] if isinstance(blocks[1], int) else b.max(blocks[1], 1)
            with b.loops(blocks) as at, k.given({self.taps.piece: at[0], self.steps.piece: at[1]}):
                self.is_first = b.all(*(b.compare("eq", each, 0) for each in at))
                self.is_last = b.all(*(b.compare("eq", each, b.sub(n, 1)) for each, n in zip(at, blocks)))
                self.depth, height = self.steps.live(k), self.rows.live(k)
                self.panel = self._packed_part() if self.is_packed else self._pack_part()
                self._strips(height)

    def _strips(self, height: Index) -> None:
        """With a static number of rows, the last few get a shorter strip. Otherwise the last row is repeated."""
        b, step, rows = self.b, self.tile.rows, self.rows.whole.length.static
        spare = (rows or 0) % step
        whole = b.sub(height, b.apply("arith.remui", height, step)) if spare else height
        if rows is None or rows >= step:
            with b.loop(0, whole, step) as strips:
                self._strip(strips.index, step, b.min(b.sub(height, strips.index), step) if rows is None else step)
        if spare:
            with b.when(b.compare("ne", whole, height)):
                self._strip(b.index(whole), spare, spare)

    def _packed_part(self) -> Callable[[Value], Value]:
        """Gives the view of the panel for one tap of the block."""
        k, contraction = self.k, self.contraction
        panel = place([*contraction.batch, self.columns.piece]) * self.taps.whole.length + self.taps.start
        first = (panel * self.steps.whole.length + self.steps.start) * (self.tile.width * self.members)
        self.start = k.pointer(contraction.sides[1].data, first)
        return self._taps_of(self.b.buffer_at(self.start, self.element))

    def _taps_of(self, memory: Value) -> Callable[[Value], Value]:
        b, width = self.b, self.tile.width
        return lambda tap: b.view(memory, b.mul(tap, self.steps.most * width), [self.steps.most, width], [width, 1])

    def _right(self, depth: Formula, column: Formula) -> Formula:
        at = digits(depth, self.contraction.stage.reduced) | digits(column, self.contraction.columns)
        return substitute(self.contraction.sides[1:], at)[0]

    def _pack_part(self) -> Callable[[Value], Value]:
        k, width = self.k, self.tile.width
        part = k.scratch(self.element, self.taps.most * self.steps.most * width)
        depth, column = loop(count(self.contraction.stage.reduced)), self.columns.whole
        step, lane = loop(k.known(self.depth) * self.taps.most), loop(k.known(self.columns.live(k)))
        first = (self.taps.start * self.steps.whole.length + self.steps.start + step) * self.members
        places = ({depth: first + n, column: self.columns.start + lane} for n in range(self.members))
        members = [substitute([self._right(depth, column)], at)[0] for at in places]
        write_map(k, [step, lane], (part, step * width + lane, self._joined(members)))
        return self._taps_of(k.memory[part])

    def _joined(self, members: Sequence[Formula]) -> Formula:
        """Two bf16 as one i32: loaded together, if they are neighbours."""
        if len(members) == 1:
            return members[0]
        low, high = members
        if low.kind == high.kind == "load" and low.data is high.data and high.operands[0] - low.operands[0] is ONE:
            pair, odd = divide(low.operands[0], 2)
            if odd is ZERO:
                self.k.locate(pairs_of := FlatBuffer(types.i32, low.data.count), self.k.pointers[low.data])
                return load(pairs_of, pair)
        low, high = (apply("arith.extui", types.i32, apply("arith.bitcast", types.i16, each)) for each in members)
        return apply("arith.ori", types.i32, low, apply("arith.shli", types.i32, high, constant(16, types.i32)))

    def _strip(self, top: Value, height: int, live: Index) -> None:
        k, b, tile = self.k, self.b, self.tile
        offset = 0 if self.is_one_block else b.mul(top, tile.width)
        totals = b.view(k.memory[self.totals], offset, [height, tile.width], [tile.width, 1])
        zeros = [b.zero(types.vector(tile.lanes, self.total))] * (height * tile.vectors)
        start = b.branch(
            self.is_first, lambda: zeros, lambda: [x for n in range(height) for x in row_of(b, totals, n, tile.lanes)]
        )
        first = b.add(k(self.rows.start), top)
        numbers = [b.add(first, n if isinstance(live, int) else b.min(n, b.sub(live, 1))) for n in range(height)]
        with b.loop(0, self.taps.most, 1, start) as taps, k.given({self.taps.lane: taps.index}):
            rows = [self._run(number) for number in numbers]
            ahead = self._prefetcher(top, taps.index)

            def left(step: Value, unroll: int) -> Callable[[int, int], Value]:
                ahead(step)
                return lambda row, n: b.load(rows[row], [b.add(step, n)])

            taps.next = multiply(
                b, left, self.panel(taps.index), self.depth, taps.carried, "bf16" if self.members > 1 else None
            )
        for total, at in zip(taps.results, pairs(range(height), range(0, tile.width, tile.lanes))):
            b.op("vector.store", [total, totals, [*map(b.index, at)]])
        with b.when(self.is_last), b.loop(0, live) as line:
            self._finish_row(k.known(b.add(first, line.index)), k.known(b.add(offset, b.mul(line.index, tile.width))))

    @cached_property
    def _left(self) -> list[Formula]:
        """The address of the current run in the row `rows.whole`, and then its guard if it has one."""
        runs = self.runs
        at = digits(self.rows.whole, self.contraction.rows) | digits(self.taps.start + self.taps.lane, runs.taps)
        formulas = [runs.load.operands[0] + self.steps.start * self.members, *filter(None, [runs.guard])]
        return substitute(formulas, at | dict.fromkeys(runs.along, ZERO))

    def _run(self, row: Value) -> Value:
        """Returns a view of the current run of a row."""
        k, (address, *guard) = self.k, self._left
        with k.given({self.rows.whole: row}):
            pointer, tests = k.pointer(self.runs.load.data, address), k.all(guard)
        if guard:
            size = self.steps.most * types.size(self.element)  # The micro-kernel reads one block of the run.
            zeros = self.b.value("rt.variable", [], ptr.POINTER, symbol=f"zeros.{size}", size=size)
            pointer = self.b.select(tests[0], pointer, zeros)
        return k.row(pointer, self.element)

    def _prefetcher(self, top: Value, tap: Value) -> Callable[[Value], object]:
        """The strips of a block share out the next part of the right side, a few bytes at each step."""
        k, b, strips = self.k, self.b, -(-self.rows.most // self.tile.rows)
        depth, line = self.taps.most * self.steps.most, self.tile.width * types.size(self.element)
        pace = -(-line // strips)
        ahead = self._next_packed(depth * line) if self.is_packed else self._next_source()
        if pace > CACHE_LINE or ahead is None:
            return lambda step: None
        done = b.add(b.mul(b.apply("arith.divui", top, self.tile.rows), depth), b.mul(tap, self.steps.most))
        return lambda step: b.op("rt.prefetch", [ahead(k.known(b.add(done, step)) * pace)], write=False, level=2)

    def _next_packed(self, size: int) -> Callable[[Formula], Value]:
        return lambda byte: self.b.advance(self.start, self.k(byte + size))

    def _next_source(self) -> Callable[[Formula], Value] | None:
        """Where the next part will be packed from, if that is a large matrix."""
        k, size = self.k, types.size(self.contraction.sides[1].type)
        depth, column = loop(count(self.contraction.stage.reduced)), self.columns.whole
        source, length = self._right(depth, column), self.steps.most * self.members
        if source.kind != "load" or self.runs.taps or estimate(count([depth, column])) * size <= PART_BYTES:
            return None
        steps = [stride(source.operands[0], each) for each in (depth, column)]
        if None in steps or ONE not in steps:
            return None
        across, along = divide(self.steps.piece + 1, self.steps.piece.length)
        corner = {depth: along * length, column: self.columns.start + across * self.columns.most}
        first = k.pointer(source.data, substitute(source.operands, corner)[0])
        apart, run = (steps[1], length) if steps[0] is ONE else (steps[0], self.columns.most)

        def at(byte: Formula) -> Value:
            row, rest = divide(byte, run * size)
            return self.b.advance(first, k(row * (apart or ZERO) * size + rest))

        return at

    def _finish_row(self, number: Formula, offset: Formula) -> None:
        k, contraction, columns = self.k, self.contraction, self.columns
        outer = contraction.stage.loops[: -contraction.column_loops]
        row = loop(count(outer))
        stores = self.finish(row * columns.whole.length + columns.whole, load(self.totals, offset + columns.lane))
        flat = columns.rewritten([x for _, *formulas in stores for x in formulas])
        (position,) = substitute([place(outer)], digits(number, contraction.rows))
        with k.given({row: k(position)}), k.lanes(columns.lane, columns.live(k), columns.most):
            k.store([(store[0], *flat[2 * n : 2 * n + 2]) for n, store in enumerate(stores)])  # type: ignore[misc]
