"""Describes sums of products as the micro-kernel sees them: matmuls, batched or not, and convolutions.

    total[batch, rows, columns] += left[batch, rows, depth] * right[batch, depth, columns]

Each of the four is any number of loops. The left side is read where it lies: a row is a few *runs* of
consecutive elements, one for each tap of a convolution. The right side is packed into *panels* of a few vectors'
width, in which the depth runs from one row of vectors to the next.
"""

from dataclasses import dataclass
from functools import cached_property

from lowtide.codegen.matmul.instructions import FUSED, Instruction, dot_instruction
from lowtide.codegen.matmul.tiles import Tile, choose_tile
from lowtide.dialects import types
from lowtide.dialects.core import Type
from lowtide.frontends.tensor.formulas.indices import count, stride
from lowtide.frontends.tensor.formulas.loops import Loops
from lowtide.frontends.tensor.formulas.nodes import Formula, apply, guard_of, number_of
from lowtide.frontends.tensor.formulas.stages import Stage
from lowtide.target import Target


def factors(stage: Stage) -> tuple[Formula, ...] | None:
    """Returns the two factors if the stage is a sum of products of 32 or 64 bits, and otherwise None."""
    terms, kinds = stage.terms(), (("arith.addf", "arith.mulf"), ("arith.addi", "arith.muli"))
    if not terms or len(terms) > 1 or (stage.values[0].kind, terms[0].kind) not in kinds:
        return None
    return terms[0].operands if types.bits(terms[0].type) in (32, 64) else None


def _unwidened(x: Formula) -> Formula:
    while x.kind in ("arith.extf", "arith.extsi"):
        x = x.operands[0]
    return x


def widened(x: Formula, type: Type) -> Formula:
    """Extends a float or a signed integer to a type that is at least as wide."""
    return x if x.type == type else apply("arith.extf" if types.is_float(type) else "arith.extsi", type, x)


def quickest_instruction(target: Target, left: Formula, right: Formula) -> Instruction:
    """Returns the instruction for two factors, going by the types that they were widened from."""
    return dot_instruction(target, _unwidened(left).type, _unwidened(right).type, left.type)


def as_members(x: Formula, instruction: Instruction) -> Formula:
    """Returns a factor in the type that an instruction takes."""
    return widened(_unwidened(x), instruction.member) if instruction.member else x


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
    def instruction(self) -> Instruction:
        """Returns the quickest instruction whose words each lie within one run."""
        quickest = quickest_instruction(self.target, *self._factors)
        runs = self._runs(as_members(self._factors[0], quickest))
        length = count(runs.along if runs else self.stage.reduced[-1:]).static or 1
        return quickest if length % quickest.members == 0 else FUSED

    @property
    def sides(self) -> list[Formula]:
        """Returns the left and right factors in the type that the micro-kernel reads."""
        return [as_members(x, self.instruction) for x in self._factors]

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
        return choose_tile(self.target, self.stage.totals[0].type, None, count(self.columns).static)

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
