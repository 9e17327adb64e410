"""What the formulas need besides arithmetic."""

from collections.abc import Sequence

from lowtide.codegen.registers import per_register
from lowtide.dialects import types
from lowtide.dialects.core import Type, Value
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.terms import Term
from lowtide.target import Target


def call_libm(b: Builder, name: str, operands: Sequence[Value], type: Type) -> Value:
    if not types.is_vector(type):
        return b.value("llvm.call", [operands], type, callee=name)
    with b.loop(0, types.count(type), 1, [b.zero(type)]) as loop:
        lane = call_libm(b, name, [b.lane(operand, loop.index) for operand in operands], types.element(type))
        loop.next = [
            b.value("vector.insert", [lane, loop.carried[0], [loop.index]], type, static_position=(types.DYNAMIC,))
        ]
    return loop.results[0]


def any_lane(b: Builder, condition: Value) -> Value:
    return (
        b.value("vector.reduction", [condition], types.i1, kind="or") if types.is_vector(condition.type) else condition
    )


def rounder(type: Type) -> float:
    """Returns what rounds a small float to a whole number when it is added. The sum's low bits are then that number
    plus twice the exponent's bias.
    """
    return 1.5 * 2**23 + 2 * 127 if types.bits(type) == 32 else 1.5 * 2**52 + 2 * 1023


def times_power_of_two(x: Term, rounded: Term, target: Target) -> Term:
    """Returns x * 2**n, rounded once, for x near 1 and n of up to twice the largest exponent, given n + `rounder`."""
    b, element = x.b, types.element(x.type)
    width, n = types.bits(element), rounded - rounder(element)
    lanes = 512 // width
    if target.has_avx512 and types.count(x.type) >= lanes:

        def scale(value: Value, exponent: Value) -> Value:
            every_lane, default_rounding = b.constant(-1, types.integer(lanes)), b.constant(4, types.i32)
            operands = [value, exponent, value, every_lane, default_rounding]
            name = f"llvm.x86.avx512.mask.scalef.p{'s' if width == 32 else 'd'}.512"
            return b.value("llvm.call_intrinsic", operands, value.type, intrin=name)

        return Term(b, per_register(b, lanes, [x.value, n.value], scale))
    mantissa = 23 if width == 32 else 52
    first = rounded.bits() << mantissa - 1 & -1 << mantissa
    return x * first.bitcast(element) * ((rounded.bits() << mantissa) - first).bitcast(element)
