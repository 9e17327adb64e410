"""Writes the loops of a product.

    for each batch and block of the result, on threads:
      start its totals
      for each slab of the depth:
        pack the block's rows, unless they are read where they lie
        for each panel of columns:
          pack or decode its slab, unless the micro-kernel can read it
          for each strip of rows:
            for each run: the micro-kernel        # which also asks for the next slab
            after the last slab: finish the strip's rows

Blocks and tiles with no total that is wanted are skipped.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import reduce
from itertools import accumulate, cycle

from lowtide.codegen.matmul import microkernel, packing
from lowtide.codegen.matmul.blocking import choose_blocking
from lowtide.codegen.matmul.microkernel import Right, Strip, Vectors
from lowtide.codegen.matmul.prefetch import prefetcher
from lowtide.codegen.matmul.product import (
    ByRows,
    Decoder,
    InBuffer,
    Matrix,
    Panels,
    Piece,
    Place,
    Product,
    Rows,
    Update,
)
from lowtide.codegen.matmul.windows import window
from lowtide.dialects import types
from lowtide.dialects.core import Type, Value
from lowtide.dialects.spec import Index
from lowtide.rewrite.builder import Builder, simplest
from lowtide.rewrite.loops import ceiling
from lowtide.target import Target

STREAMING_COST = 8
"""A step of a product that streams its panels takes this many times as long as one that finds them in cache."""


def write_product(b: Builder, product: Product, target: Target) -> None:
    """Writes a product for the current thread alone."""
    engine = _Engine(b, product, target, has_threads=False)
    with b.loops(engine.counts) as numbers:
        engine.block(numbers)


def write_on_threads(b: Builder, products: Sequence[Product], target: Target) -> None:
    """Writes one parallel loop over the blocks of some products, none of which reads another's result."""
    engines = [_Engine(b, each, target, has_threads=True) for each in products]
    ends = [*accumulate((reduce(b.mul, each.counts, b.index(1)) for each in engines), b.add)]
    with b.parallel(ends[-1], reduce(b.max, (each.work() for each in engines))) as task:
        for engine, start, end in zip(engines, [b.index(0), *ends], ends):
            rest, numbers = b.sub(task, start), list[Value]()
            with b.when(b.compare("ult", rest, b.sub(end, start)) if len(engines) > 1 else b.all()):
                for count in reversed(engine.counts[1:]):
                    numbers.insert(0, b.apply("arith.remui", rest, count))
                    rest = b.apply("arith.divui", rest, count)
                engine.block([b.index(0) if engine.counts[0] == 1 else rest, *numbers])


@dataclass(frozen=True)
class _StripRows:
    """Names a strip's rows within their block. If fewer than `height` are `live`, the last of those is repeated."""

    top: Value
    height: int
    live: Index

    def numbers(self, b: Builder) -> list[Value]:
        is_whole = self.live == self.height
        return [b.add(self.top, n if is_whole or n == 0 else b.min(n, b.sub(self.live, 1))) for n in range(self.height)]

    def whole(self) -> "_StripRows":
        """Returns the strip for the engine's own buffers, which have room for whole ones."""
        return replace(self, live=self.height)

    def of(self, b: Builder, matrix: Value, column: Index, width: int) -> Strip:
        if self.live == self.height:
            whole = window(b, matrix, [self.top, column], {0: self.height, 1: width})
            return [(whole, n) for n in range(self.height)]
        return [(window(b, matrix, [row, column], {0: 1, 1: width}), 0) for row in self.numbers(b)]


class _Engine:
    def __init__(self, b: Builder, p: Product, target: Target, *, has_threads: bool) -> None:
        self.b, self.p, self.tile, self.word = b, p, p.tile, p.instruction.word(p.total)
        self.blocking = choose_blocking(b, p, target, has_threads)
        self.counts = [*p.batch, self.blocking.rows.count, self.blocking.columns.count]
        """There is a block for each index of these."""
        self.keeps_block = not self.blocking.is_one_slab or (isinstance(p.result, ByRows) and bool(p.result.start))
        """Whether a whole block of totals is kept in memory, and not just one tile."""

    def work(self) -> Value:
        """Estimates the cost of one block."""
        b, p, blocking = self.b, self.p, self.blocking
        vectors = -(-blocking.columns.most // self.tile.lanes) * (STREAMING_COST if p.is_streamed else 1)
        return b.mul(b.add(b.mul(b.mul(p.runs, p.steps), vectors), 1), blocking.rows.size)

    def block(self, indices: Sequence[Value]) -> None:
        b, blocking, (*batch, down, across) = self.b, self.blocking, indices
        self.rows, self.columns = blocking.rows.piece(b, down), blocking.columns.piece(b, across)
        at = Place(batch, self.columns, blocking.steps.piece(b, b.index(0)))
        with self.if_live(self.rows.start, self.rows.length, self.columns):
            self.totals = self.start_block(at)
            counts = [blocking.runs.count, blocking.steps.count]
            with b.loops(counts) as numbers:
                self.is_first = b.all(*(b.compare("eq", each, 0) for each in numbers))
                self.is_last = b.all(*(b.compare("eq", each, b.sub(n, 1)) for each, n in zip(numbers, counts)))
                self.runs = blocking.runs.piece(b, numbers[0])
                self.slab(replace(at, steps=blocking.steps.piece(b, numbers[1])))

    @contextmanager
    def if_live(self, top: Value, height: Index, columns: Piece) -> Iterator[None]:
        is_live = self.p.is_live
        with self.b.when(is_live(top, height, columns.start, columns.length) if is_live else self.b.all()):
            yield

    def start_block(self, at: Place) -> Value:
        """Returns the matrix that holds the totals between slabs, and until they are finished."""
        b, result, width = self.b, self.p.result, self.tile.width
        if isinstance(result, InBuffer):
            return result.view(at)
        rows, panels = self.rows.most if self.keeps_block else self.tile.rows, -(-self.columns.most // width)
        totals = packing.scratch(b, self.p.total, rows, panels * width, is_padded=panels > 1)
        if result.start:
            packing.clear(b, totals, [self.padded_rows(), b.mul(self.panel_count(), width)])
            with b.loop(0, self.rows.length) as row:
                view = window(b, totals, [row.index, 0], {1: panels * width})
                result.start(at, b.add(self.rows.start, row.index), view)
        return totals

    def padded_rows(self) -> Index:
        """Returns the rows that the block's strips cover."""
        b, height = self.b, self.tile.rows
        return self.rows.length if isinstance(self.p.rows, int) else b.mul(ceiling(b, self.rows.length, height), height)

    def panel_count(self) -> Index:
        b, width = self.b, self.tile.width
        return 1 if self.columns.most <= width else simplest(ceiling(b, self.columns.length, width))

    def slab(self, at: Place) -> None:
        b, left, width = self.b, self.p.left, self.tile.width
        self.packed_rows = []
        for operand in left if isinstance(left, Sequence) else ():
            assert self.runs.most == 1
            self.packed_rows.append(packing.scratch(b, operand.word, self.rows.most, at.steps.most, is_padded=True))
            packing.pack_left(b, operand, at, self.runs.start, self.rows, self.padded_rows(), self.packed_rows[-1])
        with b.loops([self.panel_count()]) as (number,):
            if self.columns.most > width:
                start = b.add(self.columns.start, b.mul(number, width))
                length = b.min(b.sub(self.columns.length, b.mul(number, width)), width)
                at = replace(at, columns=Piece(b.div(start, width), start, length, width))
            self.panel(at)

    # One slab of one panel

    def panel(self, at: Place) -> None:
        b, p = self.b, self.p
        decoder = p.right.decoder if isinstance(p.right, Panels) else None
        if decoder and p.is_streamed and not p.instruction.is_biased:
            self.right: Callable[[Value], Right] = lambda run: self.decoding(at, decoder, run)
        else:
            views = self.right_side(at)
            self.right = lambda run: microkernel.read_from(b, views(run), self.tile.lanes)
        self.prefetch = prefetcher(b, p, self.blocking, at, self.columns, lambda: self.packed_slab(at))
        self.excess: Vectors = []
        if p.instruction.is_biased:
            self.excess = self.each_run(
                self.zeros(1), lambda run, totals: microkernel.excess(b, views(run)[0], at.steps.length, totals)
            )
        for rows in self.strips():
            with self.if_live(b.add(self.rows.start, rows.top), rows.live, at.columns):
                self.strip(at, rows)

    def packed_slab(self, at: Place) -> Value:
        b, p = self.b, self.p
        assert isinstance(p.right, Panels)
        steps = b.add(b.mul(b.add(b.mul(at.columns.number, p.runs), self.runs.start), p.steps), at.steps.start)
        return b.advance(p.right.start(at), b.mul(steps, p.packed_line))

    def decoding(self, at: Place, decoder: Decoder, run: Value) -> Right:
        """Returns a run of the slab as a right side that is widened in registers."""
        b = self.b

        def steps(first: Value, count: int) -> Iterator[list[Vectors]]:
            for n in range(0, count, decoder.together):
                for vectors in decoder.vectors(at, b.add(self.runs.start, run), b.add(b.add(at.steps.start, first), n)):
                    yield [[each] for each in vectors]

        return Right(steps, decoder.together)

    def right_side(self, at: Place) -> Callable[[Value], Sequence[Value]]:
        """Packs the right side if need be, and returns what gives the views of a run, by its number in the slab."""
        b, right, width, depth = self.b, self.p.right, self.tile.width, at.steps.most
        if isinstance(right, Matrix):
            corner = [at.steps.start, at.columns.start]
            return lambda run: [window(b, right.view(at, b.add(self.runs.start, run)), corner, {0: depth, 1: width})]

        def views(run: Value) -> list[Value]:
            return [b.view(each, b.mul(run, depth * width), [depth, width], [width, 1]) for each in memories]

        if isinstance(right, Panels) and not right.decoder:
            memories = [b.buffer_at(self.packed_slab(at), self.word)]
            return views
        words = [self.word] if isinstance(right, Panels) else [each.word for each in right]
        memories = [packing.scratch(b, each, self.runs.most * depth * width) for each in words]
        with b.loops([self.runs.length]) as (run,):
            if not isinstance(right, Panels):
                for operand, view in zip(right, views(run)):
                    packing.pack_right(b, operand, at, b.add(self.runs.start, run), view)
            elif right.decoder:
                packing.copy_right(b, self.decoding(at, right.decoder, run), at.steps.length, *views(run))
        return views

    def strips(self) -> Iterator[_StripRows]:
        """Runs the caller's loop body in a loop over whole strips, and in another over lower ones for what is left.

        Rows that are unbounded get the code for one height only, since a model has many products to compile.
        """
        b, height, count = self.b, self.tile.rows, self.rows.length
        bound = self.p.rows if isinstance(self.p.rows, int) else self.p.most_rows
        if bound is None:
            with b.loop(0, count, height) as loop:
                yield _StripRows(loop.index, height, b.min(b.sub(count, loop.index), height))
            return
        is_static, low = isinstance(self.p.rows, int), bound % height
        whole = simplest(b.sub(count, b.apply("arith.remui", count, height))) if low or not is_static else count
        if bound >= height:
            with b.loop(0, whole, height) as loop:
                yield _StripRows(loop.index, height, height)
        if is_static and low:
            with b.when(b.compare("ne", whole, count)):
                yield _StripRows(b.index(whole), low, low)
        elif not is_static and height > 1:
            low = low or -(-height // 2)
            with b.loop(whole, count, low) as loop:
                yield _StripRows(loop.index, low, b.min(b.sub(count, loop.index), low) if low > 1 else 1)

    # One tile

    def zeros(self, rows: int, element: Type | None = None) -> list[Value]:
        return [self.b.zero(types.vector(self.tile.lanes, element or self.p.total))] * (rows * self.tile.vectors)

    def each_run(self, start: Vectors, add: Callable[[Value, Vectors], Vectors]) -> Vectors:
        if self.runs.length == 1:
            return add(self.b.index(0), start)
        with self.b.loop(0, self.runs.length, 1, start) as loop:
            loop.next = add(loop.index, loop.carried)
        return loop.results

    def left_side(self, at: Place, run: Value, rows: _StripRows) -> list[Strip]:
        b, left, depth = self.b, self.p.left, at.steps.most
        if isinstance(left, Matrix):
            return [rows.of(b, left.view(at, run), at.steps.start, depth)]
        if isinstance(left, Rows):
            starts = (left.start(at, run, b.add(self.rows.start, row)) for row in rows.numbers(b))
            return [[(b.view(b.buffer_at(each, self.word), 0, [1, depth], [depth, 1]), 0) for each in starts]]
        return [rows.whole().of(b, each, 0, depth) for each in self.packed_rows]

    def strip(self, at: Place, rows: _StripRows) -> None:
        b, p, result, tile = self.b, self.p, self.p.result, self.tile
        column = b.sub(at.columns.start, 0 if isinstance(result, InBuffer) else self.columns.start)
        kept = rows
        if isinstance(result, ByRows):
            kept = replace(rows.whole(), top=rows.top if self.keeps_block else b.index(0))
        place = kept.of(b, self.totals, column, tile.width)
        if p.before_row:
            with b.loop(0, rows.live) as line:
                p.before_row(b.add(b.add(self.rows.start, rows.top), line.index))

        def add_run(run: Value, totals: Vectors) -> Vectors:
            def each_turn(step: Value, count: int) -> None:
                if self.prefetch:
                    runs = b.add(b.mul(b.apply("arith.divui", rows.top, tile.rows), self.runs.most), run)
                    self.prefetch(b.add(b.mul(runs, at.steps.most), step), count)

            lefts = self.left_side(at, b.add(self.runs.start, run), rows)
            update: Update = p.update or (lambda total, xs, ys: p.instruction.multiply_add(b, total, xs[0], ys[0]))

            def add(first: Index, count: Index, sums: Vectors) -> Vectors:
                return microkernel.multiply(b, lefts, self.right(run), count, sums, update, each_turn, first)

            if p.instruction.burst:
                return microkernel.in_bursts(b, p.instruction.burst, at.steps.length, totals, add)
            return add(0, at.steps.length, totals)

        def add_scaled_run(run: Value, totals: Vectors) -> Vectors:
            assert p.scales is not None
            sums = (b.convert("arith.sitofp", x, p.total) for x in add_run(run, self.zeros(rows.height, types.i32)))
            scales = cycle(p.scales(at, b.add(self.runs.start, run)))
            return [b.apply("llvm.intr.fmuladd", *each) for each in zip(sums, scales, totals)]

        start = self.start_tile(place)
        if self.excess:
            start = [*map(b.sub, start, cycle(self.excess))]
        microkernel.store_tile(b, place, self.each_run(start, add_scaled_run if p.scales else add_run))
        if isinstance(result, ByRows):
            with b.when(self.is_last), b.loop(0, rows.live) as line:
                view = window(b, self.totals, [b.add(kept.top, line.index), column], {1: tile.width})
                result.finish(at, b.add(b.add(self.rows.start, rows.top), line.index), view)

    def start_tile(self, place: Strip) -> Vectors:
        b, result, zeros = self.b, self.p.result, self.zeros(len(place))

        def load() -> Vectors:
            return microkernel.load_tile(b, place, self.tile.lanes)

        if isinstance(result, InBuffer):
            return [b.spread(result.initial, each.type) for each in zeros] if result.initial else load()
        return load() if result.start else b.branch(self.is_first, lambda: zeros, load)
