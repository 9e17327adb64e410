"""Lowers the ops that rearrange elements to generics that load from computed indices."""

from collections.abc import Callable, Sequence
from itertools import product

from lowtide.dialects import types
from lowtide.dialects.arith import constant_int
from lowtide.dialects.core import Operation, Value, body, producer, walk
from lowtide.dialects.spec import Index, mixed, operand, optional, prop, variadic
from lowtide.rewrite.addressing import kept_axes
from lowtide.rewrite.builder import Builder, simplest
from lowtide.rewrite.dynamic_tensors import (
    all_sizes,
    dims_of,
    dynamic,
    empty,
    expect,
    expect_equal,
    extract,
    filled,
    generate,
    insert,
    reshaped,
    size_of,
)
from lowtide.rewrite.loops import nest
from lowtide.rewrite.rules import Declined, Outcome, Rules

rules = Rules[None]()


def _listed(op: Operation, given: Sequence[Index]) -> list[Index]:
    """Returns the sizes of the op's result, taking the dynamic ones from `given`."""
    entries = iter(given)
    return [next(entries) if size == types.DYNAMIC else size for size in types.shape(op.results[0].type)]


def _fitted(b: Builder, op: Operation, sizes: Sequence[Index]) -> list[Index]:
    """Asserts that computed sizes agree with the op's result type, and returns them, static where the type is."""
    stated = [
        size if static == types.DYNAMIC else static for size, static in zip(sizes, types.shape(op.results[0].type))
    ]
    expect_equal(b, sizes, stated, f"the result of {op.name} does not have the shape that its type says")
    return stated


def piecewise(b: Builder, at: Value, starts: Sequence[Index], piece: Callable[[int, Value], Value]) -> Value:
    """Searches in halves for the piece that holds an index, and calls `piece` with its number and the index in it."""

    def among(first: int, last: int) -> list[Value]:
        if first == last:
            return [piece(first, b.sub(at, starts[first]))]
        half = (first + last) // 2
        is_early = b.compare("slt", at, starts[half + 1])
        return [*b.branch(is_early, lambda: among(first, half), lambda: among(half + 1, last))]

    return among(0, len(starts) - 1)[0]


def _padded(
    b: Builder, source: Value, at: Sequence[Value], tested: Sequence[int], outside: Callable[[], Value]
) -> Value:
    inside = b.all(*(b.compare("ult", at[axis], size_of(b, source, axis)) for axis in tested))
    return b.branch(inside, lambda: [extract(b, source, at)], lambda: [outside()])[0]


def check_slice(b: Builder, op: Operation, whole: Value) -> None:
    for offset, size, stride, length in zip(
        *(mixed(op, each) for each in ("offsets", "sizes", "strides")), all_sizes(b, whole)
    ):
        last = b.add(offset, b.mul(b.sub(size, 1), stride))
        is_short = b.compare("ule", b.mul(b.max(stride, b.sub(0, stride)), b.min(b.sub(size, 1), 1)), length)
        fits = b.all(b.compare("ult", offset, length), b.compare("ult", last, length), is_short)
        expect(b, b.apply("arith.ori", b.compare("eq", size, 0), fits), f"the slice of {op.name} is out of bounds")


@rules.on("tensor.extract_slice")
def slice(b: Builder, op: Operation, _: None) -> Outcome:
    source, type = operand(op, "source"), op.results[0].type
    check_slice(b, op, source)
    kept, offsets, sizes, strides = kept_axes(op, type), *(mixed(op, each) for each in ("offsets", "sizes", "strides"))

    def element(at: list[Value]) -> Value:
        steps = dict(zip(kept, at))
        return extract(
            b, source, [b.add(x, b.mul(steps.get(axis, 0), strides[axis])) for axis, x in enumerate(offsets)]
        )

    return generate(b, type, [sizes[axis] for axis in kept], element, in_bounds=True)


@rules.on("tensor.pad")
def pad(b: Builder, op: Operation, _: None) -> Outcome:
    source, low, high = operand(op, "source"), mixed(op, "low"), mixed(op, "high")
    sizes = _fitted(b, op, [simplest(b.add(b.add(x, n), y)) for x, n, y in zip(low, all_sizes(b, source), high)])
    tested = [axis for axis, pair in enumerate(zip(low, high)) if pair != (0, 0)]

    def element(at: list[Value]) -> Value:
        return _padded(b, source, [*map(b.sub, at, low)], tested, lambda: b.inline(body(op), at)[0])

    return generate(b, op.results[0].type, sizes, element, in_bounds=not walk(op, "tensor.extract"))


@rules.on("tensor.concat")
def concatenate(b: Builder, op: Operation, _: None) -> Outcome:
    axis, shapes, starts = prop(op, "dim"), [all_sizes(b, piece) for piece in op.operands], [b.index(0)]
    for shape in shapes:
        expect_equal(b, shape, [*shapes[0][:axis], shape[axis], *shapes[0][axis + 1 :]], "tensor.concat mixes shapes")
        starts.append(b.add(starts[-1], shape[axis]))
    sizes = _fitted(b, op, [*shapes[0][:axis], simplest(starts[-1]), *shapes[0][axis + 1 :]])

    def element(at: list[Value]) -> Value:
        def piece(number: int, place: Value) -> Value:
            return extract(b, op.operands[number], [*at[:axis], place, *at[axis + 1 :]])

        return piecewise(b, at[axis], starts[:-1], piece)

    return generate(b, op.results[0].type, sizes, element, in_bounds=True)


def _tiling(b: Builder, op: Operation, plain: Value, packed: Value) -> tuple[dict[int, Index], list[int]]:
    """Returns the tile size of each tiled axis, and the unpacked axis behind each outer axis of the packed tensor."""
    tiles = dict(zip(prop(op, "inner_dims_pos"), mixed(op, "inner_tiles")))
    sizes, have = all_sizes(b, plain), all_sizes(b, packed)
    order = list(prop(op, "outer_dims_perm") or range(len(sizes)))
    expect_equal(b, have[len(sizes) :], [*tiles.values()], f"the tiles of {op.name} are not those of its packed tensor")
    for axis, outer in zip(order, have):
        tile, is_exact = (
            tiles.get(axis, 1),
            axis not in tiles or (op.name == "linalg.pack" and not optional(op, "padding_value")),
        )
        fits = b.compare("eq" if is_exact else "sge", b.mul(outer, tile), sizes[axis])
        expect(b, b.all(fits, b.compare("sgt", tile, 0)), f"the tiles of {op.name} do not cover axis {axis}")
    return tiles, order


@rules.on("linalg.pack")
def pack(b: Builder, op: Operation, _: None) -> Outcome:
    source, packed, padding = operand(op, "source"), operand(op, "dest"), optional(op, "padding_value")
    tiles, order = _tiling(b, op, source, packed)

    def element(at: list[Value]) -> Value:
        inner = dict(zip(tiles, at[len(order) :]))
        place = [b.add(b.mul(at[order.index(axis)], tiles.get(axis, 1)), inner.get(axis, 0)) for axis in sorted(order)]
        return _padded(b, source, place, [*tiles], lambda: padding) if padding else extract(b, source, place)

    return generate(b, packed.type, all_sizes(b, packed), element, in_bounds=True)


@rules.on("linalg.unpack")
def unpack(b: Builder, op: Operation, _: None) -> Outcome:
    packed, plain = operand(op, "source"), operand(op, "dest")
    tiles, order = _tiling(b, op, plain, packed)

    def element(at: list[Value]) -> Value:
        outer = [b.apply("arith.divui", at[axis], tiles.get(axis, 1)) for axis in order]
        return extract(b, packed, [*outer, *(b.apply("arith.remui", at[axis], tile) for axis, tile in tiles.items())])

    return generate(b, plain.type, all_sizes(b, plain), element, in_bounds=True)


def _coordinates(b: Builder, indices: Value, axes: Sequence[int], rank: int, at: list[Value]) -> list[Value]:
    """Returns the indices in the whole tensor of a gather or scatter, given the indices in its slices."""
    count = len(types.shape(indices.type)) - 1
    rest = at[count:] if len(at) - count < rank else [x for axis, x in enumerate(at[count:]) if axis not in axes]
    listed = {axis: b.index(extract(b, indices, [*at[:count], n])) for n, axis in enumerate(axes)}
    return [listed.get(axis) or rest.pop(0) for axis in range(rank)]


@rules.on("tensor.gather")
def gather(b: Builder, op: Operation, _: None) -> Outcome:
    (source, indices), axes, type = op.operands, prop(op, "gather_dims"), op.results[0].type
    whole, outer = all_sizes(b, source), all_sizes(b, indices)[:-1]
    keeps = len(types.shape(type)) == len(outer) + len(whole)
    sizes = _fitted(b, op, [*outer, *(1 if n in axes else x for n, x in enumerate(whole) if keeps or n not in axes)])
    return generate(
        b, type, sizes, lambda at: extract(b, source, _coordinates(b, indices, axes, len(whole), at)), in_bounds=False
    )


@rules.on("tensor.scatter")
def scatter(b: Builder, op: Operation, _: None) -> Outcome:
    (source, whole, indices), axes = op.operands, prop(op, "scatter_dims")

    def step(at: list[Value], result: Value) -> list[Value]:
        place = _coordinates(b, indices, axes, len(types.shape(whole.type)), at)
        return [insert(b, extract(b, source, at), result, place)]

    return nest(b, all_sizes(b, source), [whole], step)


@rules.on("tensor.generate")
def generated(b: Builder, op: Operation, _: None) -> Outcome:
    sizes = _listed(op, op.operands)
    return generate(b, op.results[0].type, sizes, lambda at: b.inline(body(op), at)[0], in_bounds=False)


@rules.on("tensor.splat", "flow.tensor.splat")
def splat(b: Builder, op: Operation, _: None) -> Outcome:
    return filled(
        b,
        operand(op, "value"),
        _listed(op, variadic(op, "sizes" if op.name == "tensor.splat" else "result_dims")),
        op.results[0].type,
    )


@rules.on("bufferization.alloc_tensor")
def allocation(b: Builder, op: Operation, _: None) -> Outcome:
    return optional(op, "copy") or empty(b, op.results[0].type, _listed(op, variadic(op, "sizes")))


@rules.on("tensor.from_elements")
def from_elements(b: Builder, op: Operation, _: None) -> Outcome:
    result = empty(b, type := op.results[0].type, [])
    for value, at in zip(op.operands, product(*map(range, types.shape(type)))):
        result = insert(b, value, result, at)
    return result


@rules.on("tensor.cast")
def cast(b: Builder, op: Operation, _: None) -> Outcome:
    return reshaped(b, operand(op, "source"), op.results[0].type, _fitted(b, op, all_sizes(b, operand(op, "source"))))


@rules.on("tensor.bitcast")
def bitcast(b: Builder, op: Operation, _: None) -> Outcome:
    source, type = operand(op, "source"), op.results[0].type
    sizes = dynamic(b, type, _fitted(b, op, all_sizes(b, source)))
    return b.value("flow.tensor.bitcast", [source, dims_of(b, source), sizes], type)


@rules.on("tensor.reshape")
def reshape(b: Builder, op: Operation, _: None) -> Outcome:
    (source, listed), type = op.operands, op.results[0].type
    sizes = [simplest(b.index(_element(b, listed, axis))) for axis in range(len(types.shape(type)))]
    return reshaped(b, source, type, _fitted(b, op, sizes))


def _element(b: Builder, vector: Value, position: int) -> Value:
    """Returns an element of a one-dimensional tensor, forwarded from the insert that wrote it if that is known."""
    while op := producer(vector, "tensor.insert"):
        if (place := constant_int(operand(op, "indices"))) is None:
            break
        if place == position:
            return operand(op, "value")
        vector = operand(op, "dest")
    return extract(b, vector, [position])


@rules.on("tensor.rank")
def rank(b: Builder, op: Operation, _: None) -> Outcome:
    return b.index(len(types.shape(operand(op, "source").type)))


@rules.on("tensor.dim")
def chosen_size(b: Builder, op: Operation, _: None) -> Outcome:
    (tensor, axis), result = op.operands, b.index(0)
    if constant_int(axis) in range(len(types.shape(tensor.type))):
        return Declined("its axis is known")
    expect(b, b.compare("ult", axis, len(types.shape(tensor.type))), "tensor.dim asks for an axis that is not there")
    for number, size in enumerate(all_sizes(b, tensor)):
        result = b.select(b.compare("eq", axis, number), size, result)
    return result
