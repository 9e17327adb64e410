"""What the passes over the scores share: which tiles they visit, how operands are packed, and a tile's scores.

A tile is kept transposed, with a row of the attention in each lane:

              rows ->
            +---------+
      depth | queries |  packed once for a block of rows
    +-------+---------+
    | keys  | scores  |  the keys are read where they lie
    +-------+---------+

So the keys need no transposing, and a row's maximum and sum need no reduction across lanes.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from lowtide.codegen.attention.masks import is_bounded, summarize
from lowtide.codegen.attention.problem import Attention, Matrices, working_type
from lowtide.codegen.matmul.blocking import Axis
from lowtide.codegen.matmul.engine import write_product
from lowtide.codegen.matmul.instructions import FUSED, Instruction, join
from lowtide.codegen.matmul.packing import fill, scratch
from lowtide.codegen.matmul.product import InBuffer, Matrix, Piece, Product, Update
from lowtide.codegen.matmul.tiles import MAX_ROWS, Tile, choose_tile
from lowtide.codegen.matmul.windows import window
from lowtide.dialects import types
from lowtide.dialects.core import Type, Value
from lowtide.dialects.spec import Index
from lowtide.rewrite.builder import Builder, simplest
from lowtide.rewrite.loops import ceiling, each_lane
from lowtide.rewrite.terms import Term
from lowtide.target import Target

ROWS, KEYS = 64, 64
"""The sides of a tile of the scores. Both are multiples of the widest register tile."""

Scores = Callable[[Value], Term]
"""This gives the scaled and masked scores of a panel of rows, for a key's number within the tile."""


def round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


class TileWriter:
    head: Value
    rows: Piece
    """The current block of rows."""
    keys: Piece
    """The current block of keys."""
    seen: Index
    """How many keys the current rows visit."""
    is_masked: Value
    """Whether a mask may change any score of the current tile."""

    def __init__(self, b: Builder, a: Attention, target: Target, rows: int = ROWS, keys: int = KEYS) -> None:
        self.b, self.a, self.target = b, a, target
        self.query, self.key, self.value = (a.operands[name] for name in ("query", "key", "value"))
        self.type = working_type(self.query.element)
        self.wide = choose_tile(target, self.type, None, None)
        self.lanes = self.wide.lanes
        self.row_blocks, self.key_blocks = Axis.cut(b, a.rows, rows), Axis.cut(b, a.keys, keys)
        self.height = round_up(self.row_blocks.most, self.lanes)
        """Buffers have room for this many rows."""

    # Loops

    def work(self, rows: Index) -> Value:
        """Estimates the vector operations that it takes for some rows to attend to all keys."""
        return self.b.mul(self.b.mul(rows, self.a.keys), -(-(self.key.width + self.value.width) // self.lanes))

    def token(self, row: Index) -> Value:
        return self.b.apply("arith.divui", row, self.a.group)

    @contextmanager
    def each_tile(self, first: Index = 0, step: Index = 1) -> Iterator[None]:
        """Loops over the blocks of keys that can affect the current rows, or over those among every `step`th.

        A NaN or an infinity reaches a row through a mask, as in PyTorch. So a tile that the mask rules out is skipped
        only if its operands are bounded.
        """
        b, a, rows, blocks = self.b, self.a, self.rows, self.key_blocks
        if a.is_causal:
            stop = b.add(rows.start, rows.length)
            seen = b.add(self.token(b.sub(stop, 1)), 1)
            count = ceiling(b, b.min(a.keys, seen), blocks.size)
            seen = b.select(b.compare("eq", stop, a.rows), a.keys, seen)  # The last rows take their last tile whole.
            blocks = replace(blocks, length=simplest(b.min(a.keys, seen)), count=simplest(count))
        self.seen = blocks.length
        per_row = ("query", "result", "result_gradient") if "result_gradient" in a.operands else ("query",)
        may_skip = self.are_bounded(per_row, rows) if a.mask else b.all()
        with b.loop(first, blocks.count, step) as loop:
            self.keys = keys = blocks.piece(b, loop.index)
            is_skipped = self.is_masked = b.negate(b.all())
            if a.mask:
                summary = summarize(b, a.mask, self.type, self.head, rows, keys)
                is_dead, self.is_masked = b.all(may_skip, b.negate(summary.is_live)), summary.has_effect
                (is_skipped,) = b.branch(is_dead, lambda: [self.are_bounded(("key", "value"), keys)], lambda: [is_dead])
            if a.is_causal:
                is_diagonal = b.compare("sgt", b.sub(b.add(keys.start, keys.length), 1), self.token(rows.start))
                self.is_masked = b.apply("arith.ori", self.is_masked, is_diagonal)
            with b.when(b.negate(is_skipped)):
                yield

    def are_bounded(self, names: Sequence[str], piece: Piece) -> Value:
        return self.b.all(*(is_bounded(self.b, self.a.operands[x], self.type, self.head, piece) for x in names))

    def padded_rows(self) -> Index:
        return simplest(self.b.mul(ceiling(self.b, self.rows.length, self.lanes), self.lanes))

    def panels(self) -> Iterator[tuple[Value, Tile]]:
        """Runs the caller's loop body for each wide panel of the current rows, and then for single vectors of them."""
        b, wide, stop = self.b, self.wide, self.padded_rows()
        whole = simplest(b.apply("arith.andi", stop, -wide.width)) if self.height >= wide.width else 0
        is_even = isinstance(self.a.rows, int) and round_up(self.a.rows, self.lanes) % wide.width == 0
        if whole != 0:
            with b.loop(0, whole, wide.width) as loop:
                yield loop.index, wide
        if not is_even:
            with b.loop(whole, stop, self.lanes) as loop:
                yield loop.index, Tile(MAX_ROWS, 1, self.lanes)

    # Memory

    def read(self, buffer: Value, at: Sequence[Index], lanes: int) -> Term:
        type = types.vector(lanes, types.element(buffer.type))
        return Term(self.b, self.b.value("vector.load", [buffer, [*map(self.b.index, at)]], type))

    def put(self, x: Term, buffer: Value, at: Sequence[Index]) -> None:
        self.b.op("vector.store", [x.value, buffer, [*map(self.b.index, at)]])

    def in_place(self, x: Matrices, instruction: Instruction = FUSED) -> Value:
        """Returns a view of the current keys' rows of an operand, in an instruction's words."""
        b, members = self.b, instruction.members
        assert x.pitch is not None
        memory = b.buffer_at(x.start(self.head, self.keys.start), instruction.word(x.element))
        return b.view(memory, 0, [self.keys.most, x.width // members], [simplest(b.div(x.pitch, members)), 1])

    def tile_for(self, x: Matrices, rows: int | None = None) -> Tile:
        """Returns the register tile for a product whose result has rows like an operand's."""
        return choose_tile(self.target, self.type, rows, x.width)

    def matrix_like(self, x: Matrices, height: int, word: Type | None = None) -> Value:
        """Allocates rows that are as wide as an operand's, in whole register tiles."""
        return scratch(self.b, word or self.type, height, round_up(x.width, self.tile_for(x).width))

    def packed(self, x: Matrices, piece: Piece, instruction: Instruction = FUSED) -> Value:
        """Copies some rows of an operand into the working type, or into an instruction's words along each row."""
        b, word, width = self.b, instruction.word(self.type), x.width // instruction.members
        buffer = self.matrix_like(replace(x, width=width), round_up(piece.most, self.lanes), word)
        with b.loops([piece.length]) as (row,):
            source = x.row(b, self.head, b.add(piece.start, row), instruction.word(x.element))
            with each_lane(b, width) as column:
                b.store(b.resize(b.load(source, [column]), word), buffer, [row, column])
            self._pad(buffer, row, width)
        return buffer

    def interleaved(self, element: Callable[[Value, Value], Value], width: Index, into: Value) -> Value:
        """Fills a matrix with words that each hold a bf16 of two neighbouring keys. An odd key is paired with zero."""
        b, length = self.b, self.keys.length
        with b.loops([simplest(ceiling(b, length, 2))]) as (pair,):
            first = b.mul(pair, 2)
            second = b.min(b.add(first, 1), b.sub(length, 1))
            kept = b.select(b.compare("eq", first, second), b.constant(0xFFFF, types.i32), -1)
            with each_lane(b, width, types.shape(into.type)[1]) as column:
                word = join(b, [b.resize(element(key, column), types.bf16) for key in (first, second)])
                b.store(b.apply("arith.andi", word, kept), into, [pair, column])
            if isinstance(width, int):
                self._pad(into, pair, width)
        return into

    def _pad(self, buffer: Value, row: Value, width: int) -> None:
        b = self.b
        if spare := types.shape(buffer.type)[1] - width:
            with each_lane(b, spare) as column:
                b.store(b.zero(types.element(buffer.type)), buffer, [row, b.add(width, column)])

    def as_left(self, x: Matrices, instruction: Instruction = FUSED) -> Value:
        """Returns the current keys' rows of an operand for the left side of a product, packed only to widen them."""
        is_ready = instruction.member or x.element == self.type
        return self.in_place(x, instruction) if is_ready else self.packed(x, self.keys)

    def as_right(self, x: Matrices) -> Value:
        """Returns them for the right side. Rows that lie far apart would evict each other, so they are packed."""
        is_ready = x.element == self.type and x.pitch == x.width and x.width % self.tile_for(x).width == 0
        return self.in_place(x) if is_ready else self.packed(x, self.keys)

    def by_lanes(self, buffer: Value, into: Value | None = None) -> Value:
        """Returns the transpose of a matrix with the current rows. Zeros fill up its last vector of them."""
        b, lanes, width, word = self.b, self.lanes, types.shape(buffer.type)[1], types.element(buffer.type)
        with b.loop(self.rows.length, self.padded_rows()) as row:
            self._pad(buffer, row.index, 0)
        result = into or scratch(b, word, width, self.height)
        with b.loop(0, self.rows.length, lanes) as strip:
            source = b.view(buffer, b.mul(strip.index, width), [width, lanes], [1, width])
            b.op("memref.copy", [source, window(b, result, [0, strip.index], {0: width, 1: lanes})])
        return result

    def transposed(self, buffer: Value) -> Value:
        height, width = types.shape(buffer.type)
        return self.b.view(buffer, 0, [width, height], [1, width])

    def write_rows(self, x: Matrices, piece: Piece, element: Callable[[Value, Value], Value]) -> None:
        """Writes some rows of an output, from a function of a row within the piece and a column."""
        b = self.b
        with b.loops([piece.length]) as (row,):
            into = x.row(b, self.head, b.add(piece.start, row))
            with each_lane(b, x.width) as column:
                b.store(b.resize(element(row, column), x.element), into, [column])

    # Products

    def multiply(
        self,
        matrices: Sequence[Value],
        rows: Piece,
        steps: Index,
        tile: Tile,
        instruction: Instruction = FUSED,
        *,
        adds: bool = False,
        update: Update | None = None,
        before_row: Callable[[Value], None] | None = None,
    ) -> None:
        """Multiplies the first two of three matrices into all columns of the third, or `adds` the product to it."""
        left, right, result = matrices
        product = Product(
            self.type,
            instruction,
            tile,
            rows.length,
            types.shape(result.type)[1],
            steps,
            Matrix(lambda *_: left),
            Matrix(lambda *_: right),
            InBuffer(lambda _: result, None if adds else self.b.zero(self.type)),
            most_rows=rows.most,
            update=update,
            before_row=before_row,
        )
        write_product(self.b, product, self.target)

    def multiply_panel(
        self,
        matrices: Sequence[Value],
        steps: int,
        first: Value,
        tile: Tile,
        instruction: Instruction = FUSED,
        before_row: Callable[[Value], None] | None = None,
    ) -> None:
        """Multiplies the current keys by one panel of the rows, which starts at `first`."""
        panels = [window(self.b, x, [0, first], {0: types.shape(x.type)[0], 1: tile.width}) for x in matrices[1:]]
        self.multiply([matrices[0], *panels], self.keys, steps, tile, instruction, before_row=before_row)

    # Scores

    def mask_by_lanes(self) -> Value | None:
        """Returns the current tile of the mask, laid out like the scores, if it differs from row to row."""
        b, mask, rows, keys = self.b, self.a.mask, self.rows, self.keys
        if not mask or not mask.step:
            return None
        staged = scratch(b, self.type, self.height, round_up(keys.most, self.lanes))
        result = scratch(b, self.type, types.shape(staged.type)[1], self.height)
        with b.when(self.is_masked):
            fill(
                b,
                staged,
                [rows.length, keys.length],
                lambda row, key: mask.element(self.head, b.add(rows.start, row), b.add(keys.start, key)),
            )
            self.by_lanes(staged, result)
        return result

    def with_scores(
        self, products: Value, mask: Value | None, first: Value, width: int, use: Callable[[Scores], Sequence[Value]]
    ) -> Sequence[Value]:
        """Calls `use` with a panel's scores: in one branch for a tile that is masked, and in another for the rest."""
        b, a = self.b, self.a

        def plain(key: Value) -> Term:
            return self.read(products, [key, first], width) * a.scale

        def masked(key: Value) -> Term:
            score, number = plain(key), b.add(self.keys.start, key)
            if mask:
                score += self.read(mask, [key, first], width)
            elif a.mask:
                score += Term(b, a.mask.element(self.head, self.rows.start, number))
            if a.is_causal:
                hidden = b.max(b.sub(b.mul(number, a.group), b.add(self.rows.start, first)), 0)
                score = Term(b, b.first_lanes(hidden, width)).choose(-math.inf, score)
            return score

        return b.branch(self.is_masked, lambda: use(masked), lambda: use(plain))
