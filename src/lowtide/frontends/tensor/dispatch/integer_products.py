"""Multiplies quantized operands as integers, and applies their zero points and scales afterwards.

    sum over k of ((x[m, k] - z[m]) a[m]) * (w[k, n] s[k div 32, n])
      =  a[m] * (sum over k of float(x[m, k] w[k, n]) s[k div 32, n]  -  z[m] * sum over k of w[k, n] s[k div 32, n])

The last sum is of frozen weights, and is taken at compile time. That also makes it free to move `x` by 128, to the
signedness that the CPU's instruction takes. Without groups the scales leave the sum, which is then exact.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from lowtide.codegen.matmul.instructions import integer_instruction
from lowtide.dialects import types
from lowtide.frontends.tensor.formulas.contractions import factors, summing
from lowtide.frontends.tensor.formulas.indices import count
from lowtide.frontends.tensor.formulas.integers import interval_of
from lowtide.frontends.tensor.formulas.nodes import Formula, apply, constant, is_constant, number_of
from lowtide.frontends.tensor.formulas.quantized import Scaled, as_scaled
from lowtide.frontends.tensor.formulas.stages import Stage
from lowtide.intervals import Interval
from lowtide.target import Target

LEAST_GROUP = 16
"""Scaling each shorter group would cost more than integers gain."""


@dataclass(frozen=True)
class IntegerProduct:
    stage: Stage
    """This sums the products of levels, each times its group's scale if there are groups."""
    _original: Stage
    _zero: Formula | None
    _weights: Scaled
    _scales: Sequence[Formula]

    def finished(self, total: Formula, store: Callable[[Stage], Sequence[Formula]]) -> Formula:
        """Returns the original sum, given the total of `stage`. `store` adds a job and returns its results."""
        if self._zero:
            zero = _converted(self._zero, total)
            kind = "f" if types.is_float(total.type) else "i"
            excess = apply(f"arith.mul{kind}", total.type, zero, self._sum_of_weights(store))
            total = apply(f"arith.sub{kind}", total.type, total, excess)
        total = _converted(total, self._original.totals[0])
        for scale in self._scales:
            total = apply("arith.mulf", total.type, total, scale)
        return total

    def _sum_of_weights(self, store: Callable[[Stage], Sequence[Formula]]) -> Formula:
        term, scale = self._weights.whole, self._weights.scale
        if scale:
            sides = apply("arith.sitofp", types.f64, term), apply("arith.extf", types.f64, scale)
            term = apply("arith.mulf", types.f64, *sides)
        (total,) = store(summing(replace(self.stage, loops=tuple(filter(term.uses, self.stage.loops))), term))
        return store(Stage(tuple(filter(term.uses, self.stage.loops)), (_rounded(total),)))[0] if scale else total


def _rounded(x: Formula) -> Formula:
    return apply("arith.truncf", types.f32, x)


def _converted(x: Formula, like: Formula) -> Formula:
    return x if x.type == like.type else apply("arith.sitofp", like.type, x)


def as_integers(stage: Stage, target: Target) -> IntegerProduct | None:
    """Returns the stage as a product of integers, if its sides are quantized, one is frozen, and the CPU gains."""
    sides = sorted(factors(stage) or (), key=is_constant)
    if [*map(is_constant, sides)] != [False, True] or not (left := as_scaled(sides[0])):
        return None
    if not (right := as_scaled(sides[1])) or _varies(left.scale, stage):
        return None
    levels, zero = left.whole, None
    if levels.kind == "arith.subi" and not _varies(levels.operands[1], stage):
        levels, zero = levels.operands
    is_grouped = _varies(right.scale, stage)
    length = _group(stage, right.scale) if right.scale and is_grouped else count(stage.reduced).static or 0

    def merit(shift: int) -> tuple[int, bool]:
        own = interval_of(levels)
        found = integer_instruction(target, Interval(own.low + shift, own.high + shift), interval_of(right.whole))
        return (found.members, not found.is_biased) if length % found.members == 0 else (1, False)

    shift = max((0, 128, -128), key=merit)
    most = (interval_of(left.whole).magnitude + 256) * interval_of(right.whole).magnitude * length
    may_wrap = types.is_float(sides[0].type) and most > Interval.signed(32).high
    if merit(shift)[0] == 1 or length < (LEAST_GROUP if is_grouped else 1) or may_wrap:
        return None
    if shift:
        levels, zero = _plus(levels, shift), _plus(zero or constant(0, types.i32), shift)
    weights = right if is_grouped else Scaled(right.whole)
    term = apply("arith.muli", types.i32, levels, weights.whole)
    if weights.scale:
        term = apply("arith.mulf", types.f32, apply("arith.sitofp", types.f32, term), weights.scale)
    scales = [x for x in (left.scale, None if is_grouped else right.scale) if x]
    return IntegerProduct(summing(stage, term), stage, zero, weights, scales)


def _plus(x: Formula, number: int) -> Formula:
    known = number_of(x)
    return (
        apply("arith.addi", x.type, x, constant(number, x.type)) if known is None else constant(known + number, x.type)
    )


def _varies(x: Formula | None, stage: Stage) -> bool:
    return x is not None and any(map(x.uses, stage.reduced))


def _group(stage: Stage, scale: Formula) -> int:
    """Returns how many consecutive terms share a scale, or 0 if that is not known."""
    refined, _ = replace(stage, starts=(scale,)).refined()
    last = refined.reduced[-1]
    return 0 if refined.starts[0].uses(last) else last.length.static or 0
