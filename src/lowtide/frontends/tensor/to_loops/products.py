"""Describes a contraction, and the jobs that follow it, to the engine in `codegen.matmul`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from lowtide.codegen.matmul.product import ByRows, Computed, Decoder, Panels, Place, Product, Rows
from lowtide.codegen.vectorize.accesses import MAX_SHUFFLED_STEP
from lowtide.dialects import types
from lowtide.dialects.core import Value
from lowtide.frontends.tensor.formulas.contractions import Contraction, Runs
from lowtide.frontends.tensor.formulas.indices import count, digits, divide, estimate, place, reach, stride, substitute
from lowtide.frontends.tensor.formulas.nodes import ONE, ZERO, FlatBuffer, Formula, index, load, loads, loop
from lowtide.frontends.tensor.to_loops.decoding import WordVector
from lowtide.frontends.tensor.to_loops.kernel import DispatchWriter, Store, StripMined

Finish = Callable[[Formula, Formula], Sequence[Store]]
"""This returns the stores for one result, given its index in the contraction's output and its value."""


class ProductAdapter:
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

    def product(self, is_packed: bool) -> Product | None:
        """Returns the product, or None if its scales were not packed for this CPU."""
        k, contraction, scales = self.k, self.contraction, None
        if contraction.scale and not (is_packed and (scales := self._scales(contraction.scale))):
            return None
        return Product(
            self.total,
            contraction.instruction,
            contraction.tile,
            k.length(self.row.length),
            k.length(self.columns.whole.length),
            k.length(self.step.length),
            Rows(self._run),
            (self._panels() if is_packed else None) or [self._right_side()],
            ByRows(self._finish_row),
            batch=[k.length(each.length) for each in contraction.batch],
            runs=k.length(self.tap.length),
            scales=scales,
        )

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

    def _across_panel(self, x: Formula, words: WordVector, step: Formula) -> list[Formula]:
        """Returns a formula at a step of the current run, for each vector of the current panel."""
        contraction, tile = self.contraction, self.contraction.tile
        member = words.member if words.member.length is not ONE else ZERO
        depth = digits((self.tap * self.step.length + step) * self.members + member, contraction.stage.reduced)
        columns = (self.columns.piece * tile.width + words.lane + n for n in range(0, tile.width, tile.lanes))
        return [substitute([x], depth | digits(each, contraction.columns))[0] for each in columns]

    def _scales(self, scale: Formula) -> Callable[[Place, Value], Sequence[Value]] | None:
        words = WordVector(self.contraction.tile.lanes, 1)
        formulas = self._across_panel(scale, words, ZERO)

        def vectors(at: Place, tap: Value) -> Sequence[Value]:
            with self._within(at, {self.tap: tap}):
                return words.write(self.k, formulas)

        return vectors if words.can_write(formulas) else None

    def _panels(self) -> Panels | None:
        """Describes a packed right side, or returns None if it cannot be read in whole vectors."""
        k, contraction, right = self.k, self.contraction, self.contraction.sides[1]
        words, depth = WordVector(contraction.tile.lanes, self.members), contraction.stage.reduced
        if not (
            levels := next((x for x in loads(right) if x.uses(depth[-1]) and x.uses(contraction.columns[-1])), None)
        ):
            return None
        whole = count([*contraction.batch, self.columns.piece, *depth]) * contraction.tile.width
        together = 2 if levels.data.count * 2 is whole else 1
        size = divide(count([self.columns.piece, *depth]) * contraction.tile.width, together)[0]

        def start(at: Place) -> Value:
            with self._within(at, {}):
                return k.pointer(levels.data, place(contraction.batch) * size)

        if right is levels:
            return Panels(start)
        turn = loop(divide(self.step.length, together)[0])
        formulas = [x for n in range(together) for x in self._across_panel(right, words, turn * together + n)]

        def vectors(at: Place, tap: Value, step: Value) -> list[list[Value]]:
            with self._within(at, {self.tap: tap, turn: k.b.apply("arith.divui", step, together)}):
                found = words.write(k, formulas)
            if contraction.instruction.member:
                found = [
                    k.b.value("vector.bitcast", [x], types.vector(contraction.tile.lanes, self.word)) for x in found
                ]
            return [found[n : n + contraction.tile.vectors] for n in range(0, len(found), contraction.tile.vectors)]

        bits = types.bits(levels.type) * self.members // together
        return Panels(start, Decoder(vectors, together, bits)) if words.can_write(formulas) else None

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
