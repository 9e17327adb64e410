"""Writes the loops for a contraction and the jobs that follow it.

on threads, for each batch, block of rows and panel of columns:
  for each block of the depth:                    # so that its part of the panel stays in the second-level cache
    pack that part, unless it is packed already
    for each strip of rows:
      for each run: the micro-kernel              # which also asks for the next part of the panels
      after the last block: the jobs that follow, on the strip
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product as pairs

from lowtide.codegen.matmul.microkernel import multiply, row_of
from lowtide.dialects import ptr, types
from lowtide.dialects.core import Type, Value
from lowtide.dialects.spec import Index
from lowtide.frontends.tensor.formulas.contractions import Contraction, Runs
from lowtide.frontends.tensor.formulas.indices import count, digits, divide, estimate, place, stride, substitute
from lowtide.frontends.tensor.formulas.nodes import ONE, ZERO, FlatBuffer, Formula, apply, constant, load, loop
from lowtide.frontends.tensor.to_loops.kernel import DispatchWriter, Store, StripMined
from lowtide.frontends.tensor.to_loops.maps import write_map
from lowtide.target import CACHE_LINE

K_BLOCK_BYTES = 1 << 18
"""This is the most bytes of a packed panel that one K block may take, so that it stays in L2."""
BLOCK_ROWS, LEAST_ROWS = 256, 24
ENOUGH_PANELS, ENOUGH_TASKS = 8, 16
"""With fewer panels than `ENOUGH_PANELS`, blocks of rows shrink until there are `ENOUGH_TASKS` for the threads."""
Finish = Callable[[Formula, Formula], Sequence[Store]]
"""This returns the stores for one result, given its index in the contraction's output and its value."""


def _even(length: int, most: int, unit: int = 1) -> int:
    """Returns the block length that splits `length` evenly into blocks of about `most`, rounded up to `unit`."""
    pieces = max(-(-length // most), 1)
    return max(-(-length // (pieces * unit)) * unit, unit)


@dataclass(frozen=True)
class ProductBlocking:
    """This says how each loop of a contraction is strip-mined. A K block is a piece of `taps` by a piece of `steps`."""

    steps: StripMined
    """This runs along one contiguous run of the left side, in the elements that the micro-kernel loads."""
    taps: StripMined
    columns: StripMined
    rows: StripMined

    @property
    def is_one_block(self) -> bool:
        """Returns whether one block covers all of K, so that no totals are kept between blocks."""
        return self.steps.piece.length is ONE and self.taps.piece.length is ONE


def _choose_blocking(contraction: Contraction, runs: Runs, element: Type) -> ProductBlocking:
    """Returns K blocks that keep their part of a panel in L2, and row blocks that give the threads enough tasks."""
    tile = contraction.tile
    max_depth = K_BLOCK_BYTES // (tile.width * types.size(element))
    run, _ = divide(count(runs.along), contraction.members)
    steps = StripMined(loop(run), max_depth if run.static is None else _even(run.static, max_depth, 2))

    # A block takes several taps only if each run fits whole, and then a number that divides them evenly.
    tap_count = count(runs.taps).static or 1
    max_taps = max(max_depth // steps.most, 1) if steps.piece.length is ONE else 1
    taps = StripMined(loop(tap_count), max(n for n in range(1, min(max_taps, tap_count) + 1) if tap_count % n == 0))

    columns = StripMined(loop(count(contraction.columns)), tile.width)
    row_count, height = count(contraction.rows), BLOCK_ROWS
    panels = estimate(count([*contraction.batch, columns.piece]))
    if panels < ENOUGH_PANELS:
        height = min(BLOCK_ROWS, max(estimate(row_count) * panels // ENOUGH_TASKS, LEAST_ROWS))
    rows = StripMined(loop(row_count), _even(row_count.static or height, height, tile.rows))
    return ProductBlocking(steps, taps, columns, rows)


class ProductWriter:
    def __init__(
        self, k: DispatchWriter, contraction: Contraction, runs: Runs, is_packed: bool, finish: Finish
    ) -> None:
        self.k, self.b, self.contraction, self.runs = k, k.b, contraction, runs
        self.is_packed, self.finish, self.tile, self.members = is_packed, finish, contraction.tile, contraction.members
        self.total = contraction.stage.totals[0].type
        self.element = types.i32 if self.members > 1 else self.total
        """The micro-kernel loads this type, and the blocking counts K in it. A pair of bf16 is one i32."""
        self.blocking = _choose_blocking(contraction, runs, self.element)

    def write(self) -> None:
        blocking, k, b, tile = self.blocking, self.k, self.b, self.tile
        steps = count([blocking.rows.lane, blocking.taps.whole, blocking.steps.whole])
        work = steps * tile.vectors + blocking.rows.most
        with k.each([*self.contraction.batch, blocking.rows.piece, blocking.columns.piece], work):
            kept_rows = tile.rows if blocking.is_one_block else blocking.rows.most + tile.rows
            self.totals = k.scratch(self.total, kept_rows * tile.width)
            blocks = [blocking.taps.piece.length.static or 1, k.length(blocking.steps.piece.length)]
            blocks[1] = blocks[1] if isinstance(blocks[1], int) else b.max(blocks[1], 1)
            with b.loops(blocks) as at, k.given({blocking.taps.piece: at[0], blocking.steps.piece: at[1]}):
                self.is_first = b.all(*(b.compare("eq", each, 0) for each in at))
                self.is_last = b.all(*(b.compare("eq", each, b.sub(n, 1)) for each, n in zip(at, blocks)))
                self.depth, height = blocking.steps.live(k), blocking.rows.live(k)
                self.panel = self._packed_part() if self.is_packed else self._pack_part()
                self._strips(height)

    def _strips(self, height: Index) -> None:
        """Writes a block's strips. The last is shorter if the row count is static, and else repeats the last row."""
        b, step, rows = self.b, self.tile.rows, self.blocking.rows.whole.length.static
        spare = (rows or 0) % step
        whole = b.sub(height, b.apply("arith.remui", height, step)) if spare else height
        if rows is None or rows >= step:
            with b.loop(0, whole, step) as strips:
                self._strip(strips.index, step, b.min(b.sub(height, strips.index), step) if rows is None else step)
        if spare:
            with b.when(b.compare("ne", whole, height)):
                self._strip(b.index(whole), spare, spare)

    def _packed_part(self) -> Callable[[Value], Value]:
        """Returns a function from a tap of the current block to the view of its prepacked panel."""
        blocking, k, contraction = self.blocking, self.k, self.contraction
        panel = place([*contraction.batch, blocking.columns.piece]) * blocking.taps.whole.length + blocking.taps.start
        first = (panel * blocking.steps.whole.length + blocking.steps.start) * (self.tile.width * self.members)
        self.start = k.pointer(contraction.sides[1].data, first)
        return self._taps_of(self.b.buffer_at(self.start, self.element))

    def _taps_of(self, memory: Value) -> Callable[[Value], Value]:
        b, width = self.b, self.tile.width
        return lambda tap: b.view(
            memory, b.mul(tap, self.blocking.steps.most * width), [self.blocking.steps.most, width], [width, 1]
        )

    def _right(self, depth: Formula, column: Formula) -> Formula:
        at = digits(depth, self.contraction.stage.reduced) | digits(column, self.contraction.columns)
        return substitute(self.contraction.sides[1:], at)[0]

    def _pack_part(self) -> Callable[[Value], Value]:
        blocking, k, width = self.blocking, self.k, self.tile.width
        part = k.scratch(self.element, blocking.taps.most * blocking.steps.most * width)
        depth, column = loop(count(self.contraction.stage.reduced)), blocking.columns.whole
        step, lane = loop(k.known(self.depth) * blocking.taps.most), loop(k.known(blocking.columns.live(k)))
        first = (blocking.taps.start * blocking.steps.whole.length + blocking.steps.start + step) * self.members
        places = ({depth: first + n, column: blocking.columns.start + lane} for n in range(self.members))
        members = [substitute([self._right(depth, column)], at)[0] for at in places]
        write_map(k, [step, lane], (part, step * width + lane, self._joined(members)))
        return self._taps_of(k.memory[part])

    def _joined(self, members: Sequence[Formula]) -> Formula:
        """Combines two bf16 into one i32, with a single load if they are adjacent. One member is returned as it is."""
        if len(members) == 1:
            return members[0]
        low, high = members
        if low.kind == high.kind == "load" and low.data is high.data and high.address - low.address is ONE:
            pair, odd = divide(low.address, 2)
            if odd is ZERO:
                self.k.locate(pairs_of := FlatBuffer(types.i32, low.data.count), self.k.pointers[low.data])
                return load(pairs_of, pair)
        low, high = (apply("arith.extui", types.i32, apply("arith.bitcast", types.i16, each)) for each in members)
        return apply("arith.ori", types.i32, low, apply("arith.shli", types.i32, high, constant(16, types.i32)))

    def _strip(self, top: Value, height: int, live: Index) -> None:
        blocking, k, b, tile = self.blocking, self.k, self.b, self.tile
        offset = 0 if blocking.is_one_block else b.mul(top, tile.width)
        totals = b.view(k.memory[self.totals], offset, [height, tile.width], [tile.width, 1])
        zeros = [b.zero(types.vector(tile.lanes, self.total))] * (height * tile.vectors)
        start = b.branch(
            self.is_first, lambda: zeros, lambda: [x for n in range(height) for x in row_of(b, totals, n, tile.lanes)]
        )
        first = b.add(k(blocking.rows.start), top)
        numbers = [b.add(first, n if isinstance(live, int) else b.min(n, b.sub(live, 1))) for n in range(height)]
        with b.loop(0, blocking.taps.most, 1, start) as taps, k.given({blocking.taps.lane: taps.index}):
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
        """Returns the address of the current run in the row `rows.whole`, and then its guard if it has one."""
        blocking, runs = self.blocking, self.runs
        at = digits(blocking.rows.whole, self.contraction.rows) | digits(
            blocking.taps.start + blocking.taps.lane, runs.taps
        )
        formulas = [runs.load.address + blocking.steps.start * self.members]
        if runs.guard:
            formulas.append(runs.guard)
        return substitute(formulas, at | dict.fromkeys(runs.along, ZERO))

    def _run(self, row: Value) -> Value:
        """Returns a view of the current run of a row."""
        k, (address, *guard) = self.k, self._left
        with k.given({self.blocking.rows.whole: row}):
            pointer, tests = k.pointer(self.runs.load.data, address), k.all(guard)
        if guard:
            size = self.blocking.steps.most * types.size(self.element)  # The micro-kernel reads one block of the run.
            zeros = self.b.value("rt.variable", [], ptr.POINTER, symbol=f"zeros.{size}", size=size)
            pointer = self.b.select(tests[0], pointer, zeros)
        return k.row(pointer, self.element)

    def _prefetcher(self, top: Value, tap: Value) -> Callable[[Value], object]:
        """Returns a function that prefetches a few bytes of the right side's next block at each step along K."""
        blocking = self.blocking
        k, b, strips = self.k, self.b, -(-blocking.rows.most // self.tile.rows)
        depth, line = blocking.taps.most * blocking.steps.most, self.tile.width * types.size(self.element)
        pace = -(-line // strips)
        ahead = self._next_packed(depth * line) if self.is_packed else self._next_source()
        if pace > CACHE_LINE or ahead is None:
            return lambda step: None
        done = b.add(b.mul(b.apply("arith.divui", top, self.tile.rows), depth), b.mul(tap, blocking.steps.most))
        return lambda step: b.op("rt.prefetch", [ahead(k.known(b.add(done, step)) * pace)], write=False, level=2)

    def _next_packed(self, size: int) -> Callable[[Formula], Value]:
        return lambda byte: self.b.advance(self.start, self.k(byte + size))

    def _next_source(self) -> Callable[[Formula], Value] | None:
        """Returns a function from a byte offset to the next block's unpacked source, if that is a large matrix."""
        blocking = self.blocking
        k, size = self.k, types.size(self.contraction.sides[1].type)
        depth, column = loop(count(self.contraction.stage.reduced)), blocking.columns.whole
        source, length = self._right(depth, column), blocking.steps.most * self.members
        if source.kind != "load" or self.runs.taps or estimate(count([depth, column])) * size <= K_BLOCK_BYTES:
            return None
        steps = [stride(source.address, each) for each in (depth, column)]
        if None in steps or ONE not in steps:
            return None
        across, along = divide(blocking.steps.piece + 1, blocking.steps.piece.length)
        corner = {depth: along * length, column: blocking.columns.start + across * blocking.columns.most}
        first = k.pointer(source.data, substitute(source.operands, corner)[0])
        apart, run = (steps[1], length) if steps[0] is ONE else (steps[0], blocking.columns.most)

        def at(byte: Formula) -> Value:
            row, rest = divide(byte, run * size)
            return self.b.advance(first, k(row * (apart or ZERO) * size + rest))

        return at

    def _finish_row(self, number: Formula, offset: Formula) -> None:
        k, contraction, columns = self.k, self.contraction, self.blocking.columns
        outer = contraction.stage.loops[: -contraction.column_loops]
        row = loop(count(outer))
        stores = self.finish(row * columns.whole.length + columns.whole, load(self.totals, offset + columns.lane))
        flat = columns.rewritten([x for _, *formulas in stores for x in formulas])
        (position,) = substitute([place(outer)], digits(number, contraction.rows))
        with k.given({row: k(position)}), k.lanes(columns.lane, columns.live(k), columns.most):
            k.store([(store[0], *flat[2 * n : 2 * n + 2]) for n, store in enumerate(stores)])  # type: ignore[misc]
