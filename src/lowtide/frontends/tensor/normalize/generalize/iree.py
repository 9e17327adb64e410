"""Lowers the ops of `flow`, `util` and `check` that a program written for IREE may hold."""

from collections.abc import Callable, Sequence

from lowtide.dialects import linalg, types
from lowtide.dialects.core import Operation, Type, Value, body
from lowtide.dialects.iree import DISPATCH
from lowtide.dialects.spec import operand, operand_groups, prop, variadic
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.dynamic_tensors import all_sizes, dims_of, expect_equal, extract, filled, generic, insert
from lowtide.rewrite.rules import Declined, Outcome, Rules
from lowtide.rewrite.terms import Term

rules = Rules[None]()
DEFAULT_TOLERANCE = 1e-4


def _constant(b: Builder, op: Operation, type: Type) -> Value:
    value = prop(op, "value")
    constant = b.value("arith.constant", [], types.intern(value.get_type()), value=value)
    return constant if constant.type == type else b.value("tensor.cast", [constant], type)


@rules.on("util.unfoldable_constant", "flow.tensor.dynamic_constant")
def unfoldable(b: Builder, op: Operation, _: None) -> Outcome:
    constant = _constant(b, op, op.results[0].type)
    return b.op("util.optimization_barrier", [[constant]], [constant.type]).results


@rules.on("flow.tensor.tie_shape")
def tie(b: Builder, op: Operation, _: None) -> Outcome:
    if linalg.IN_BOUNDS in op.attributes:
        return Declined("a front end vouches for these sizes, and later passes gain from knowing them")
    expect_equal(
        b,
        dims_of(b, operand(op, "source")),
        variadic(op, "result_dims"),
        "flow.tensor.tie_shape names sizes that the tensor does not have",
    )
    return operand(op, "source")


@rules.on("flow.tensor.load")
def load(b: Builder, op: Operation, _: None) -> Outcome:
    return extract(b, operand(op, "source"), variadic(op, "indices"))


@rules.on("flow.tensor.store")
def store(b: Builder, op: Operation, _: None) -> Outcome:
    return insert(b, operand(op, "value"), operand(op, "target"), variadic(op, "indices"))


@rules.on("flow.tensor.slice")
def slice(b: Builder, op: Operation, _: None) -> Outcome:
    groups, sizes = operand_groups(op), all_sizes(b, op.results[0])
    expect_equal(b, groups["lengths"], sizes, "flow.tensor.slice has lengths that its result does not have")
    return b.slice(
        "tensor.extract_slice", operand(op, "source"), op.results[0].type, groups["indices"], sizes, [1] * len(sizes)
    )


@rules.on("flow.tensor.update")
def update(b: Builder, op: Operation, _: None) -> Outcome:
    source, target, offsets = operand(op, "source"), operand(op, "target"), variadic(op, "indices")
    return b.slice(
        "tensor.insert_slice", [source, target], target.type, offsets, all_sizes(b, source), [1] * len(offsets)
    )


@rules.on(DISPATCH)
def dissolve(b: Builder, op: Operation, _: None) -> Outcome:
    arguments = variadic(op, "arguments")
    if [value.type for value in arguments] != list(body(op).arg_types):
        return Declined("its region does not take its arguments as they are")
    return b.inline(body(op), arguments)


def _expect_all(b: Builder, op: Operation, values: Sequence[Value], test: Callable[..., Term]) -> Outcome:
    def holds(*scalars: Value) -> Value:
        return test(*(Term(b, each) for each in scalars)).value

    if types.is_tensor(values[0].type):
        axes, true = range(len(types.shape(values[0].type))), filled(b, b.constant(1, types.i1), [])
        inputs = [(value, axes) for value in values]
        result = extract(b, generic(b, len(axes), inputs, (true, []), lambda *xs: b.all(xs[-1], holds(*xs[:-1]))), [])
    else:
        result = holds(*values)
    b.op("cf.assert", [result], msg=f"{op.name} does not hold")
    return []


def _sides(b: Builder, op: Operation) -> list[Value]:
    lhs = operand(op, "lhs")
    return [lhs, _constant(b, op, lhs.type) if op.name.endswith("_const") else operand(op, "rhs")]


@rules.on("check.expect_true", "check.expect_all_true", "check.expect_false")
def truth(b: Builder, op: Operation, _: None) -> Outcome:
    return _expect_all(b, op, op.operands, lambda x: x.equals(0) ^ int(op.name.endswith("true")))


@rules.on("check.expect_eq", "check.expect_eq_const")
def equal(b: Builder, op: Operation, _: None) -> Outcome:
    """Asserts that the two sides are equal. Floats must have the same bits."""
    return _expect_all(
        b, op, _sides(b, op), lambda x, y: x.bits().equals(y.bits()) if types.is_float(x.type) else x.equals(y)
    )


@rules.on("check.expect_almost_eq", "check.expect_almost_eq_const")
def almost_equal(b: Builder, op: Operation, _: None) -> Outcome:
    def is_close(*sides: Term) -> Term:
        x, y = (Term(b, b.resize(each.value, types.f64)) for each in sides)
        allowed = abs(y) * float(prop(op, "rtol", 0.0)) + float(prop(op, "atol", DEFAULT_TOLERANCE))
        return x.equals(y) | (x.is_nan() & y.is_nan()) | ((abs(x - y) <= allowed) & (y - y).equals(0.0))

    if not types.is_float(operand(op, "lhs").type):
        return Declined("it compares integers")
    return _expect_all(b, op, _sides(b, op), is_close)
