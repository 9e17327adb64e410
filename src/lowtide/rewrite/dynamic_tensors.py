"""Builds ops on tensors whose sizes may be dynamic, and the assertions that keep a program inside its buffers."""

from collections.abc import Callable, Sequence
from functools import reduce

from lowtide.dialects import control, linalg, types
from lowtide.dialects.arith import constant
from lowtide.dialects.core import Type, Value, position, producer
from lowtide.dialects.spec import Index, operand, prop
from lowtide.errors import Error, located
from lowtide.rewrite import shape_analysis, static_tensors
from lowtide.rewrite.builder import Builder, mixed_list, simplest
from lowtide.rewrite.static_tensors import Subscripts, loop_index


def known_size(b: Builder, tensor: Value, axis: int) -> Index | None:
    """Returns the size of an axis if it is known without a `tensor.dim`, and otherwise None."""
    if (static := types.shape(tensor.type)[axis]) != types.DYNAMIC:
        return static
    if op := producer(tensor, "tensor.collapse_shape"):
        return product(b, [size_of(b, operand(op, "source"), each) for each in prop(op, "reassociation")[axis]])
    if listed := shape_analysis.explicit_sizes(tensor):
        return listed[axis]
    return size_of(b, like, axis) if (like := shape_analysis.same_shape_operand(tensor)) else None


def size_of(b: Builder, tensor: Value, axis: int) -> Index:
    known = known_size(b, tensor, axis)
    name = "memref.dim" if types.is_memref(tensor.type) else "tensor.dim"
    return b.value(name, [tensor, b.index(axis)], types.index) if known is None else known


def all_sizes(b: Builder, tensor: Value) -> list[Index]:
    return [size_of(b, tensor, axis) for axis in range(len(types.shape(tensor.type)))]


def product(b: Builder, factors: Sequence[Index]) -> Value:
    return reduce(b.mul, factors, b.index(1))


def dynamic(b: Builder, type: Type, listed: Sequence[Index]) -> list[Value]:
    return [b.index(each) for each, static in zip(listed, types.shape(type)) if static == types.DYNAMIC]


def dims_of(b: Builder, tensor: Value) -> list[Value]:
    return dynamic(b, tensor.type, all_sizes(b, tensor))


def reshaped(b: Builder, source: Value, type: Type, listed: Sequence[Index]) -> Value:
    return b.value("flow.tensor.reshape", [source, dims_of(b, source), dynamic(b, type, listed)], type)


def tensor_type(listed: Sequence[Index], element: Type) -> Type:
    return types.tensor(mixed_list([*map(simplest, listed)])[0], element)


def empty(b: Builder, type: Type, listed: Sequence[Index]) -> Value:
    return b.value("tensor.empty", [dynamic(b, type, listed)], type)


def filled(b: Builder, value: Value, listed: Sequence[Index], type: Type | None = None) -> Value:
    type = type or tensor_type(listed, value.type)
    block = b.region([value.type] * 2, "linalg.yield", lambda x, _: [x])
    return b.op("linalg.fill", [[value], [empty(b, type, listed)]], [type], block).results[0]


def generic(
    b: Builder,
    rank: int,
    inputs: Sequence[tuple[Value, Subscripts]],
    output: tuple[Value, Subscripts],
    fill: Callable[..., Value],
) -> Value:
    """Builds a `linalg.generic` with a single output, and returns its result."""
    return static_tensors.generic(b, rank, inputs, [output], lambda *xs: [fill(*xs)]).results[0]


def generate(
    b: Builder, type: Type, listed: Sequence[Index], element: Callable[[list[Value]], Value], *, in_bounds: bool
) -> Value:
    """Builds a tensor from a function of its indices. With `in_bounds`, it only moves elements and needs no checks."""
    axes = range(len(listed))
    result = generic(
        b, len(axes), [], (empty(b, type, listed), axes), lambda _: element([loop_index(b, n) for n in axes])
    )
    if in_bounds:
        linalg.mark(result.owner, linalg.IN_BOUNDS)
    return result


def extract(b: Builder, tensor: Value, at: Sequence[Index]) -> Value:
    return b.value("tensor.extract", [tensor, [*map(b.index, at)]], types.element(tensor.type))


def insert(b: Builder, value: Value, tensor: Value, at: Sequence[Index]) -> Value:
    return b.value("tensor.insert", [value, tensor, [*map(b.index, at)]], tensor.type)


def expect(b: Builder, condition: Value, problem: str) -> None:
    """Asserts a condition at run time, or raises an error now if the function is certain to fail there."""
    assert b.before is not None
    holds, function = constant(condition), b.block.parent_op()
    if holds == 0 and function and function.name in control.FUNCTIONS:
        raise Error(located(position(b.before), problem))
    if not holds:
        b.op("cf.assert", [condition], msg=problem)


def expect_equal(b: Builder, these: Sequence[Index], those: Sequence[Index], problem: str) -> None:
    if pairs := [pair for pair in zip(these, those, strict=True) if pair[0] != pair[1]]:
        expect(b, b.all(*(b.compare("eq", x, y) for x, y in pairs)), problem)
