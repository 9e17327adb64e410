"""Spells out `extf` and `truncf` of narrow floats in integer ops, for any format.

Rounding is to nearest even unless the op says toward zero. NaNs and subnormals are kept.
"""

import math
from functools import partial, reduce

from lowtide.codegen.floats.vector_math.support import any_lane
from lowtide.codegen.registers import per_register
from lowtide.dialects import types
from lowtide.dialects.core import ModuleOp, Operation, Type, Value, producer, walk
from lowtide.dialects.formats import F32_BIAS, F32_MANTISSA, Format
from lowtide.dialects.spec import operand, prop
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.passes import Context
from lowtide.rewrite.rules import Declined, Outcome, Rules, rewrite_each
from lowtide.rewrite.terms import Term
from lowtide.target import Target

rules = Rules[Target]()


def expand_conversions(module: ModuleOp, context: Context) -> None:
    rewrite_each(walk(module), rules, context.target)


def _is_native(type: Type, target: Target) -> bool:
    return types.same(types.element(type), types.f16) and target.converts_f16


@rules.on("arith.extf")
def extend(b: Builder, op: Operation, target: Target) -> Outcome:
    x, to = Term(b, operand(op, "x")), types.element(op.results[0].type)
    if not types.is_narrow_float(x.type) or _is_native(x.type, target):
        return Declined("the CPU does it")
    format = Format.of(x.type)
    if (format.width, format.bias, format.has_infinity) == (8, 15, True) and target.converts_f16:  # Half an f16.
        wide = (x.bits().cast(types.i16, signed=False) << 8).bitcast(types.f16).convert("arith.extf", types.f32)
    else:
        wide = _to_f32(x.bits().cast(types.i32, signed=False), format)
    return (wide.convert("arith.extf", to) if types.bits(to) > 32 else wide).value


def _to_f32(bits: Term, format: Format) -> Term:
    if format.bias == F32_BIAS:
        return (bits << format.shift).bitcast(types.f32)
    size = bits & format.sign - 1
    subnormal = (size.convert("arith.sitofp", types.f32) * format.tiniest).bits()
    wide = (size < 1 << format.mantissa).choose(subnormal, (size << format.shift) + format.rebias)
    if format.has_infinity:
        wide = (size > format.largest).choose(wide | 0x7F800000, wide)
    else:
        wide = (bits if format.nan == format.sign else size).equals(format.nan).choose(0x7FC00000, wide)
    return (wide | (bits & format.sign) << 32 - format.width).bitcast(types.f32)


@rules.on("arith.truncf")
def truncate(b: Builder, op: Operation, target: Target) -> Outcome:
    x, to = Term(b, operand(op, "x")), types.element(op.results[0].type)
    toward_zero = prop(op, "roundingmode") == "toward_zero"
    if not toward_zero and (types.bits(to) == 32 or (_is_native(to, target) and types.bits(x.type) == 32)):
        return Declined("the CPU does it")
    if types.bits(x.type) == 64:
        chopped, is_inexact = _chop_f64(x)
        if types.bits(to) == 32:
            return chopped.bitcast(to).value
        x = is_inexact.choose(chopped | 1, chopped).bitcast(types.f32)  # Rounding to odd makes a second rounding safe.
    format = Format.of(to)
    if format.bias == F32_BIAS and not toward_zero and target.has_bf16_dot and types.count(x.type) >= 16:
        return _bf16_by_instruction(x).bitcast(to).value
    bits = _bf16(x, toward_zero) if format.bias == F32_BIAS else _from_f32(x, format, toward_zero)
    return bits.cast(types.integer(format.width)).bitcast(to).value


def _chop_f64(x: Term) -> tuple[Term, Term]:
    """Returns the bits of x rounded toward zero to f32, and whether that was inexact."""
    nearest = x.convert("arith.truncf", types.f32)
    back = nearest.convert("arith.extf", types.f64)
    return (abs(back) > abs(x)).choose(nearest.bits() - 1, nearest.bits()), back.compare("one", x)


def _rounded(bits: Term, shift: int, toward_zero: bool) -> Term:
    return (bits if toward_zero else bits + ((1 << shift - 1) - 1) + (bits >> shift & 1)) >> shift


def _bf16(x: Term, toward_zero: bool) -> Term:
    return _rounded(x.is_nan().choose(math.nan, x).bits(), 16, toward_zero)


def _bf16_by_instruction(x: Term) -> Term:
    """Rounds to bf16 with AVX-512's instruction.

    That flushes subnormals, so a vector with one is rounded in integers.
    """
    b, subnormal_class = x.b, 0x20

    def is_subnormal(register: Value) -> Value:
        operands, type = [register, b.constant(subnormal_class, types.i32)], types.like(register.type, types.i1)
        return b.value("llvm.call_intrinsic", operands, type, intrin="llvm.x86.avx512.fpclass.ps.512")

    registers = (b.shuffle(x.value, x.value, range(start, start + 16)) for start in range(0, types.count(x.type), 16))
    has_subnormal = reduce(partial(b.apply, "arith.ori"), map(is_subnormal, registers))

    def convert(register: Value) -> Value:
        name = "llvm.x86.avx512bf16.cvtneps2bf16.512"
        narrow = b.value("llvm.call_intrinsic", [register], types.like(register.type, types.bf16), intrin=name)
        return b.value("vector.bitcast", [narrow], types.like(register.type, types.i16))

    (bits,) = b.branch(
        any_lane(b, has_subnormal),
        lambda: [_bf16(x, False).cast(types.i16).value],
        lambda: [per_register(b, 16, [x.value], convert)],
    )
    return Term(b, bits)


def _from_f32(x: Term, format: Format, toward_zero: bool) -> Term:
    size = abs(x)
    normal = _rounded(size.bits() - format.rebias, format.shift, toward_zero)
    overflow = format.largest + 1 if format.has_infinity else format.nan
    if toward_zero:
        subnormal = (size * (1 / format.tiniest)).convert("arith.fptosi", types.i32)
        normal = size.equals(math.inf).choose(overflow, normal.at_most(format.largest))
    else:  # Adding a large number leaves just the bits that are wanted, rounded.
        subnormal = (size + format.tiniest * 2**F32_MANTISSA).bits() & format.sign - 1
        normal = (normal > format.largest).choose(overflow, normal)
    bits = x.is_nan().choose(format.nan, (size < 2.0 ** (1 - format.bias)).choose(subnormal, normal))
    signed = bits | x.bits() >> 32 - format.width & format.sign
    return bits.equals(0).choose(0, signed) if format.nan == format.sign else signed


@rules.on("arith.bitcast")
def skip_narrow_float(b: Builder, op: Operation, target: Target) -> Outcome:
    """Merges a bitcast to a narrow float with the bitcast back, which is all that is left of such a type by now."""
    inner = producer(operand(op, "x"), "arith.bitcast")
    return b.value(op.name, inner.operands, op.results[0].type) if inner else Declined("it follows no other bitcast")
