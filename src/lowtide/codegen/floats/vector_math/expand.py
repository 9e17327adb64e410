"""The pass: picks inline code or a library call for each op that LLVM has no instruction for."""

from lowtide.codegen.floats.vector_math import derived, elementary
from lowtide.codegen.floats.vector_math.support import call_libm
from lowtide.codegen.registers import per_register
from lowtide.dialects import math, types
from lowtide.dialects.arith import DIVISIONS, constant
from lowtide.dialects.core import ModuleOp, Operation, Value, walk
from lowtide.dialects.spec import operand, prop
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.passes import Context
from lowtide.rewrite.rules import Declined, Outcome, Rules, rewrite_each
from lowtide.rewrite.terms import Term
from lowtide.target import Target

rules = Rules[Target]()
FUNCTIONS = elementary.FUNCTIONS | derived.FUNCTIONS
_C_NAMES = {"math.powf": "pow", "arith.remf": "fmod"}


def expand_math(module: ModuleOp, context: Context) -> None:
    rewrite_each(walk(module), rules, context.target)


@rules.on(*FUNCTIONS)
def inline_formula(b: Builder, op: Operation, target: Target) -> Outcome:
    if types.bits(op.results[0].type) != 32 and op.name not in elementary.IN_BOTH_WIDTHS:
        return Declined("the formula is for f32")
    return FUNCTIONS[op.name](*(Term(b, each) for each in op.operands), target).value


@rules.on(*math.TRANSCENDENTAL, "arith.remf", "rt.libm")
def library_call(b: Builder, op: Operation, target: Target) -> Outcome:
    type = op.results[0].type
    name = _C_NAMES.get(op.name, op.name.removeprefix("math.")) + ("f" if types.bits(type) == 32 else "")
    return call_libm(b, prop(op, "callee", name), op.operands, type)


@rules.on("math.rsqrt")
def reciprocal_root(b: Builder, op: Operation, target: Target) -> Outcome:
    return b.div(1.0, b.apply("math.sqrt", operand(op, "x")))


@rules.on(*(f"arith.{name}" for name in DIVISIONS))
def divide_as_floats(b: Builder, op: Operation, target: Target) -> Outcome:
    """Divides vectors of integers of up to 32 bits in f64, which is exact after truncation.

    No vector unit divides them.
    """
    x, y = (Term(b, each) for each in op.operands)
    if not types.is_vector(x.type) or types.bits(x.type) > 32 or constant(y.value) is not None:
        return Declined("LLVM does as well")
    y = y.equals(0).choose(1, y)
    sign = op.name[-2:]
    quotient = x.convert(f"arith.{sign}tofp", types.f64) / y.convert(f"arith.{sign}tofp", types.f64)
    whole = quotient.convert(f"arith.fpto{sign}", types.i32).cast(types.element(x.type))
    return (whole if "div" in op.name else x - whole * y).value


@rules.on("arith.minnumf", "arith.maxnumf")
def range_instruction(b: Builder, op: Operation, target: Target) -> Outcome:
    """Uses AVX-512's `vrange` for a minimum or maximum that skips NaN, for which LLVM needs three instructions."""
    type = op.results[0].type
    if not target.has_avx512 or types.bits(type) != 32 or types.count(type) < 16:
        return Declined("there is no such instruction")
    control = [b.constant(n, t) for n, t in ((4 + ("max" in op.name), types.i32), (-1, types.i16), (4, types.i32))]

    def pick(x: Value, y: Value) -> Value:
        operands = [x, y, control[0], x, *control[1:]]
        return b.value("llvm.call_intrinsic", operands, x.type, intrin="llvm.x86.avx512.mask.range.ps.512")

    return per_register(b, 16, op.operands, pick)
