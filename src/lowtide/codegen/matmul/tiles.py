"""How much of a matrix product's result stays in registers."""

from dataclasses import dataclass

from lowtide.dialects import types
from lowtide.dialects.core import Type
from lowtide.target import Target

MAX_ROWS = 8
"""The most rows in a register tile, since each row needs an address register."""


@dataclass(frozen=True)
class Tile:
    rows: int
    vectors: int
    lanes: int

    @property
    def width(self) -> int:
        return self.vectors * self.lanes


def _lanes(target: Target, element: Type) -> int:
    return target.lanes * 32 // max(types.bits(element), 32)


def block_tile(target: Target, rows: int, columns: int, element: Type) -> Tile:
    """Returns the register tile for blocks that are in the first-level cache, with a width that divides theirs.

    It has enough accumulators to hide the latency of a multiply-add, leaving registers for the operands.
    """
    lanes = min(_lanes(target, element), columns & -columns)
    accumulators, wide = (16, 4) if target.registers == 32 else (12, 2)
    vectors = min(max(wide, 8 // rows), columns // lanes & -(columns // lanes))
    return Tile(min(rows, accumulators // vectors, MAX_ROWS), vectors, lanes)


def panel_tile(target: Target, columns: int | None, element: Type) -> Tile:
    """Returns the register tile for padded panels that stream from L2: as many accumulators as fit, and
    little padding.
    """
    lanes, (accumulators, wide) = _lanes(target, element), (24, 4) if target.registers == 32 else (12, 2)
    needed = wide if columns is None else -(-columns // lanes)
    vectors = min(range(wide, 0, -1), key=lambda each: -(-needed // each) * (each + 0.25))
    return Tile(min(accumulators // vectors, MAX_ROWS), vectors, lanes)
