"""Finds the addresses that are affine except along one axis, which wraps around or is indexed.

    A + (rows % m)[:, None] * s + cols[None, :]       wraps around along axis 0
    Table + ids[:, None] * s + cols[None, :]          is indexed along axis 0

Any integer block that varies along a single axis can serve as an index, however it was computed.
"""

from dataclasses import dataclass, replace

from lowtide.dialects import tt, types
from lowtide.dialects.arith import never_overflows
from lowtide.dialects.core import Operation, Value, producer
from lowtide.frontends.triton.addresses.signs import Signs
from lowtide.frontends.triton.addresses.strides import MAX_TERMS, Affine, Strides, Sum
from lowtide.rewrite.rules import Declined

MAX_INDICES = 4
"""One address may add up at most this many blocks of indices."""


@dataclass(frozen=True)
class IndexTerm:
    """This term of an address is `scale` times a block of integers that varies along `axis` alone."""

    axis: int
    block: Value
    scale: Sum


@dataclass(frozen=True)
class Split:
    """A block is written as an affine form plus terms that are not affine. The sum is right modulo 2**64."""

    affine: Affine
    terms: tuple[IndexTerm, ...] = ()

    def scaled(self, factor: Affine) -> "Split":
        terms = tuple(replace(term, scale=term.scale * factor.offset) for term in self.terms)
        return Split(self.affine.scaled(factor), terms)


@dataclass(frozen=True)
class Wraparound:
    """Index i adds `(start + i * step) % modulus * scale` to the address."""

    start: Sum
    step: Sum
    modulus: Sum
    scale: Sum


def _long_axes(value: Value) -> list[int]:
    return [axis for axis, size in enumerate(types.shape(value.type)) if size > 1]


class IrregularAxes:
    """Splits each block of a function that is not affine into its affine part and its indices, where it can."""

    def __init__(self, function: Operation, strides: Strides) -> None:
        self._function, self._strides = function, strides
        self._splits: dict[Value, Split | None] = {}

    def of(self, pointers: Value) -> Split | None:
        """Returns the split of a block of pointers if exactly one of its axes is irregular, and otherwise None."""
        pending = [pointers]
        while pending:
            op = producer(value := pending[-1], *_LINEAR)
            if missing := [each for each in op.operands if each not in self._splits] if op else []:
                pending += missing
            else:
                self._splits[pending.pop()] = self._split(value, op)
        split = self._splits[pointers]
        return split if split and len({term.axis for term in split.terms}) == 1 else None

    def wraparound(self, split: Split) -> Wraparound | None:
        """Describes the irregular axis as a remainder, or returns None if it is anything else.

        `tts.make_tptr` multiplies both sides of the remainder by the scale, so all must fit in 32 bits.
        """
        term, *others = split.terms
        op = producer(term.block, "arith.remsi", "arith.remui")
        if op is None or others or split.affine.strides[term.axis]:
            return None
        if types.bits(term.block.type) > 32 or not _fits_32_bits(term.scale):
            return None
        dividend, divisor = map(self._strides.of, op.operands)
        if isinstance(dividend, Declined) or isinstance(divisor, Declined) or not divisor.is_uniform:
            return None
        if op.name == "arith.remui" and not all(map(Signs(self._function).is_never_negative, op.operands)):
            return None
        return Wraparound(dividend.offset, dividend.strides[_long_axes(term.block)[0]], divisor.offset, term.scale)

    def _split(self, value: Value, op: Operation | None) -> Split | None:
        if isinstance(form := self._strides.of(value), Affine):
            return Split(form)
        operands = [split for each in op.operands if (split := self._splits[each])] if op else []
        if op and len(operands) == len(op.operands) and (split := _combine(op, *operands)) and _is_small(split):
            return split
        axes = _long_axes(value)
        if tt.is_pointer(value.type) or types.is_bool(value.type) or len(axes) != 1:
            return None
        return Split(Affine(Sum(), (Sum(),) * len(types.shape(value.type))), (IndexTerm(axes[0], value, Sum.of(1)),))


_ARITHMETIC = ("arith.addi", "arith.subi", "arith.muli")
_LINEAR = (*_ARITHMETIC, "arith.extsi", "tt.addptr", *tt.REARRANGEMENTS)


def _combine(op: Operation, *operands: Split) -> Split | None:
    x, y = operands[0], operands[-1]
    if op.name in _ARITHMETIC and not never_overflows(op) and types.bits(op.results[0].type) < 64:
        return None
    if op.name == "arith.extsi":
        return x
    if op.name in tt.REARRANGEMENTS:
        if (axes := tt.source_axes(op)) is None:
            return None
        return Split(x.affine.rearranged(axes), tuple(replace(term, axis=axes.index(term.axis)) for term in x.terms))
    if op.name == "arith.muli":
        for block, factor in ((x, y), (y, x)):
            if factor.affine.is_uniform and not factor.terms:
                return block.scaled(factor.affine)
        return None
    if op.name == "arith.subi":
        y = y.scaled(Affine(Sum.of(-1), ()))
    return Split(x.affine.zip(y.affine, Sum.__add__), x.terms + y.terms)


def _is_small(split: Split) -> bool:
    sums = (split.affine.offset, *split.affine.strides, *(term.scale for term in split.terms))
    return len(split.terms) <= MAX_INDICES and all(len(each.terms) <= MAX_TERMS for each in sums)


def _fits_32_bits(total: Sum) -> bool:
    if total.number is not None:
        return abs(total.number) < 2**31
    (factors, number), *others = total.terms.items()
    return not others and number == 1 and len(factors) == 1 and types.bits(factors[0].type) <= 32
