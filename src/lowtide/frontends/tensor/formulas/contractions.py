"""Describes sums of products as the micro-kernel sees them: matmuls, batched or not, and convolutions.

    total[batch, rows, columns] += left[batch, rows, depth] * right[batch, depth, columns]

Each of the four is any number of loops. The left side is read where it lies: a row is a few *runs* of
consecutive elements, one for each tap of a convolution. The right side is packed into *panels* of a few vectors'
width, in which the depth runs from one row of vectors to the next.

Quantized weights in groups have a *scale* for each run: `total += float(left * right) * scale`, on small integers.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

from lowtide.codegen.matmul.instructions import FUSED, Instruction, dot_instruction, integer_instruction
from lowtide.codegen.matmul.tiles import Tile, choose_tile
from lowtide.dialects import types
from lowtide.frontends.tensor.formulas.indices import count, stride
from lowtide.frontends.tensor.formulas.integers import interval_of, resized
from lowtide.frontends.tensor.formulas.loops import Loops
from lowtide.frontends.tensor.formulas.nodes import Formula, apply, constant, guard_of, loads, number_of, variable
from lowtide.frontends.tensor.formulas.stages import Stage
from lowtide.intervals import Interval
from lowtide.target import Target


def _product(stage: Stage) -> Formula | None:
    terms, kinds = stage.terms(), (("arith.addf", "arith.mulf"), ("arith.addi", "arith.muli"))
    if not terms or len(terms) > 1 or (stage.values[0].kind, terms[0].kind) not in kinds:
        return None
    return terms[0] if types.bits(terms[0].type) in (32, 64) else None


def scale_of(stage: Stage) -> Formula | None:
    """Returns the scale if the stage is a sum of scaled products of integers, and otherwise None."""
    if (term := _product(stage)) is None or term.type != types.f32 or term.operands[0].kind != "arith.sitofp":
        return None
    (inner,) = term.operands[0].operands
    return term.operands[1] if inner.kind == "arith.muli" and inner.type == types.i32 else None


def factors(stage: Stage) -> tuple[Formula, ...] | None:
    """Returns the two factors if the stage is a sum of products of 32 or 64 bits, and otherwise None."""
    if (term := _product(stage)) is None:
        return None
    return (term.operands[0].operands[0] if scale_of(stage) else term).operands


def summing(stage: Stage, term: Formula) -> Stage:
    """Returns the stage that sums a term from zero, over the same loops."""
    total = variable(term.type)
    value = apply("arith.addf" if types.is_float(term.type) else "arith.addi", term.type, total, term)
    return replace(stage, values=(value,), totals=(total,), starts=(constant(0, term.type),))


def with_factors(stage: Stage, left: Formula, right: Formula, scale: Formula | None = None) -> Stage:
    """Returns the stage with other factors and a start of zero. It keeps its scale unless it is given another."""
    term = apply("arith.mulf" if types.is_float(left.type) else "arith.muli", left.type, left, right)
    if scale := scale or scale_of(stage):
        term = apply("arith.mulf", scale.type, apply("arith.sitofp", scale.type, term), scale)
    return summing(stage, term)


def _unwidened(x: Formula) -> Formula:
    while x.kind == "arith.extf":
        x = x.operands[0]
    return x


def widened(x: Formula, factor: Formula) -> Formula:
    """Extends a narrow form of a factor to the factor's type."""
    if x.type == factor.type:
        return x
    if types.is_float(x.type):
        return apply("arith.extf", factor.type, x)
    return resized(x, factor.type, signed=interval_of(factor).within(Interval.signed(types.bits(x.type))))


def quickest_instruction(target: Target, left: Formula, right: Formula) -> Instruction:
    """Returns the instruction for two factors, going by the values or the types that they were widened from."""
    if left.type == types.i32:
        return integer_instruction(target, interval_of(left), interval_of(right))
    return dot_instruction(target, _unwidened(left).type, _unwidened(right).type, left.type)


def as_members(x: Formula, instruction: Instruction) -> Formula:
    """Returns a factor in the type that an instruction takes."""
    if instruction.member is None:
        return x
    return _unwidened(x) if types.is_float(x.type) else resized(x, instruction.member)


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
    def scale(self) -> Formula | None:
        return scale_of(self.stage)

    def with_right(self, right: Formula, scale: Formula | None) -> "Contraction":
        left, old = self._factors
        return replace(self, stage=with_factors(self.stage, left, widened(right, old), scale))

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
        tile = choose_tile(self.target, self.stage.totals[0].type, None, count(self.columns).static)
        return replace(tile, rows=tile.rows // 2) if self.scale else tile

    @property
    def runs(self) -> Runs | None:
        """Returns the runs of the left side, or None if it cannot be read in place."""
        runs = self._runs(self.sides[0])
        if runs and self.scale:
            most = (count(runs.along).static or 1 << 31) * prod(interval_of(x).magnitude for x in self._factors)
            is_shared = not any(map(self.scale.uses, (*self.rows, *runs.along)))
            return runs if self.instruction.member and is_shared and most <= Interval.signed(32).high else None
        return runs

    def _runs(self, left: Formula) -> Runs | None:
        guard, depth = None, self.stage.reduced
        if (parts := guard_of(left)) and number_of(parts[2]) == 0:
            guard, left, _ = parts
        if left.kind != "load":
            return None
        grouped = [x for x in loads(self._factors[1], *filter(None, [self.scale])) if not x.uses(depth[-1])]
        taps, fixed = len(depth), [*grouped, *filter(None, [guard])]
        while taps and stride(left.address, depth[taps - 1]) is count(depth[taps:]):
            if any(x.uses(depth[taps - 1]) for x in fixed):
                break
            taps -= 1
        return (
            Runs(left, guard, depth[:taps], depth[taps:]) if taps < len(depth) and count(depth[:taps]).static else None
        )
