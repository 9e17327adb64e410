"""These rules of `triton_to_linalg` convert Triton's own elementwise ops."""

from lowtide.dialects import types
from lowtide.dialects.arith import from_bits
from lowtide.dialects.core import Operation
from lowtide.dialects.formats import Format
from lowtide.dialects.spec import operand, prop
from lowtide.frontends.triton.to_linalg import libdevice
from lowtide.frontends.triton.to_linalg.libdevice.integers import high_product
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
def multiply_high(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    return high_product(*(Term(b, each) for each in op.operands)).value


@rules.on("tt.fp_to_fp")
def convert_float(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    x, to = Term(b, operand(op, "x")), types.element(op.results[0].type)
    if types.bits(x.type) < 32:
        x = x.convert("arith.extf", types.f32)
    if types.bits(to) >= types.bits(x.type):
        return (x if types.bits(to) == types.bits(x.type) else x.convert("arith.extf", to)).value
    if types.bits(to) == 8:  # GPUs saturate.
        largest = from_bits(Format.of(to).largest, to)
        x = x.at_least(-largest).at_most(largest)
    return x.convert("arith.truncf", to, roundingmode="toward_zero" if prop(op, "rounding") == "rtz" else None).value


@rules.on("tt.extern_elementwise")
def library_function(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    symbol = prop(op, "symbol")
    if (formula := libdevice.find(symbol)) is None:
        return Declined(f"the external function {symbol} is not supported")
    return formula(*(Term(b, each) for each in op.operands)).value
