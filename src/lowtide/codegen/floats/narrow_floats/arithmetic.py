"""Computes in f32, and rounds back after every op as the narrow type would.

addf %a, %b : bf16   ->   truncf (addf (extf %a), (extf %b) : f32)
"""

from collections.abc import Callable

from lowtide.dialects import arith, types
from lowtide.dialects.core import ModuleOp, Operation, Type, Value, producer, walk
from lowtide.dialects.spec import SPECS, operand
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.passes import Context
from lowtide.rewrite.rules import Declined, Outcome, Rules, rewrite_each

Selector = Callable[[Type], bool]
"""A predicate that picks the float types that a pass is to remove."""

COMPUTING = frozenset(
    {f"arith.{name}" for name in (*arith.FLOAT, "negf", "cmpf", "sitofp", "uitofp", "fptosi", "fptoui")}
    | {f"vector.{name}" for name in ("fma", "reduction", "outerproduct", "contract")}
    | {name for name in SPECS if name.startswith("math.")}
)
rules = Rules[Selector]()


def is_bf16(type: Type) -> bool:
    return types.same(types.element(type), types.bf16)


def widen_arithmetic(module: ModuleOp, context: Context, is_narrow: Selector = types.is_narrow_float) -> None:
    rewrite_each(walk(module), rules, is_narrow)


def _number(value: Value) -> arith.Number | None:
    broadcast = producer(value, "vector.broadcast")
    return arith.constant(operand(broadcast, "value") if broadcast else value)


def _extend(b: Builder, value: Value) -> Value:
    number = _number(value)
    if number is None:
        return b.convert("arith.extf", value, types.f32)
    return b.constant(number, types.like(value.type, types.f32))


@rules.on(*COMPUTING)
def widen(b: Builder, op: Operation, is_narrow: Selector) -> Outcome:
    source, result = op.operands[0].type, op.results[0].type
    if not is_narrow(source) and not is_narrow(result):
        return Declined("it has no narrow float")
    operands = [_extend(b, x) if is_narrow(x.type) else x for x in op.operands]
    if op.name in ("arith.addf", "arith.mulf") and _number(operands[0]) is not None:
        operands.reverse()  # As MLIR has it: the constant comes second.
    if not is_narrow(result):
        return b.remake(op, operands)
    is_large = types.is_integer(source) and types.bits(source) > 24  # Such an integer should be rounded only once.
    wide = types.like(result, types.f64 if is_large else types.f32)
    return b.convert("arith.truncf", b.remake(op, operands, [wide])[0], types.element(result))
