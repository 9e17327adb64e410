"""Describes sums of products as the micro-kernel sees them: matmuls, batched or not, and convolutions.

    total[batch, rows, columns] += left[batch, rows, depth] * right[batch, depth, columns]

Each of the four is any number of loops. The left side is read where it lies: a row is a few *runs* of
consecutive elements, one for each tap of a convolution. The right side is packed into *panels* of a few vectors'
width, in which the depth runs from one row of vectors to the next.
"""

from dataclasses import dataclass
from functools import cached_property

from lowtide.codegen.matmul.tiles import Tile, panel_tile
from lowtide.dialects import types
from lowtide.frontends.tensor.formulas.indices import count, stride
from lowtide.frontends.tensor.formulas.loops import Loops
from lowtide.frontends.tensor.formulas.nodes import Formula, guard_of, number_of
from lowtide.frontends.tensor.formulas.stages import Stage
from lowtide.target import Target


def factors(stage: Stage) -> tuple[Formula, ...] | None:
    """Returns the two factors if the stage is a sum of products of 32 or 64 bits, and otherwise None."""
    terms, kinds = stage.terms(), (("arith.addf", "arith.mulf"), ("arith.addi", "arith.muli"))
    if not terms or len(terms) > 1 or (stage.values[0].kind, terms[0].kind) not in kinds:
        return None
    return terms[0].operands if types.bits(terms[0].type) in (32, 64) else None


def unwidened(x: Formula) -> Formula | None:
    """Returns the bf16 formula that an f32 one was extended from, or None."""
    return x.operands[0] if x.kind == "arith.extf" and (x.type, x.operands[0].type) == (types.f32, types.bf16) else None


@dataclass(frozen=True)
class Runs:
    """This describes a row of the left side as contiguous runs: `taps` picks a run, and `along` steps through it."""

    load: Formula
    guard: Formula | None
    """Where this is false, a whole run is zeros."""
    taps: Loops
    along: Loops


@dataclass(frozen=True)
class Contraction:
    """This is a stage whose factors are in the order left, right, and whose last loops are the columns."""

    stage: Stage
    column_loops: int
    target: Target

    @cached_property
    def _factors(self) -> tuple[Formula, ...]:
        found = factors(self.stage)
        assert found is not None
        return found

    @cached_property
    def members(self) -> int:
        """Returns how many adjacent elements along K one instruction takes: 2 for a bf16 dot product, or 1."""
        left, right = map(unwidened, self._factors)
        if not (left and right and self.target.has_bf16_dot):
            return 1
        runs = self._runs(left)
        return 2 if (count(runs.along if runs else self.stage.reduced[-1:]).static or 1) % 2 == 0 else 1

    @property
    def sides(self) -> list[Formula]:
        """Returns the left and right factors in the type that the micro-kernel reads."""
        return [x.operands[0] if self.members > 1 else x for x in self._factors]

    @property
    def columns(self) -> Loops:
        return self.stage.loops[-self.column_loops :]

    @property
    def batch(self) -> Loops:
        return tuple(filter(self._factors[1].uses, self.stage.loops[: -self.column_loops]))

    @property
    def rows(self) -> Loops:
        return tuple(each for each in self.stage.loops[: -self.column_loops] if each not in self.batch)

    @property
    def tile(self) -> Tile:
        return panel_tile(self.target, count(self.columns).static, self.stage.totals[0].type)

    @property
    def runs(self) -> Runs | None:
        """Returns the runs of the left side, or None if it cannot be read in place."""
        return self._runs(self.sides[0])

    def _runs(self, left: Formula) -> Runs | None:
        guard, depth = None, self.stage.reduced
        if (parts := guard_of(left)) and number_of(parts[2]) == 0:
            guard, left, _ = parts
        if left.kind != "load":
            return None
        taps = len(depth)
        while taps and stride(left.address, depth[taps - 1]) is count(depth[taps:]):
            if guard and guard.uses(depth[taps - 1]):
                break
            taps -= 1
        return (
            Runs(left, guard, depth[:taps], depth[taps:]) if taps < len(depth) and count(depth[:taps]).static else None
        )
