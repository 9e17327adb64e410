"""A *stage* is one loop nest that fills buffers in row-major order: a `linalg.generic` with its producers fused."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, product
from math import prod

from lowtide.codegen.costs import MIN_VECTOR_AXIS
from lowtide.codegen.vectorize.accesses import MAX_SHUFFLED_STEP
from lowtide.dialects import types
from lowtide.dialects.arith import identity
from lowtide.frontends.tensor.formulas.indices import count, digits, estimate, place, reach, stride, substitute
from lowtide.frontends.tensor.formulas.loops import Loops, coalesce, refine
from lowtide.frontends.tensor.formulas.nodes import ZERO, FlatBuffer, Formula, apply, index, load, loads, loop, variable

MAX_TAPS = 256
"""Windows that touch or overlap are vectorized across, unless their rows are longer than this."""
_IDEMPOTENT = {f"arith.{name}" for name in ["andi", "ori", "maxsi", "minsi", "maxui", "minui", "maximumf", "minimumf"]}


@dataclass(frozen=True)
class TensorFormula:
    """This is a tensor, given as the formula for its element at each index of some loops."""

    loops: Loops
    formula: Formula

    @staticmethod
    def stored(buffer: FlatBuffer, shape: Sequence[Formula]) -> "TensorFormula":
        return TensorFormula(loops := tuple(map(loop, shape)), load(buffer, place(loops)))

    @property
    def shape(self) -> list[Formula]:
        return [each.length for each in self.loops]

    @property
    def buffer(self) -> FlatBuffer | None:
        """Returns the buffer that holds exactly this tensor in row-major order, or None."""
        x = self.formula
        is_whole = x.kind == "load" and x.address is place(self.loops) and x.data.count is count(self.loops)
        return x.data if is_whole else None

    def at(self, indices: Sequence[Formula]) -> Formula:
        return substitute([self.formula], dict(zip(self.loops, indices, strict=True)))[0]

    def reshaped(self, shape: Sequence[Formula]) -> "TensorFormula":
        if self.buffer:
            return TensorFormula.stored(self.buffer, shape)
        return TensorFormula(loops := tuple(map(loop, shape)), self.at([*digits(place(loops), self.loops).values()]))


@dataclass(frozen=True)
class Stage:
    """For each index of `loops`: the `totals` begin as `starts`, and become `values` at each index of `reduced`.

    A stage that reduces nothing has only `values`.
    """

    loops: Loops
    values: tuple[Formula, ...]
    reduced: Loops = ()
    totals: tuple[Formula, ...] = ()
    starts: tuple[Formula, ...] = ()

    @property
    def formulas(self) -> tuple[Formula, ...]:
        return (*self.values, *self.starts)

    def with_formulas(self, formulas: Sequence[Formula]) -> "Stage":
        return replace(self, values=tuple(formulas[: len(self.values)]), starts=tuple(formulas[len(self.values) :]))

    def substituted(self, mapping: Mapping[Formula, Formula]) -> "Stage":
        return self.with_formulas(substitute(self.formulas, mapping))

    def refined(self) -> tuple["Stage", dict[Formula, Formula]]:
        """Returns the stage with its loops split so that divisions cancel, and the new loops in terms of the old."""
        parts, formulas = refine((*self.loops, *self.reduced), self.formulas)
        loops, reduced = (tuple(each for old in side for each in parts[old]) for side in (self.loops, self.reduced))
        origins = {new: digit for old in self.loops for new, digit in digits(old, parts[old]).items()}
        return replace(self.with_formulas(formulas), loops=loops, reduced=reduced), origins

    def coalesced(self, *others: Formula) -> tuple["Stage", list[Formula]]:
        """Returns the stage with neighbouring loops merged where possible, and other formulas in terms of those."""
        loops, formulas = coalesce(self.loops, [*others, *self.formulas])
        reduced, own = coalesce(self.reduced, formulas[len(others) :])
        return replace(self.with_formulas(own), loops=loops, reduced=reduced), formulas[: len(others)]

    def terms(self) -> list[Formula] | None:
        """Returns the terms if each value is `op(total, term)` for an op that may be reordered, and otherwise None."""
        found = []
        for value, total in zip(self.values, self.totals):
            term = next((x for x in value.operands if x is not total), total)
            if (
                identity(value.kind, value.type) is None
                or total not in value.operands
                or any(map(term.uses, self.totals))
            ):
                return None
            found.append(term)
        return found

    def without_repeats(self) -> "Stage":
        """Drops the reduced loops that only repeat their terms, if meeting a term twice changes no total."""
        if self.terms() is None or any(value.kind not in _IDEMPOTENT for value in self.values):
            return self
        return replace(self, reduced=varying(self.reduced, *self.values))

    def after(self, totals: Sequence[Formula], steps: Iterable[Mapping[Formula, Formula]]) -> list[Formula]:
        """Returns the totals after some steps, each of which gives the indices of reduced loops."""
        results = list(totals)
        for step in steps:
            results = substitute(self.values, {**dict(zip(self.totals, results)), **step})
        return results

    def unrolled(self) -> list[Formula]:
        """Returns the results of a reduction of a static length, with every step written out."""
        indices = product(*(range(each.length.static or 0) for each in self.reduced))
        return self.after(self.starts, (dict(zip(self.reduced, map(index, at))) for at in indices))

    def main_address(self) -> Formula | None:
        """Returns the address of the load that sweeps the most memory, or None if there is no load."""

        def weight(x: Formula) -> tuple[int, bool, int]:
            return estimate(count([*filter(x.uses, (*self.loops, *self.reduced))])), not x.data.is_constant, x.data.age

        found = max(loads(*self.values), key=weight, default=None)
        return found and found.address

    def in_memory_order(self) -> "Stage":
        address = self.main_address()
        if address is None:
            return self
        reduced = self.reduced if self.terms() is None else by_stride(self.reduced, address)
        return replace(self, loops=by_stride(self.loops, address), reduced=reduced)

    def rejoined(self, origins: Mapping[Formula, Formula]) -> "Stage":
        """Moves each piece of a split loop that has no stride of its own, such as a parity, behind its outer piece."""
        loops, address = list(self.loops), self.main_address() or ZERO
        for outer, inner in pairwise(origins):
            if origins[inner].variables & origins[outer].variables and stride(address, inner) in (None, ZERO):
                loops.remove(inner)
                loops.insert(loops.index(outer) + 1, inner)
        return replace(self, loops=tuple(loops))

    def lane(self) -> Formula | None:
        """Returns the loop to vectorize, or None if none suits."""
        across, address = lane_among(self.loops), self.main_address()
        if not self.reduced:
            return across
        along = self.reduced[-1]
        if across and address and address.uses(across):
            step, taps = reach(address, across), along.length.static or 0
            is_window = step <= min(taps, MAX_SHUFFLED_STEP) and taps <= MAX_TAPS
            if is_window or step < (reach(address, along) or 1 << 60):
                return across
        return along if self.terms() else None


def lane_among(loops: Sequence[Formula]) -> Formula | None:
    return next((each for each in reversed(loops) if estimate(each.length) >= MIN_VECTOR_AXIS), None)


def varying(loops: Loops, *formulas: Formula) -> Loops:
    """Leaves out the loops along which the formulas are broadcast. One that may be empty stays."""
    return tuple(each for each in loops if not each.length.static or any(x.uses(each) for x in formulas))


def _spacing(address: Formula, loop: Formula) -> int:
    """Estimates the stride. An index that is read from memory is taken to move by one, as it does in resampling."""
    terms = [(factors, n) for factors, n in address.terms if any(each.uses(loop) for each in factors)]
    if all(loads(*factors) for factors, _ in terms):
        return min(abs(n) * prod(map(estimate, factors[1:])) for factors, n in terms)
    return reach(address, loop)


def by_stride(loops: Loops, address: Formula) -> Loops:
    """Sorts loops by decreasing stride. A loop that does not move the address stays where it is."""
    moving = iter(sorted(filter(address.uses, loops), key=lambda each: -_spacing(address, each)))
    return tuple(next(moving) if address.uses(each) else each for each in loops)


def summed_in_f32(stage: Stage) -> Stage:
    """Returns the stage with each sum of narrow floats accumulated in f32. Its products are not rounded either."""

    def wide(x: Formula) -> Formula:
        return apply("arith.extf", types.f32, x)

    values, totals, starts = list(stage.values), list(stage.totals), list(stage.starts)
    for n, (value, total) in enumerate(zip(stage.values, stage.totals)):
        term = next((x for x in value.operands if x is not total), total)
        others = (term, *stage.values[:n], *stage.values[n + 1 :])
        is_sum = value.kind == "arith.addf" and total in value.operands and not any(x.uses(total) for x in others)
        if is_sum and types.is_narrow_float(total.type):
            term = apply(term.kind, types.f32, *map(wide, term.operands)) if term.kind == "arith.mulf" else wide(term)
            totals[n], starts[n] = variable(types.f32), wide(starts[n])
            values[n] = apply("arith.addf", types.f32, totals[n], term)
    return replace(stage, values=tuple(values), totals=tuple(totals), starts=tuple(starts))
