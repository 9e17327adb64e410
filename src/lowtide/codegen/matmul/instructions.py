"""The instructions that add products to a vector of totals.

A dot instruction takes 32-bit *words*, each of which holds a few *members* that are neighbours along the depth.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from lowtide.dialects import types
from lowtide.dialects.core import Type, Value
from lowtide.intervals import Interval
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.terms import Term
from lowtide.target import Target

BIAS = 0x80808080
"""Flipping these bits adds 128 to each signed byte of a word, and makes it unsigned."""


@dataclass(frozen=True)
class Instruction:
    name: str
    member: Type | None = None
    """The type of a word's members, or None if the operands have the type of the totals."""
    burst: int = 0
    """If this is not 0, the instruction adds to two halves of 16 bits, which are safe for this many steps."""

    @property
    def members(self) -> int:
        return 32 // types.bits(self.member) if self.member else 1

    @property
    def is_biased(self) -> bool:
        """Returns whether the left side counts as 128 more than it is, which the totals must make up for."""
        return self in (I8, U8)

    def word(self, total: Type) -> Type:
        """Returns the type that the micro-kernel loads."""
        return types.i32 if self.member else total

    def multiply_add(self, b: Builder, total: Value, x: Value, y: Value) -> Value:
        """Adds the product of a scalar word of the left side and a vector of words of the right."""
        if self is I8:  # On the scalar, since LLVM 22 never finishes selecting instructions for it on the vector.
            x = b.apply("arith.xori", x, BIAS)
        x, lanes = b.spread(x, y.type), types.count(y.type)
        if self.member is None:
            is_fused = self is FUSED and types.is_float(y.type)
            return b.apply("llvm.intr.fmuladd", x, y, total) if is_fused else b.add(total, b.mul(x, y))
        words = [b.value("vector.bitcast", [each], types.vector(lanes * self.members, self.member)) for each in (x, y)]
        if self is BF16 or self in (I8, U8, U8_I8):
            name = "avx512bf16.dpbf16ps" if self is BF16 else "avx512.vpdpbusd"
            return _call(b, f"x86.{name}.{32 * lanes}", total.type, total, *words)
        if self is SDOT:
            return _call(b, "aarch64.neon.sdot.v4i32.v16i8", total.type, total, *words)
        if self.burst:
            return b.add(total, _call(b, _BYTE_PAIR_SUMS[lanes], total.type, *words))
        return b.add(total, _call(b, _PAIR_SUMS[lanes], total.type, *words))


def add_halves(b: Builder, total: Value, halves: Value) -> Value:
    """Adds the 16-bit sums of a burst to the totals."""
    return b.add(total, _call(b, _PAIR_SUMS[types.count(total.type)], total.type, halves, b.constant(1, halves.type)))


def _call(b: Builder, name: str, type: Type, *operands: Value) -> Value:
    return b.value("llvm.call_intrinsic", [operands], type, intrin=f"llvm.{name}")


FUSED = Instruction("fused")
UNFUSED = Instruction("unfused")
"""This rounds every product before it adds it."""
BF16 = Instruction("bf16", types.bf16)
U8_I8 = Instruction("u8*i8", types.i8)
"""This is VNNI as it is: the left side's bytes are unsigned."""
I8 = Instruction("i8", types.i8)
U8 = Instruction("u8", types.i8)
"""This is `I8` for a left side whose bytes got their bias when they were packed."""
U8_I4, U8_I5 = Instruction("u8*i4", types.i8, 8), Instruction("u8*i5", types.i8, 4)
"""These are the byte instruction of CPUs without VNNI. So small a right side never makes it saturate."""
I16 = Instruction("i16", types.i16)
"""This is exact for any bytes too."""
SDOT = Instruction("sdot", types.i8)
BY_NAME = {each.name: each for each in (FUSED, UNFUSED, BF16, I8, U8, I16, SDOT)}
LEAST_LANES = 4
"""Dot instructions exist for vectors of at least this many totals."""

_PAIR_SUMS = {4: "x86.sse2.pmadd.wd", 8: "x86.avx2.pmadd.wd", 16: "x86.avx512.pmaddw.d.512"}
_BYTE_PAIR_SUMS = {8: "x86.avx2.pmadd.ub.sw", 16: "x86.avx512.pmaddubs.w.512"}


def dot_instruction(target: Target, left: Type, right: Type, total: Type) -> Instruction:
    """Returns the quickest instruction for operands of these types, of which integers are signed."""
    sides = [types.element(left), types.element(right)]
    if target.has_bf16_dot and sides == [types.bf16] * 2 and types.same(total, types.f32):
        return BF16
    if types.same(total, types.i32) and all(each in (types.i8, types.i16) for each in sides):
        return integer_instruction(target, *(Interval.signed(types.bits(each)) for each in sides))
    return FUSED


def integer_instruction(target: Target, left: Interval, right: Interval) -> Instruction:
    """Returns the quickest instruction that is exact for operands in these intervals, and has totals of 32 bits."""
    byte, unsigned, short = Interval.signed(8), Interval.unsigned(8), Interval.signed(16)
    choices = (
        (U8_I8, target.has_int8_dot, unsigned, byte),
        (I8, target.has_int8_dot, byte, byte),
        (U8_I4, "avx2" in target.features, unsigned, Interval.signed(4)),
        (U8_I5, "avx2" in target.features, unsigned, Interval.signed(5)),
        (I16, target.is_x86, short, short),
        (SDOT, "dotprod" in target.features, byte, byte),
    )
    return next((each for each, exists, x, y in choices if exists and left.within(x) and right.within(y)), FUSED)


def join(b: Builder, members: Sequence[Value]) -> Value:
    """Returns the integer that holds some members, the first in its low bits. A single member is its own word."""
    if len(members) == 1:
        return members[0]
    width = types.bits(members[0].type)
    word = types.integer(width * len(members))
    fields = (Term(b, x).bits().cast(word, signed=False) << n * width for n, x in enumerate(members))
    return reduce(lambda x, y: x | y, fields).value
