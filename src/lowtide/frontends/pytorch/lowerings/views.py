"""Ops that only rearrange elements. `slices` has those that take or replace a box of them."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from lowtide.dialects import types
from lowtide.frontends.pytorch.layouts import Layout, Size, size_of
from lowtide.frontends.pytorch.lowerings.elements import scalar, to
from lowtide.frontends.pytorch.lowerings.function import TYPES, require
from lowtide.frontends.pytorch.lowerings.table import TABLE, Call, lowers, same_dtype, static
from lowtide.frontends.pytorch.lowerings.tensors import Tensor, count, gathered, generic, guarded
from lowtide.frontends.pytorch.nodes import is_view, storage_chain, value_of
from lowtide.frontends.pytorch.private import Max, Min
from lowtide.frontends.tensor.normalize.generalize.movement import piecewise
from lowtide.rewrite.terms import Term


@lowers(
    "view _unsafe_view alias detach clone lift_fresh_copy squeeze squeeze.dim squeeze.dims unsqueeze _to_copy"
    " prims.convert_element_type"
)
def same_elements(op: Call, x: Tensor, *_: Any) -> Tensor:
    return x


@lowers("copy")
def copy(op: Call, x: Tensor, source: Tensor, *_: Any) -> Tensor:
    require(isinstance(source, Tensor) and source.rank <= x.rank, "its source does not fit its target")
    return source.expand(op.shape)


@lowers("view.dtype")
def reinterpret(op: Call, x: Tensor, *_: Any) -> Tensor:
    require(types.bits(TYPES[op.dtype]) == types.bits(TYPES[x.dtype]), "it changes the size of an element")
    return generic(lambda x, _: [x.bitcast(TYPES[op.dtype])], [x], [op.dtype])[0]


@lowers("permute")
def permute(op: Call, x: Tensor, order: Sequence[int]) -> Tensor:
    return x.permute([*map(x.axis, order)])


@lowers("transpose.int t")
def transpose(op: Call, x: Tensor, first: int = 0, second: int = -1) -> Tensor:
    swapped = {x.axis(first): x.axis(second), x.axis(second): x.axis(first)}
    return x.permute([swapped.get(axis, axis) for axis in range(x.rank)])


@lowers("expand")
def expand(op: Call, x: Tensor, *_: Any) -> Tensor:
    return x.expand(op.shape)


@lowers("repeat")
def repeat(op: Call, x: Tensor, times: Sequence[Size]) -> Tensor:
    new = len(times) - x.rank
    pairs = zip(times, (1,) * new + x.shape)
    return x.placed([size for pair in pairs for size in pair], range(2 * new + 1, 2 * len(times), 2))


@lowers("flip")
def flip(op: Call, x: Tensor, axes: Sequence[int]) -> Tensor:
    return flipped(x, [*map(x.axis, axes)])


def flipped(x: Tensor, axes: Sequence[int]) -> Tensor:
    def element(at: list[Term]) -> Term:
        return x.at([x.f.index(x.shape[axis]) - 1 - i if axis in axes else i for axis, i in enumerate(at)])

    return gathered(x.f, x.shape, x.dtype, element)


@lowers("diagonal")
def diagonal(op: Call, x: Tensor, offset: Size, first: int, second: int) -> Tensor:
    def element(at: list[Term]) -> Term:
        shift, others = op.f.index(offset), iter(at)
        along = {x.axis(first): at[-1] + (-shift).at_least(0), x.axis(second): at[-1] + shift.at_least(0)}
        return x.at([along.get(axis) or next(others) for axis in range(x.rank)])

    return gathered(op.f, op.shape, x.dtype, element)


@lowers("diagonal_scatter")
def diagonal_scatter(op: Call, x: Tensor, source: Tensor, offset: int, first: int, second: int) -> Tensor:
    same_dtype(x, source)
    static(offset)
    rows, columns = x.axis(first), x.axis(second)
    others = [axis for axis in range(x.rank) if axis not in (rows, columns)]
    length = Max(Min(x.shape[rows] + min(offset, 0), x.shape[columns] - max(offset, 0)), 0)
    op.f.expect_equal(source.shape, [*(x.shape[axis] for axis in others), size_of(length)])

    def element(at: list[Term]) -> Term:
        place = [*(at[axis] for axis in others), at[rows if offset >= 0 else columns]]
        return guarded([(at[columns] - at[rows]).equals(offset)], lambda: source.at(place), x.at(at))

    return gathered(op.f, x.shape, x.dtype, element)


@lowers("unfold")
def unfold(op: Call, x: Tensor, axis: int, _: Size, step: Size) -> Tensor:
    def element(at: list[Term]) -> Term:
        return x.at([i * op.f.index(step) + at[-1] if n == x.axis(axis) else i for n, i in enumerate(at[:-1])])

    return gathered(op.f, op.shape, x.dtype, element)


@lowers("as_strided")
def as_strided(op: Call, x: Tensor, shape: Sequence[Size], strides: Sequence[Size], offset: Size | None) -> Tensor:
    """This is a plain view if it stays inside a dense tensor. A place in storage is known only for a new tensor."""
    layout, (*views, root) = Layout.of(value_of(source := op.node.args[0])), storage_chain(source)
    is_placed = root.target in TABLE and all(map(is_view, views))
    require(offset is None or is_placed, "it depends on where a tensor is in its storage")
    offset = 0 if offset is None else offset - size_of(value_of(source).storage_offset())
    room = count(x.shape) - offset - Layout(x.dtype, tuple(shape), tuple(strides)).span
    is_inside = layout.is_dense and op.f.is_natural(offset) and op.f.is_natural(room)
    require(is_inside or 0 in shape, "it may read memory outside its argument")
    flat = x.permute(layout.permutation).reshape([count(x.shape)])
    return strided(flat, shape, strides, offset)


def strided(flat: Tensor, shape: Sequence[Size], strides: Sequence[Size], offset: Size) -> Tensor:
    f = flat.f

    def element(at: list[Term]) -> Term:
        return flat.at([sum((i * f.index(stride) for i, stride in zip(at, strides)), f.index(offset))])

    distinct = [1 if stride == 0 else size for size, stride in zip(shape, strides)]
    return gathered(f, distinct, flat.dtype, element).expand(tuple(shape))


@lowers("cat")
def cat(op: Call, pieces: Sequence[Tensor], axis: int) -> Tensor:
    """As in PyTorch, an empty vector may stand among pieces of any shape."""
    axis %= len(op.shape)
    pieces = [to(x, op.dtype) for x in pieces if x.shape != (0,) and x.shape[axis] != 0]
    if len(pieces) < 2:
        return pieces[0] if pieces else scalar(op.f, 0, op.dtype).expand(op.shape)
    b, starts = op.f.b, [op.f.index(n).value for n in accumulate((x.shape[axis] for x in pieces[:-1]), initial=0)]

    def element(at: list[Term]) -> Term:
        def piece(number: int, place: Any) -> Any:
            return pieces[number].at([*at[:axis], Term(b, place), *at[axis + 1 :]]).value

        return Term(b, piecewise(b, at[axis].value, starts, piece))

    return gathered(op.f, op.shape, op.dtype, element)


@lowers("constant_pad_nd")
def constant_pad(op: Call, x: Tensor, amounts: Sequence[Size], number: Any) -> Tensor:
    return padded(x, [0] * (x.rank - len(amounts) // 2) + [*amounts[-2::-2]], op.shape, number)


def padded(x: Tensor, before: Sequence[Size], shape: Sequence[Size], number: Any) -> Tensor:
    """Returns a tensor of that shape with `x` at an offset, which may be negative, and the number everywhere else."""
    f, outside = x.f, scalar(x.f, number, x.dtype)
    if tuple(shape) == x.shape and not any(before):
        return x
    spare = [own + start - size for own, start, size in zip(x.shape, before, shape)]
    tested = [axis for axis in range(x.rank) if not (f.is_natural(-before[axis]) and f.is_natural(spare[axis]))]

    def element(at: list[Term]) -> Term:
        at = [i - f.index(start) for i, start in zip(at, before)]
        return guarded([at[n].compare("ult", f.index(x.shape[n])) for n in tested], lambda: x.at(at), outside.at([]))

    return gathered(f, shape, x.dtype, element)
