"""The rules of `triton_to_linalg` for Triton's own elementwise ops."""

import ml_dtypes

from lowtide.dialects import types
from lowtide.dialects.arith import float_dtype
from lowtide.dialects.core import Operation
from lowtide.dialects.spec import SPECS, prop
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.conversion import Conversion
from lowtide.rewrite.rules import Declined, Outcome, Rules
from lowtide.rewrite.terms import Term

rules = Rules[Conversion]()

_SAME = {"tt.precise_sqrt": "math.sqrt", "tt.precise_divf": "arith.divf", "tt.approx_divf": "arith.divf"}


@rules.on(*_SAME)
def rename(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    return b.apply(_SAME[op.name], *op.operands)


@rules.on("tt.clampf")
def clamp(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    x, low, high = op.operands
    kind = "imumf" if prop(op, "propagateNan") == "all" else "numf"
    return b.apply(f"arith.min{kind}", b.apply(f"arith.max{kind}", x, low), high)


@rules.on("tt.mulhiui")
def high_product(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    x, y = (Term(b, operand) for operand in op.operands)
    if (width := types.bits(x.type)) < 64:
        product = x.cast(types.i64, signed=False) * y.cast(types.i64, signed=False)
        return (product >> width).cast(types.element(x.type)).value
    x0, x1, y0, y1 = x & 0xFFFFFFFF, x >> 32, y & 0xFFFFFFFF, y >> 32
    middle = x1 * y0 + (x0 * y0 >> 32)
    return (x1 * y1 + (middle >> 32) + (x0 * y1 + (middle & 0xFFFFFFFF) >> 32)).value


@rules.on("tt.fp_to_fp")
def convert_float(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    x, to = Term(b, op.operands[0]), types.element(op.results[0].type)
    if types.bits(x.type) < 32:
        x = x.convert("arith.extf", types.f32)
    if types.bits(to) >= types.bits(x.type):
        return (x if types.bits(to) == types.bits(x.type) else x.convert("arith.extf", to)).value
    if types.bits(to) == 8:  # GPUs saturate.
        largest = float(ml_dtypes.finfo(float_dtype(to)).max)
        x = x.at_least(-largest).at_most(largest)
    return x.convert("arith.truncf", to, roundingmode="toward_zero" if prop(op, "rounding") == "rtz" else None).value


@rules.on("tt.extern_elementwise")
def library_function(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    symbol = prop(op, "symbol")
    stem = symbol.removeprefix("__nv_")
    name = "math." + (stem.removesuffix("f") if types.bits(op.results[0].type) == 32 else stem)
    if name not in SPECS or not types.is_float(op.results[0].type):
        return Declined(f"the external function {symbol} is not supported")
    return b.apply(name, *op.operands)
