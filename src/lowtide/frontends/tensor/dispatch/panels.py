"""Packs the right side of a contraction into panels, in as few bytes as its formula allows.

    right[k, n]  at  [n div width, k div members, n mod width, k mod members]

Of a quantized or narrow side only the parts are packed, and the formula that widens them stays. Levels of four bits
share a byte with those of the next step. A scale is packed once for its group.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from lowtide.dialects import types
from lowtide.frontends.tensor.formulas.contractions import Contraction
from lowtide.frontends.tensor.formulas.indices import count, digits, divide, estimate, flatten, place, substitute
from lowtide.frontends.tensor.formulas.integers import interval_of
from lowtide.frontends.tensor.formulas.loops import Loops
from lowtide.frontends.tensor.formulas.nodes import Formula, apply, constant, guarded, load, loop
from lowtide.frontends.tensor.formulas.quantized import is_level, is_nibble, parts_of
from lowtide.frontends.tensor.formulas.reader import is_less
from lowtide.frontends.tensor.formulas.stages import TensorFormula

Store = Callable[[TensorFormula], TensorFormula]
"""This adds a job that writes a tensor in row-major order, and returns the stored tensor."""


@dataclass(frozen=True)
class Packing:
    """Gives the width of a panel, and the number of elements in a lane."""

    width: int
    members: int


def packed(contraction: Contraction, store: Store) -> tuple[Contraction, Packing]:
    packer, right, scale = _Packer(contraction, store), contraction.sides[1], contraction.scale
    parts = [x for x in parts_of(right) if any(map(x.uses, contraction.columns))]
    if sum(map(packer.bits, parts)) >= types.bits(right.type) * estimate(count(contraction.stage.reduced)):
        new = packer.each_step(right)
    else:
        (new,) = substitute([right], {x: packer.part(x) for x in parts})
    return contraction.with_right(new, scale and packer.part(scale)), packer.packing


class _Packer:
    def __init__(self, contraction: Contraction, store: Store) -> None:
        self._contraction, self._store, self._depth = contraction, store, contraction.stage.reduced
        self.packing = Packing(contraction.tile.width, contraction.instruction.members)

    def _is_halved(self, x: Formula) -> bool:
        runs = self._contraction.runs
        length = count(runs.along).static if runs else None
        return is_nibble(x) and x.uses(self._depth[-1]) and (length or 1) % (2 * self.packing.members) == 0

    def bits(self, x: Formula) -> int:
        """Returns the size of one column of a part, once it is packed."""
        loops = self._depth if x.uses(self._depth[-1]) else [*filter(x.uses, self._depth)]
        return estimate(count(loops)) * (4 if self._is_halved(x) else types.bits(x.type))

    def part(self, x: Formula) -> Formula:
        if x.uses(self._depth[-1]):
            return self._nibbles(x) if self._is_halved(x) else self.each_step(x)
        groups = tuple(filter(x.uses, self._depth))
        found = self._pack(x, groups, groups)
        if not is_level(x):
            return found
        low, high = (constant(each, x.type) for each in interval_of(x))  # So the instruction stays the same.
        return apply("arith.minsi", x.type, apply("arith.maxsi", x.type, found, low), high)

    def each_step(self, x: Formula) -> Formula:
        members = self.packing.members
        step, member = loop(divide(count(self._depth), members)[0]), loop(members)
        (value,) = substitute([x], digits(step * members + member, self._depth))
        return self._pack(value, (step, member), divide(place(self._depth), members), inner=1)

    def _nibbles(self, x: Formula) -> Formula:
        members, least = self.packing.members, constant((interval_of(x).nibble() or (0,))[0], x.type)

        def byte(name: str, *operands: Formula) -> Formula:
            return apply(f"arith.{name}", x.type, *operands)

        pair, member = loop(divide(count(self._depth), 2 * members)[0]), loop(members)
        low, high = (
            byte("subi", *substitute([x], digits((pair * 2 + n) * members + member, self._depth)), least)
            for n in range(2)
        )
        step, own = divide(place(self._depth), members)
        number, half = divide(step, 2)
        both = self._pack(byte("ori", low, byte("shli", high, constant(4, x.type))), (pair, member), (number, own), 1)
        shifted = byte("shrui", both, byte("index_cast", half * 4))
        return byte("addi", byte("andi", shifted, constant(15, x.type)), least)

    def _pack(self, x: Formula, loops: Loops, at: Sequence[Formula], inner: int = 0) -> Formula:
        """Stores a formula over the columns and some loops, `inner` of them in a lane, and loads it `at` those."""
        batch, columns, width = self._contraction.batch, self._contraction.columns, self.packing.width
        panel, lane, outer = loop(divide(count(columns) + width - 1, width)[0]), loop(width), len(loops) - inner
        (value,) = substitute([x], digits(column := panel * width + lane, columns))
        if panel.length * width is not count(columns):
            value = guarded(is_less(column, count(columns)), value, constant(0, value.type))
        order = (*batch, panel, *loops[:outer], lane, *loops[outer:])
        number, offset = divide(place(columns), width)
        address = flatten([*batch, number, *at[:outer], offset, *at[outer:]], [each.length for each in order])
        return load(self._store(TensorFormula(order, value)).formula.data, address)
