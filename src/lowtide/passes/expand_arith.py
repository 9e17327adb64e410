"""Spells out the ops of `arith` and `math` that are a few others: rounded divisions, powers, tests of floats."""

import math

from lowtide.dialects import types
from lowtide.dialects.arith import constant_int, float_dtype
from lowtide.dialects.core import ModuleOp, Operation, Value, walk
from lowtide.dialects.spec import operand
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.passes import Context
from lowtide.rewrite.rules import Outcome, Rules, rewrite_each
from lowtide.rewrite.terms import Term

rules = Rules[None]()


def expand_arith(module: ModuleOp, context: Context) -> None:
    rewrite_each(walk(module), rules, None)


def _terms(b: Builder, op: Operation) -> list[Term]:
    return [Term(b, each) for each in op.operands]


@rules.on("arith.floordivsi", "arith.ceildivsi")
def rounded_quotient(b: Builder, op: Operation, _: None) -> Outcome:
    x, y = _terms(b, op)
    quotient, rest = x / y, x.apply("arith.remsi", y)
    is_off = ((rest ^ y) < 0 if "floor" in op.name else (rest ^ y) >= 0) & rest.compare("ne", 0)
    return is_off.choose(quotient + (-1 if "floor" in op.name else 1), quotient).value


@rules.on("arith.ceildivui")
def quotient_rounded_up(b: Builder, op: Operation, _: None) -> Outcome:
    x, y = _terms(b, op)
    return x.equals(0).choose(x, (x - 1).apply("arith.divui", y) + 1).value


@rules.on("arith.mulsi_extended", "arith.mului_extended")
def whole_product(b: Builder, op: Operation, _: None) -> Outcome:
    type = types.element(op.results[0].type)
    x, y = (each.cast(types.integer(2 * types.bits(type)), signed="si" in op.name) for each in _terms(b, op))
    return [(x * y).cast(type).value, (x * y >> types.bits(type)).cast(type).value]


@rules.on("arith.addui_extended")
def sum_and_carry(b: Builder, op: Operation, _: None) -> Outcome:
    x, y = _terms(b, op)
    return [(x + y).value, (x + y).compare("ult", x).value]


def _power(x: Term, n: Term) -> Term:
    """Returns x raised to the absolute value of n, by repeated squaring."""
    b, known = x.b, constant_int(n.value)
    if known is not None:
        result = None
        for bit in bin(abs(known))[2:]:
            result = result and result * result
            result = (result * x if result else x) if bit == "1" else result
        return result or x.constant(1)

    def step(result: Value, square: Value, rest: Value) -> list[Value]:
        is_odd = b.compare("ne", b.apply("arith.andi", rest, 1), 0)
        return [b.select(is_odd, b.mul(result, square), result), b.mul(square, square), b.apply("arith.shrui", rest, 1)]

    start = [x.constant(1).value, x.value, abs(n).value]
    return Term(b, b.repeat(start, lambda *values: b.compare("ne", values[2], 0), step)[0])


@rules.on("math.fpowi")
def float_power(b: Builder, op: Operation, _: None) -> Outcome:
    x, n = _terms(b, op)
    is_narrow = types.is_narrow_float(x.type)
    power = _power(x.convert("arith.extf", types.f32) if is_narrow else x, n)
    power = (n < 0).choose(1.0 / power, power)
    return (power.convert("arith.truncf", types.element(x.type)) if is_narrow else power).value


@rules.on("math.ipowi")
def integer_power(b: Builder, op: Operation, _: None) -> Outcome:
    x, n = _terms(b, op)
    return ((n < 0) & abs(x).compare("ne", 1)).choose(0, _power(x, n)).value


@rules.on("math.sincos")
def sine_and_cosine(b: Builder, op: Operation, _: None) -> Outcome:
    return [b.apply(name, operand(op, "x")) for name in ("math.sin", "math.cos")]


@rules.on("math.clampf")
def clamp(b: Builder, op: Operation, _: None) -> Outcome:
    x, low, high = _terms(b, op)
    return x.apply("arith.minimumf", high).apply("arith.maximumf", low).value


@rules.on("math.isnan", "math.isinf", "math.isfinite", "math.isnormal")
def classify(b: Builder, op: Operation, _: None) -> Outcome:
    (x,) = _terms(b, op)
    size = abs(x.convert("arith.extf", types.f32) if types.is_narrow_float(x.type) else x)
    if op.name == "math.isnormal":
        return ((size < math.inf) & (size >= _smallest_normal(x))).value
    return size.compare({"math.isnan": "uno", "math.isinf": "oeq", "math.isfinite": "olt"}[op.name], math.inf).value


def _smallest_normal(x: Term) -> float:
    import ml_dtypes

    return float(ml_dtypes.finfo(float_dtype(x.type)).smallest_normal)
