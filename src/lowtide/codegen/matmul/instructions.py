"""The instructions that add products to a vector of totals.

A dot instruction takes 32-bit *words*, each of which holds a few *members* that are neighbours along the depth.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from lowtide.dialects import types
from lowtide.dialects.core import Type, Value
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
        x, lanes = b.spread(x, y.type), types.count(y.type)
        if self.member is None:
            is_fused = self is FUSED and types.is_float(y.type)
            return b.apply("llvm.intr.fmuladd", x, y, total) if is_fused else b.add(total, b.mul(x, y))
        if self is I8:
            x = b.apply("arith.xori", x, BIAS)
        words = [b.value("vector.bitcast", [each], types.vector(lanes * self.members, self.member)) for each in (x, y)]
        if self is I16:
            return b.add(total, b.value("llvm.call_intrinsic", words, total.type, intrin=_PAIR_SUMS[lanes]))
        name = "avx512bf16.dpbf16ps" if self is BF16 else "avx512.vpdpbusd"
        return b.value("llvm.call_intrinsic", [total, *words], total.type, intrin=f"llvm.x86.{name}.{32 * lanes}")


FUSED = Instruction("fused")
UNFUSED = Instruction("unfused")
"""This rounds every product before it adds it."""
BF16 = Instruction("bf16", types.bf16)
I8 = Instruction("i8", types.i8)
U8 = Instruction("u8", types.i8)
"""This is `I8` for a left side whose bytes got their bias when they were packed."""
I16 = Instruction("i16", types.i16)
"""This is exact for bytes too, unlike the byte instruction of CPUs without VNNI, which saturates."""
BY_NAME = {each.name: each for each in (FUSED, UNFUSED, BF16, I8, U8, I16)}
LEAST_LANES = 4
"""Dot instructions exist for vectors of at least this many totals."""

_PAIR_SUMS = {4: "llvm.x86.sse2.pmadd.wd", 8: "llvm.x86.avx2.pmadd.wd", 16: "llvm.x86.avx512.pmaddw.d.512"}


def dot_instruction(target: Target, left: Type, right: Type, total: Type) -> Instruction:
    """Returns the quickest instruction for operands of these types, of which integers are signed."""
    sides = [types.element(left), types.element(right)]
    if target.has_bf16_dot and sides == [types.bf16] * 2 and types.same(total, types.f32):
        return BF16
    if target.is_x86 and types.same(total, types.i32) and all(each in (types.i8, types.i16) for each in sides):
        return I8 if target.has_int8_dot and sides == [types.i8] * 2 else I16
    return FUSED


def join(b: Builder, members: Sequence[Value]) -> Value:
    """Returns the integer that holds some members, the first in its low bits. A single member is its own word."""
    if len(members) == 1:
        return members[0]
    width = types.bits(members[0].type)
    word = types.integer(width * len(members))
    fields = (Term(b, x).bits().cast(word, signed=False) << n * width for n, x in enumerate(members))
    return reduce(lambda x, y: x | y, fields).value
