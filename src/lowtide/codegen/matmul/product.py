"""What a front end tells the engine about a contraction.

    total[batch, row, column] += left[batch, row, run, step] * right[batch, run, step, column]

The depth is `runs` times `steps`: a run is a tap of a convolution, or one of several deferred products. Steps count the
words that the instruction takes. Each total takes its terms in that order, whatever the blocking.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from lowtide.codegen.matmul.instructions import Instruction
from lowtide.codegen.matmul.tiles import Tile
from lowtide.dialects import types
from lowtide.dialects.core import Type, Value
from lowtide.dialects.spec import Index

STREAMED_ROWS = 3
"""With at most this many rows, a tile leaves enough registers to widen the right side in."""


@dataclass(frozen=True)
class Piece:
    """Describes one of the consecutive parts into which an axis is cut."""

    number: Value
    start: Value
    length: Index
    most: int
    """No piece of the axis is longer than this."""


@dataclass(frozen=True)
class Place:
    """Says which part of the product the engine is writing."""

    batch: Sequence[Value]
    columns: Piece
    """The current panel, or while totals are being started, the current block."""
    steps: Piece


@dataclass(frozen=True)
class Matrix:
    """The micro-kernel can read this operand as it lies.

    `view` takes a run, and gives all the left side's rows by its steps, or the right side's steps by its columns.
    """

    view: Callable[[Place, Value], Value]


@dataclass(frozen=True)
class Rows:
    """The left side's rows lie anywhere. `start` takes a run and a row, and gives the current steps' address."""

    start: Callable[[Place, Value, Value], Value]


@dataclass(frozen=True)
class Decoder:
    """Widens panels that were packed in fewer bits than the instruction takes, as quantized weights are.

    `vectors` takes a run and a step that is a multiple of `together`, and gives the words of that many steps.
    """

    vectors: Callable[[Place, Value, Value], Sequence[Sequence[Value]]]
    together: int
    bits: int
    """The packed size of one word."""


@dataclass(frozen=True)
class Panels:
    """The right side is packed: at `start` are a batch's panels, each of runs by steps by the tile's width."""

    start: Callable[[Place], Value]
    decoder: Decoder | None = None


@dataclass(frozen=True)
class Computed:
    """The engine packs this operand, from a function that may widen or compute it.

    The functions take a run, a step, and a row of the left side or a column within the right side's panel.
    """

    word: Type
    members: Callable[[Place, Value, Value, Value], Sequence[Value]]
    is_along_depth: bool
    """Whether what it reads is contiguous from step to step, and not from row to row or column to column."""
    address: Callable[[Place, Value, Value, Value], Value] | None = None
    """Where it reads, if that is worth prefetching or if it has a `pitch`."""
    pitch: Index | None = None
    """If it is simply the words at `address`, along the depth, this is the number of words from column to column."""
    is_large: bool = False
    """Whether it is unlikely to be in the second-level cache."""


@dataclass(frozen=True)
class InBuffer:
    """The totals are in a buffer. `view` gives a batch's matrix, which is not read if there is an `initial`."""

    view: Callable[[Place], Value]
    initial: Value | None = None


@dataclass(frozen=True)
class ByRows:
    """The totals start as zeros in the engine's own memory.

    Each function takes a row's number and a view of its totals in the place's columns. `start` may fill them in, and
    `finish` gets them once they are complete and while they are still in the first-level cache.
    """

    finish: Callable[[Place, Value, Value], None]
    start: Callable[[Place, Value, Value], None] | None = None


Update = Callable[[Value, Sequence[Value], Sequence[Value]], Value]
"""Gives the next vector of totals, from the last one, a scalar of each left operand and a vector of each right one."""


@dataclass(frozen=True)
class Product:
    total: Type
    instruction: Instruction
    tile: Tile
    rows: Index
    columns: Index
    steps: Index
    left: Matrix | Rows | Sequence[Computed]
    right: Matrix | Panels | Sequence[Computed]
    result: InBuffer | ByRows
    batch: Sequence[Index] = ()
    runs: Index = 1
    most_rows: int | None = None
    """A bound that a dynamic number of rows usually reaches."""
    is_live: Callable[[Value, Index, Value, Index], Value] | None = None
    """Takes a first row, a height, a first column and a width, and says whether any total there is wanted."""
    update: Update | None = None
    """This replaces the instruction, for a contraction that is no sum of products."""
    scales: Callable[[Place, Value], Sequence[Value]] | None = None
    """If this is given, each run is summed in i32. It takes a run, and gives that sum's scale in each column.

    Sums and totals both stay in registers, so the tile should have half the usual rows.
    """
    before_row: Callable[[Value], None] | None = None
    """This is given each row's number before its strip, so that prefetches for later work can be spread over this."""

    @property
    def line(self) -> int:
        """Returns the bytes of one step of a panel, as the micro-kernel takes it."""
        return self.tile.width * types.size(self.instruction.word(self.total))

    @property
    def packed_line(self) -> int:
        """Returns the bytes of one step of a panel, as it lies in memory."""
        decoder = self.right.decoder if isinstance(self.right, Panels) else None
        return self.tile.width * decoder.bits // 8 if decoder else self.line

    @property
    def is_streamed(self) -> bool:
        """Returns whether so few rows share packed panels that the time goes into reading those, once."""
        is_low = isinstance(self.rows, int) and self.rows <= min(self.tile.rows, STREAMED_ROWS)
        return is_low and isinstance(self.right, Panels) and isinstance(self.steps, int)
