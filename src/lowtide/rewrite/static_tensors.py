"""Builds `linalg.generic` from Python functions, and rearranges tensors whose sizes are static."""

from collections.abc import Callable, Sequence

from lowtide.dialects import types
from lowtide.dialects.arith import constant
from lowtide.dialects.core import AffineExpr, Operation, Type, Value, producer
from lowtide.dialects.linalg import indexing
from lowtide.rewrite.builder import Builder

Subscripts = Sequence[AffineExpr | int | None]
"""For each axis of an input: a loop's number, an expression in the loops, or None for 0."""


def generic(
    b: Builder,
    rank: int,
    inputs: Sequence[tuple[Value, Subscripts]],
    outputs: Sequence[tuple[Value, Subscripts]],
    fill: Callable[..., Sequence[Value]],
) -> Operation:
    """Builds a `linalg.generic` of `rank` loops.

    `fill` gets an element of each operand, and returns one for each output.
    """
    operands = [*inputs, *outputs]
    block = b.region([types.element(value.type) for value, _ in operands], "linalg.yield", fill)
    maps = tuple(indexing(rank, *subscripts) for _, subscripts in operands)
    kinds = tuple("parallel" if loop in outputs[0][1] else "reduction" for loop in range(rank))
    groups, results = [[value for value, _ in side] for side in (inputs, outputs)], [x.type for x, _ in outputs]
    return b.op("linalg.generic", groups, results, block, indexing_maps=maps, iterator_types=kinds)


def generate(
    b: Builder, type: Type, inputs: Sequence[tuple[Value, Subscripts]], element: Callable[..., Value] = lambda x: x
) -> Value:
    """Builds a tensor with one loop for each axis. `element` gets an element of each input."""
    loops = range(len(types.shape(type)))
    output = b.value("tensor.empty", [], type), loops
    return generic(b, len(loops), inputs, [output], lambda *scalars: [element(*scalars[:-1])]).results[0]


def loop_index(b: Builder, axis: int) -> Value:
    return b.value("linalg.index", [], types.index, dim=axis)


def rearrange(b: Builder, source: Value, shape: Sequence[int], axes: Sequence[int | None]) -> Value:
    """Broadcasts or transposes a tensor, or both.

    `axes` gives the source's axis that runs along each of the result's.
    """
    subscripts = [axes.index(axis) if axis in axes else None for axis in range(len(types.shape(source.type)))]
    return generate(b, types.tensor(shape, types.element(source.type)), [(source, subscripts)])


def swap_last_axes(b: Builder, source: Value) -> Value:
    *batch, rows, columns = types.shape(source.type)
    return rearrange(b, source, [*batch, columns, rows], [*range(len(batch)), len(batch) + 1, len(batch)])


def reshape(b: Builder, source: Value, shape: Sequence[int]) -> Value:
    element, rank = types.element(source.type), len(types.shape(source.type))
    if rank > 1:
        flat = types.tensor([types.count(source.type)], element)
        source = b.value("tensor.collapse_shape", [source], flat, reassociation=(tuple(range(rank)),))
    if len(shape) == 1:
        return source
    groups = (tuple(range(len(shape))),)
    type = types.tensor(shape, element)
    return b.value("tensor.expand_shape", [source], type, reassociation=groups, static_output_shape=tuple(shape))


def is_uniform(tensor: Value) -> bool:
    return bool(producer(tensor, "tt.splat", "tensor.splat")) or constant(tensor) is not None


def uniform_element(b: Builder, tensor: Value) -> Value:
    """Returns the scalar in every element of a uniform tensor."""
    if splat := producer(tensor, "tt.splat", "tensor.splat"):
        return splat.operands[0]
    number = constant(tensor)
    assert number is not None
    return b.constant(number, types.element(tensor.type))
