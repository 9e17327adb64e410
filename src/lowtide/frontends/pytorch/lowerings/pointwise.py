"""Arithmetic, comparisons, logic and activations: ops that compute each element by itself."""

import math
import operator
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import torch
from torch.fx import map_arg

from lowtide.dialects import types
from lowtide.frontends.pytorch.layouts import DTYPES, FLOATS, INTEGERS, NUMBERS
from lowtide.frontends.pytorch.lowerings.elements import (
    compute,
    converted,
    expect_all,
    is_float,
    rounded,
    scalar,
    to,
    working,
)
from lowtide.frontends.pytorch.lowerings.function import require
from lowtide.frontends.pytorch.lowerings.table import Call, lowers, same_dtype
from lowtide.frontends.pytorch.lowerings.tensors import Tensor, generic
from lowtide.frontends.pytorch.nodes import value_of
from lowtide.frontends.pytorch.private import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes
from lowtide.rewrite.terms import Term

Formula = Callable[..., Term]
BITS = INTEGERS | {torch.bool}


def operand(op: Call, x: Any, dtype: Any) -> Tensor:
    """Converts a tensor or a Python number to the dtype that promotion has picked."""
    return to(x, dtype) if isinstance(x, Tensor) else scalar(op.f, x, dtype, wraps=True)


def coefficient(op: Call, number: Any) -> Tensor:
    """Returns a setting such as `alpha`, which PyTorch does not round to a narrow float."""
    is_whole = isinstance(number, int) or getattr(number, "is_integer", None) is True
    require(is_whole or op.dtype.is_floating_point, "it scales integers by a fraction")
    return scalar(op.f, number, working(op.dtype) if op.dtype.is_floating_point else op.dtype)


def promoted(op: Call, formula: Formula, *arguments: Any, dtype: Any = None) -> Tensor:
    """Maps over arguments that are first converted to one dtype. Bools come as integers."""
    inputs = [operand(op, x, dtype or op.dtype) for x in arguments]
    if (dtype or op.dtype) is torch.bool:
        return compute(lambda *xs: formula(*(x.cast(types.i8, signed=False) for x in xs)), *inputs, dtype=op.dtype)
    return compute(formula, *inputs, dtype=op.dtype)


def row(names: str, formula: Formula, gives: Collection[Any] = FLOATS) -> None:
    """Adds a row whose arguments are all promoted to the dtype of its result."""
    lowers(names, gives)(lambda op, *arguments: promoted(op, formula, *arguments))


def math_op(name: str) -> Formula:
    return lambda x, *others: x.apply(name, *others)


def product(x: Term, y: Term) -> Term:
    """Multiplies so that no later sum is fused with it. PyTorch rounds between two ops, and programs can tell."""
    return Term(x.b, x.b.apply("arith.mulf", x.value, y.value, fastmath=("none",))) if is_float(x) else x * y


def _is_bool(x: Any) -> bool:
    return x.dtype is torch.bool if isinstance(x, Tensor) else isinstance(x, bool)


# Arithmetic


def _sum(op: Call, x: Any, y: Any, alpha: Any, *, is_difference: bool = False) -> Tensor:
    require(not is_difference or not (_is_bool(x) or _is_bool(y)), "it subtracts bools")
    require(not _is_bool(alpha) or op.dtype is torch.bool, "it scales numbers by a bool")
    combine = Term.__sub__ if is_difference else Term.__add__
    if isinstance(alpha, int) and alpha == 1:
        return promoted(op, combine, x, y)
    coefficient(op, alpha)  # It refuses a fraction of integers.
    return promoted(op, lambda x, y, alpha: combine(x, y * alpha), x, y, scalar(op.f, alpha, op.dtype))


lowers("add.Tensor add.Scalar")(_sum)
lowers("sub.Tensor sub.Scalar")(partial(_sum, is_difference=True))
lowers("rsub.Tensor rsub.Scalar")(lambda op, x, y, alpha: _sum(op, y, x, alpha, is_difference=True))


def _scaled(op: Call, formula: Formula, x: Any, y: Any) -> Tensor:
    """In a product or quotient of narrow floats, PyTorch does not round a second operand that is one number."""
    if not op.dtype.is_floating_point or (isinstance(y, Tensor) and (y.rank or y.dtype is op.dtype)):
        return promoted(op, formula, x, y)
    return compute(formula, operand(op, x, op.dtype), operand(op, y, working(op.dtype)), dtype=op.dtype)


lowers("mul.Tensor mul.Scalar")(lambda op, x, y: _scaled(op, product, x, y))


def _expect_divisor(op: Call, y: Any) -> None:
    if not op.dtype.is_floating_point and not (isinstance(y, int) and 0 < abs(y) < 1 << 7):
        y = operand(op, y, op.dtype)
        shape = tuple(size if size == 0 or not op.f.is_natural(size - 1) else 1 for size in op.shape)
        unless_empty = scalar(op.f, 0, op.dtype).expand(shape)
        expect_all(lambda y, _: y.compare("ne", 0), y, unless_empty, problem="an integer is divided by zero")


def _truncated_rest(x: Term, y: Term) -> Term:
    return x.apply("arith.remf" if is_float(x) else "arith.remsi", y)


def _has_wrong_sign(rest: Term, y: Term) -> Term:
    return (rest.equals(0) ^ 1) & ((rest < 0) ^ (y < 0))


def _floored_rest(x: Term, y: Term) -> Term:
    return _has_wrong_sign(rest := _truncated_rest(x, y), y).choose(rest + y, rest)


def _floored_quotient(x: Term, y: Term) -> Term:
    """Follows Python's `//`, which for floats is not just the floor of the rounded quotient."""
    rest = _truncated_rest(x, y)
    if not is_float(x):
        return _has_wrong_sign(rest, y).choose(x / y - 1, x / y)
    near = _has_wrong_sign(rest, y).choose((x - rest) / y - 1.0, (x - rest) / y)
    whole = (near - (low := near.apply("math.floor")) > 0.5).choose(low + 1.0, low)
    return y.equals(0).choose(x / y, near.equals(0).choose(x.constant(0).apply("math.copysign", x / y), whole))


@lowers("div.Tensor div.Scalar true_divide.Tensor div.Tensor_mode div.Scalar_mode", gives=NUMBERS)
def divide(op: Call, x: Any, y: Any, mode: str | None = None) -> Tensor:
    _expect_divisor(op, y)
    if mode == "trunc" and op.dtype.is_floating_point:
        is_one_number = not isinstance(y, Tensor) or not y.rank
        return _scaled(
            op, lambda x, y: (x / y if is_one_number else rounded(x / y, op.dtype)).apply("math.trunc"), x, y
        )
    return _scaled(op, _floored_quotient if mode == "floor" else Term.__truediv__, x, y)


lowers("floor_divide", gives=NUMBERS)(partial(divide, mode="floor"))


def _rest(formula: Formula, op: Call, x: Any, y: Any) -> Tensor:
    _expect_divisor(op, y)
    return promoted(op, formula, x, y)


lowers("remainder.Tensor remainder.Scalar remainder.Scalar_Tensor", gives=NUMBERS)(partial(_rest, _floored_rest))
lowers("fmod.Tensor fmod.Scalar", gives=NUMBERS)(partial(_rest, _truncated_rest))

_POWERS: dict[float, Formula] = {
    0: lambda x: x.constant(1),
    1: lambda x: x,
    2: lambda x: product(x, x),
    3: lambda x: product(x * x, x),
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
    0.5: math_op("math.sqrt"),
    -0.5: math_op("math.rsqrt"),
}
"""The exponents for which PyTorch does not call `pow`, whose results differ at minus infinity."""


@lowers("pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar", gives=NUMBERS)
def power(op: Call, x: Any, y: Any) -> Tensor:
    require(not (_is_bool(x) and _is_bool(y)), "it takes a bool to the power of a bool")
    if not isinstance(y, Tensor):
        require(op.dtype.is_floating_point or op.f.is_natural(y), "it may take an integer to a negative power")
        if y in _POWERS and (op.dtype is not torch.float16 or y % 1 == 0):
            return promoted(op, _POWERS[y], x)
        y = scalar(op.f, y, op.dtype)
    return promoted(op, lambda x, y: x.apply("math.powf" if is_float(x) else "math.ipowi", y), x, y)


@lowers("addcmul", gives=NUMBERS)
def add_product(op: Call, x: Tensor, y: Tensor, z: Tensor, value: Any, combine: Formula = Term.__mul__) -> Tensor:
    inputs = (*(to(each, op.dtype) for each in (x, y, z)), coefficient(op, value))
    return compute(lambda x, y, z, value: x + combine(value * y, z), *inputs, dtype=op.dtype)


@lowers("addcdiv", gives=FLOATS)
def add_quotient(op: Call, x: Tensor, y: Tensor, z: Tensor, value: Any) -> Tensor:
    require(y.dtype.is_floating_point or z.dtype.is_floating_point, "it divides integers")
    return add_product(op, x, y, z, value, Term.__truediv__)


@lowers("lerp.Scalar lerp.Tensor", gives=FLOATS)
def lerp(op: Call, x: Tensor, y: Tensor, weight: Any) -> Tensor:
    same_dtype(x, y, weight if isinstance(weight, Tensor) and weight.rank else None)

    def between(x: Term, y: Term, weight: Term) -> Term:
        is_near = abs(weight) < 0.5
        return is_near.choose(weight, weight - 1.0) * (y - x) + is_near.choose(x, y)

    weight = to(weight, op.dtype) if isinstance(weight, Tensor) else coefficient(op, weight)
    return compute(between, x, y, weight, dtype=op.dtype)


def _sign(x: Term) -> Term:
    return (x > 0).choose(x.constant(1), (x < 0).choose(x.constant(-1), 0))


row("neg", Term.__neg__, NUMBERS)
row("abs", abs, NUMBERS)
row("sign sgn", _sign, DTYPES)
row("prims.fma", math_op("math.fma"))  # Dynamo writes this in place of an `addcdiv_` with a tensor for its value.
row("reciprocal", lambda x: 1.0 / x)
row("frac", lambda x: x - x.apply("math.trunc"))
row("copysign.Tensor copysign.Scalar", math_op("math.copysign"))
row("angle", lambda x: x.is_nan().choose(x, (x < 0).choose(x.constant(math.pi), 0)))
for _name, _op in {"ceil": "ceil", "floor": "floor", "trunc": "trunc", "round": "roundeven"}.items():
    row(_name, lambda x, name=f"math.{_op}": x.apply(name) if is_float(x) else x, NUMBERS)
for _name in [
    "acos",
    "acosh",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "cos",
    "cosh",
    "erf",
    "erfc",
    "exp",
    "exp2",
    "expm1",
]:
    row(_name, math_op(f"math.{_name}"))
for _name in ["log", "log10", "log1p", "log2", "rsqrt", "sin", "sinh", "sqrt", "tan", "tanh"]:
    row(_name, math_op(f"math.{_name}"))


@lowers("round.decimals", gives=FLOATS)
def round_to(op: Call, x: Tensor, decimals: int) -> Tensor:
    def formula(x: Term, scale: Term) -> Term:
        if decimals < 0:
            return product((x / scale).apply("math.roundeven"), scale)
        return (x * scale).apply("math.roundeven") / scale

    require(abs(decimals) < 300, "it rounds to too many digits")
    return promoted(op, formula, x, 10.0 ** abs(decimals))


# Least and greatest


def greater(x: Term, y: Term) -> Term:
    """Returns the greater one, or NaN if either is."""
    return y.is_nan().choose(y, x.at_least(y)) if is_float(x) else x.apply("arith.maxsi", y)


def lesser(x: Term, y: Term) -> Term:
    return y.is_nan().choose(y, x.at_most(y)) if is_float(x) else x.apply("arith.minsi", y)


row("maximum", greater, DTYPES)
row("minimum", lesser, DTYPES)
row("fmax", lambda x, y: x.apply("arith.maxnumf" if is_float(x) else "arith.maxsi", y), DTYPES)
row("fmin", lambda x, y: x.apply("arith.minnumf" if is_float(x) else "arith.minsi", y), DTYPES)


@lowers("clamp clamp.Tensor", gives=NUMBERS)
def clamp(op: Call, x: Tensor, low: Any, high: Any) -> Tensor:
    steps = [(pick, bound) for pick, bound in ((greater, low), (lesser, high)) if bound is not None]
    bounds = (bound if isinstance(bound, Tensor) else scalar(op.f, bound, op.dtype) for _, bound in steps)

    def formula(x: Term, *bounds: Term) -> Term:
        for (pick, _), bound in zip(steps, bounds):
            x = pick(x, bound)
        return x

    return promoted(op, formula, x, *bounds)


lowers("clamp_min clamp_min.Tensor", gives=NUMBERS)(lambda op, x, low: clamp(op, x, low, None))
lowers("clamp_max clamp_max.Tensor", gives=NUMBERS)(lambda op, x, high: clamp(op, x, None, high))
lowers("hardtanh", gives=FLOATS)(clamp)


# Comparisons and logic


def _compare(formula: Formula, op: Call, *arguments: Any) -> Tensor:
    kind = ELEMENTWISE_TYPE_PROMOTION_KIND.NO_OPMATH
    _, dtype = elementwise_dtypes(*map_arg(op.node.args, value_of), type_promotion_kind=kind)
    return promoted(op, formula, *arguments, dtype=dtype)


_TESTS: dict[str, Formula] = {
    "eq": Term.equals,
    "ne": lambda x, y: x.equals(y) ^ 1,
    "lt": Term.__lt__,
    "le": Term.__le__,
    "gt": Term.__gt__,
    "ge": Term.__ge__,
}
for _name, _formula in _TESTS.items():
    lowers(f"{_name}.Tensor {_name}.Scalar")(partial(_compare, _formula))
lowers("isnan")(partial(_compare, lambda x: x.equals(x) ^ 1))
lowers("isinf")(partial(_compare, lambda x: abs(x).equals(math.inf) if is_float(x) else x < x))
lowers("signbit")(partial(_compare, lambda x: (x.bits() if is_float(x) else x) < 0))


def _logical(formula: Formula, op: Call, *inputs: Tensor) -> Tensor:
    return compute(lambda *xs: formula(*(converted(x, torch.bool) for x in xs)), *inputs, dtype=torch.bool)


def _bitwise(formula: Formula, op: Call, *arguments: Any) -> Tensor:
    return compute(formula, *(operand(op, x, op.dtype) for x in arguments), dtype=op.dtype)


_LOGIC: dict[str, Formula] = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
for _name, _formula in _LOGIC.items():
    lowers(f"logical_{_name}")(partial(_logical, _formula))
    lowers(f"bitwise_{_name}.Tensor bitwise_{_name}.Scalar", gives=BITS)(partial(_bitwise, _formula))
lowers("logical_not")(partial(_logical, lambda x: x ^ 1))
lowers("bitwise_not", gives=BITS)(partial(_bitwise, lambda x: x ^ -1))
for _names, _op in (("bitwise_left_shift __lshift__", "arith.shli"), ("bitwise_right_shift __rshift__", "arith.shrsi")):
    _named, _operator = _names.split()
    row(f"{_named}.Tensor {_named}.Tensor_Scalar {_operator}.Tensor {_operator}.Scalar", math_op(_op), INTEGERS)


def where(condition: Tensor, yes: Tensor, no: Tensor) -> Tensor:
    require(condition.dtype is torch.bool, "its condition is not of bools")
    return generic(lambda holds, x, y, _: [holds.choose(x, y)], [condition, yes, no], [yes.dtype])[0]


lowers("where.self")(lambda op, condition, x, y: where(condition, to(x, op.dtype), to(y, op.dtype)))


@lowers("masked_fill.Scalar masked_fill.Tensor")
def masked_fill(op: Call, x: Tensor, mask: Tensor, value: Any) -> Tensor:
    return where(mask, to(value, op.dtype) if isinstance(value, Tensor) else scalar(op.f, value, op.dtype), x)


# Activations


def _sigmoid(x: Term) -> Term:
    return 1.0 / (1.0 + (-x).apply("math.exp"))


row("relu", lambda x: x.at_least(0), NUMBERS)
row("sigmoid", _sigmoid)
row("silu", lambda x: x / (1.0 + (-x).apply("math.exp")))
row("threshold_backward", lambda slope, x, limit: (x <= limit).choose(0, slope), NUMBERS)
row("hardtanh_backward", lambda slope, x, low, high: ((x <= low) | (x >= high)).choose(0, slope))
row("sigmoid_backward", lambda slope, y: slope * (1.0 - y) * y)
row("tanh_backward", lambda slope, y: slope * (1.0 - y * y))
row("silu_backward", lambda slope, x: slope * _sigmoid(x) * (1.0 + x * (1.0 - _sigmoid(x))))

_TANH_SCALE, _TANH_CUBE = math.sqrt(2 / math.pi), 0.044715


def _gate(x: Term, approximation: str) -> Term:
    """Returns what GELU multiplies by, doubled and less one."""
    if approximation == "tanh":
        return (_TANH_SCALE * (x + _TANH_CUBE * (x * x * x))).apply("math.tanh")
    return (x * math.sqrt(0.5)).apply("math.erf")


@lowers("gelu", gives=FLOATS)
def gelu(op: Call, x: Tensor, approximation: str) -> Tensor:
    require(approximation in ("none", "tanh") and x.dtype is op.dtype, "its approximation is unknown")
    return promoted(op, lambda x: 0.5 * x * (1.0 + _gate(x, approximation)), x)


@lowers("gelu_backward", gives=FLOATS)
def gelu_backward(op: Call, slope: Tensor, x: Tensor, approximation: str) -> Tensor:
    def formula(slope: Term, x: Term) -> Term:
        gate = _gate(x, approximation)
        if approximation == "tanh":
            density = 0.5 * (1.0 - gate * gate) * (_TANH_SCALE * (1.0 + 3 * _TANH_CUBE * (x * x)))
        else:
            density = (x * x * -0.5).apply("math.exp") * (1 / math.sqrt(2 * math.pi))
        return slope * (0.5 * (1.0 + gate) + x * density)

    return promoted(op, formula, slope, x)
