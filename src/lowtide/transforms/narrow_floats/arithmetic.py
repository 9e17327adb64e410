"""Computes in f32, and rounds back after every op as the narrow type would.

addf %a, %b : bf16   ->   truncf (addf (extf %a), (extf %b) : f32)
"""

from lowtide.dialects import arith, types
from lowtide.dialects.core import ModuleOp, Operation, walk
from lowtide.dialects.spec import SPECS
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.passes import Context
from lowtide.rewrite.rules import Declined, Outcome, Rules, rewrite_each

COMPUTING = frozenset(
    {f"arith.{name}" for name in (*arith.FLOAT, "negf", "cmpf", "sitofp", "uitofp", "fptosi", "fptoui")}
    | {name for name in SPECS if name.startswith("math.")}
)
rules = Rules[None]()


def widen_arithmetic(module: ModuleOp, context: Context) -> None:
    rewrite_each(walk(module), rules, None)


@rules.on(*COMPUTING)
def widen(b: Builder, op: Operation, _: None) -> Outcome:
    source, result = op.operands[0].type, op.results[0].type
    if not types.is_narrow_float(source) and not types.is_narrow_float(result):
        return Declined("it has no narrow float")
    operands = [b.convert("arith.extf", x, types.f32) if types.is_narrow_float(x.type) else x for x in op.operands]
    if not types.is_narrow_float(result):
        return b.remake(op, operands)
    wide = types.f64 if types.bits(source) > 24 else types.f32  # A large integer should be rounded only once.
    return b.convert("arith.truncf", b.remake(op, operands, [types.like(result, wide)])[0], types.element(result))
