"""How much of a matrix product's result stays in registers."""

from dataclasses import dataclass

from lowtide.dialects import types
from lowtide.dialects.core import Type
from lowtide.target import Target

MAX_ROWS = 8
"""The most rows in a register tile, since each row needs an address register."""
IN_FLIGHT = 8
"""This many accumulators hide the latency of a multiply-add."""
TALL = 64
"""From this many rows, a tile that does not divide them is worth the code for a second, shorter one."""


@dataclass(frozen=True)
class Tile:
    rows: int
    vectors: int
    lanes: int

    @property
    def width(self) -> int:
        return self.vectors * self.lanes


def choose_tile(
    target: Target, element: Type, rows: int | None, columns: int | None, *, pads: bool = True, spare: int = 0
) -> Tile:
    """Returns the register tile for a result of these sizes, of which None is unknown.

    Unless it `pads`, its width divides the columns. `spare` is the number of vectors for each column
    that an update needs besides a product's.
    """
    lanes = target.lanes * 32 // max(types.bits(element), 32)
    accumulators, vectors = (24, 4) if target.registers == 32 else (12, 2)
    if spare:
        accumulators, vectors = min(accumulators, 16) // min(spare, 2), vectors // min(spare, 2)
    if rows is not None:
        accumulators = accumulators if rows >= TALL else min(accumulators, 16)
        vectors = max(vectors, IN_FLIGHT // rows)
    if columns is not None and pads:
        needed = -(-columns // lanes)
        vectors = min(range(vectors, 0, -1), key=lambda each: -(-needed // each) * (each + 0.25))
    elif columns is not None:
        lanes = min(lanes, columns & -columns)
        vectors = min(1 << vectors.bit_length() - 1, columns // lanes & -(columns // lanes))
    return Tile(min(accumulators // vectors, rows or MAX_ROWS, MAX_ROWS), vectors, lanes)
