"""Describes a contraction, and the jobs that follow it, to the engine in `codegen.matmul`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from lowtide.codegen.matmul.engine import write_product
from lowtide.codegen.matmul.product import ByRows, Computed, Panels, Place, Product, Rows
from lowtide.codegen.vectorize.accesses import MAX_SHUFFLED_STEP
from lowtide.dialects import types
from lowtide.dialects.core import Value
from lowtide.frontends.tensor.formulas.contractions import Contraction, Runs
from lowtide.frontends.tensor.formulas.indices import count, digits, divide, estimate, place, reach, stride, substitute
from lowtide.frontends.tensor.formulas.nodes import ONE, ZERO, FlatBuffer, Formula, index, load, loads, loop
from lowtide.frontends.tensor.to_loops.kernel import DispatchWriter, Store, StripMined

Finish = Callable[[Formula, Formula], Sequence[Store]]
"""This returns the stores for one result, given its index in the contraction's output and its value."""


class ProductWriter:
    def __init__(self, k: DispatchWriter, contraction: Contraction, runs: Runs, finish: Finish) -> None:
        self.k, self.contraction, self.runs, self.finish = k, contraction, runs, finish
        self.total, self.members = contraction.stage.totals[0].type, contraction.instruction.members
        self.word = contraction.instruction.word(self.total)
        self.row, self.tap = loop(count(contraction.rows)), loop(count(runs.taps))
        self.step = loop(divide(count(runs.along), self.members)[0])
        self.columns = StripMined(loop(count(contraction.columns)), contraction.tile.width)

        at = digits(self.row, contraction.rows) | digits(self.tap, runs.taps) | dict.fromkeys(runs.along, ZERO)
        self.left = substitute([runs.load.address, runs.guard] if runs.guard else [runs.load.address], at)
        """The address of a run of a row, and then its guard if it has one."""

    def write(self, is_packed: bool) -> None:
        k, contraction = self.k, self.contraction
        product = Product(
            self.total,
            contraction.instruction,
            contraction.tile,
            k.length(self.row.length),
            k.length(self.columns.whole.length),
            k.length(self.step.length),
            Rows(self._run),
            Panels(self._panels) if is_packed else [self._right_side()],
            ByRows(self._finish_row),
            batch=[k.length(each.length) for each in contraction.batch],
            runs=k.length(self.tap.length),
            has_threads=True,
        )
        write_product(k.b, product, k.target)

    @contextmanager
    def _within(self, at: Place, loops: dict[Formula, Value]) -> Iterator[None]:
        with self.k.given(
            {**dict(zip(self.contraction.batch, at.batch)), self.columns.piece: at.columns.number} | loops
        ):
            yield

    def _run(self, at: Place, tap: Value, row: Value) -> Value:
        b, k, (address, *guard) = self.k.b, self.k, self.left
        with self._within(at, {self.tap: tap, self.row: row}):
            pointer, tests = k.pointer(self.runs.load.data, address), k.all(guard)
        pointer = b.advance(pointer, b.mul(at.steps.start, types.size(self.word)))
        return k.or_zeros(pointer, tests, at.steps.most * types.size(self.word))

    def _panels(self, at: Place) -> Value:
        size = count([self.columns.piece, *self.contraction.stage.reduced]) * self.contraction.tile.width
        with self._within(at, {}):
            return self.k.pointer(self.contraction.sides[1].data, place(self.contraction.batch) * size)

    def _right_side(self) -> Computed:
        k, contraction, lane = self.k, self.contraction, self.columns.lane
        first = place([self.tap, self.step]) * self.members
        columns = digits(self.columns.start + lane, contraction.columns)
        members = [
            substitute(contraction.sides[1:], digits(first + n, contraction.stage.reduced) | columns)[0]
            for n in range(self.members)
        ]

        def values(at: Place, tap: Value, step: Value, column: Value) -> list[Value]:
            with self._within(at, {self.tap: tap, self.step: step, lane: column}):
                return k.all(members)

        def address(at: Place, tap: Value, step: Value, column: Value) -> Value:
            with self._within(at, {self.tap: tap, self.step: step, lane: column}):
                return k.pointer(members[0].data, members[0].address)

        is_along_depth = any(
            reach(each.address, lane) > MAX_SHUFFLED_STEP and reach(each.address, self.step) == self.members
            for each in loads(members[0])
            if each.uses(lane)
        )
        if members[0].kind != "load":
            return Computed(self.word, values, is_along_depth)
        along, across = (stride(members[0].address, each) for each in (self.step, lane))
        is_contiguous = all(x.kind == "load" and x.address is members[0].address + n for n, x in enumerate(members))
        pitch = None
        if is_along_depth and is_contiguous and along is index(self.members) and across is not None:
            (words, spare), (_, offset) = divide(across, self.members), divide(members[0].address, self.members)
            pitch = k.length(words) if spare is offset is ZERO else None
        size = estimate(count([self.tap, self.step, self.columns.whole])) * types.size(self.word)
        is_streamed = pitch is not None or (along is not None and across is ONE and self.members == 1)
        return Computed(
            self.word, values, is_along_depth, address, pitch, is_streamed and size > k.target.caches[1] // 4
        )

    def _finish_row(self, at: Place, number: Value, totals: Value) -> None:
        k, contraction, columns = self.k, self.contraction, self.columns
        outer = contraction.stage.loops[: -contraction.column_loops]
        row, kept = loop(count(outer)), FlatBuffer(self.total, index(contraction.tile.width))
        k.memory[kept] = totals
        stores = self.finish(row * columns.whole.length + columns.whole, load(kept, columns.lane))
        flat = columns.rewritten([x for _, *formulas in stores for x in formulas])
        (position,) = substitute([place(outer)], digits(self.row, contraction.rows))
        with (
            self._within(at, {self.row: number}),
            k.given({row: k(position)}),
            k.lanes(columns.lane, at.columns.length, columns.most),
        ):
            k.store([(store[0], *flat[2 * n : 2 * n + 2]) for n, store in enumerate(stores)])  # type: ignore[misc]
