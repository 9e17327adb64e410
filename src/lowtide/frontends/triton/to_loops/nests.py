"""Builds the loop nests that compute tensors an element at a time. This is where fusion happens."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from lowtide.codegen.costs import MIN_VECTOR_AXIS
from lowtide.codegen.matmul.instructions import join
from lowtide.codegen.memory import views
from lowtide.dialects import linalg, simd, types
from lowtide.dialects.arith import constant
from lowtide.dialects.core import Block, Operation, Value, body, body_ops, producer, terminator
from lowtide.dialects.spec import Index, mixed, operand, prop
from lowtide.frontends.triton.to_loops.buffers import Buffers, allocate
from lowtide.frontends.triton.to_loops.layouts import default_axis
from lowtide.rewrite.builder import Builder, simplest
from lowtide.rewrite.elements import scalar_op
from lowtide.rewrite.loops import each_lane

Indices = Sequence[Value]


class BlockNest:
    """Loops over a shape, with one axis innermost for the vectorizer. Its `b` inserts inside them."""

    def __init__(self, outside: Builder, buffers: Buffers) -> None:
        self.b = Builder(Block(), None, outside.location)
        self._outside, self._buffers = outside, buffers
        self._known: dict[tuple[Value, ...], Value] = {}
        self._staged: dict[tuple[Value, int], Value] = {}
        self._ends: dict[Value, Index] = {}
        self._lane: Value | None = None

    @contextmanager
    def rows(
        self, sizes: Sequence[Index], axis: int, bounds: Sequence[int]
    ) -> Iterator[Callable[[Value], list[Value]]]:
        """Loops over all axes but one. Gives a function from an index along that one to all the indices.

        No size is more than its bound.
        """
        others = [size for other, size in enumerate(sizes) if other != axis]

        def complete(lane: Value) -> list[Value]:
            self._lane, self._ends[lane] = lane, sizes[axis]
            return [*outer[:axis], lane, *outer[axis:]]

        with self.b.loops(others) as outer:
            self._ends.update((index, size) for index, size in zip(outer, others) if size != 1)
            if loop := self.b.block.parent_op():
                simd.mark_rows(loop, [most for n, most in enumerate(bounds) if n != axis and sizes[n] != 1][-1])
            yield complete
        self._outside.move(*self.b.block.ops)  # Whatever had to be staged on the way is in place by now.

    @contextmanager
    def each(self, sizes: Sequence[Index], axis: int, bounds: Sequence[int]) -> Iterator[list[Value]]:
        """Loops over every index, with `axis` innermost, and gives the indices."""
        with self.rows(sizes, axis, bounds) as complete, each_lane(self.b, sizes[axis], bounds[axis]) as lane:
            yield complete(lane)

    def element(self, value: Value, at: Indices) -> Value:
        if not types.is_tensor(value.type):
            return value
        key = (value, *at)
        if key not in self._known:
            buffer = self._transposed(value, at) or self._buffers.of(value)
            self._known[key] = self.b.load(buffer, at) if buffer else self.compute(value, at)
        return self._known[key]

    def compute(self, value: Value, at: Indices) -> Value:
        op = producer(value)
        assert op is not None
        with self.b.located(op):
            if op.name in _ELEMENT_RULES:
                return _ELEMENT_RULES[op.name](self, op, at)
            return self.elementwise(op, at)[op.results.index(value)]

    def elementwise(self, op: Operation, at: Indices) -> Sequence[Value]:
        return scalar_op(self.b, op, [self.element(each, at) for each in op.operands])

    def is_below(self, index: Value, size: Index) -> Value:
        return self.b.constant(1, types.i1) if self._ends.get(index) == size else self.b.compare("slt", index, size)

    def guarded(self, condition: Value, yes: Callable[[], Value], no: Value) -> Value:
        known = dict(self._known)
        (result,) = self.b.branch(condition, lambda: [yes()], lambda: [no])
        self._known = known
        return result

    def _transposed(self, value: Value, at: Indices) -> Value | None:
        """Returns a copy that is contiguous along the vector axis, or None unless the tensor lies along another."""
        shape = types.shape(value.type)
        if self._lane not in at or types.DYNAMIC in shape:
            return None
        axis = at.index(self._lane)
        if not _crosses(self._buffers, value, axis):
            return None
        if (value, axis) not in self._staged:
            self._staged[value, axis] = allocate(self._outside, value.type, axis)
            write(self._outside, self._buffers, value, self._staged[value, axis])
        return self._staged[value, axis]


def own_axis(buffers: Buffers, value: Value) -> int | None:
    buffer = buffers.of(value)
    if buffer is None and (source := _permuted(value)) and buffers.of(source[0]):
        axis = own_axis(buffers, source[0])
        return None if axis is None else source[1][axis]
    return views.unit_axis(buffer) if buffer else buffers.layouts.axis(value)


def _crosses(buffers: Buffers, value: Value, axis: int) -> bool:
    own, shape = own_axis(buffers, value), types.shape(value.type)
    return own is not None and own != axis and min(shape[own], shape[axis]) >= MIN_VECTOR_AXIS


def write(b: Builder, buffers: Buffers, value: Value, destination: Value) -> None:
    """Computes a tensor into a memref, which may be smaller."""
    if producer(value, "tensor.empty") and not buffers.of(value):
        return
    shape, sizes = types.shape(value.type), views.sizes(destination)
    axis = default_axis(shape, views.unit_axis(destination))
    if _has_pairs(destination) and not buffers.of(value):
        _write_pairs(b, buffers, value, destination)
        return
    if _crosses(buffers, value, axis):
        if _copy_from_memory(b, buffers, value, destination, axis):
            return
        source = as_memref(b, buffers, value)
        if source is None:
            source = allocate(b, value.type, own_axis(buffers, value))
            write(b, buffers, value, b.corner(source, sizes))
        b.op("memref.copy", [b.corner(source, sizes), destination])
        return
    nest = BlockNest(b, buffers)
    with nest.each(sizes, axis, shape) as at:
        nest.b.store(nest.element(value, at), destination, at)


def _has_pairs(buffer: Value) -> bool:
    """Returns whether a buffer of the kernel's own has neighbours that fit one integer, as `tl.join` makes them."""
    shape, element = types.shape(buffer.type), types.element(buffer.type)
    is_narrow = (types.is_integer(element) or types.is_float(element)) and 8 <= types.bits(element) <= 32
    is_own = producer(buffer, "memref.alloc") is not None
    return is_own and is_narrow and len(shape) > 1 and shape[-1] == 2 and views.has_rows(buffer, dense=True)


def _write_pairs(b: Builder, buffers: Buffers, value: Value, destination: Value) -> None:
    """Stores each pair as one integer, so that no store is strided."""
    shape, wide = types.shape(value.type)[:-1], types.integer(2 * types.bits(value.type))
    pairs = b.view(b.unrealized_cast(destination, types.unranked_memref(wide)), 0, shape, types.row_major(shape))
    nest = BlockNest(b, buffers)
    with nest.each(shape, default_axis(shape), shape) as at:
        nest.b.store(join(nest.b, [nest.element(value, [*at, nest.b.index(n)]) for n in range(2)]), pairs, at)


def write_slice(b: Builder, buffers: Buffers, value: Value, destination: Value, block: types.Shape) -> None:
    """Computes a slice of a block into a memref of the same sizes, which may be dynamic."""
    sizes = views.sizes(destination)
    bounds = [size if isinstance(size, int) else whole for size, whole in zip(sizes, block)]
    axis = default_axis(bounds, views.unit_axis(destination))
    load = None if buffers.of(value) else producer(value, "bufferization.to_tensor")
    if load and views.unit_axis(source := operand(load, "buffer")) not in (None, axis):
        b.op("memref.copy", [source, destination])
        return
    nest = BlockNest(b, buffers)
    with nest.each(sizes, axis, bounds) as at:
        nest.b.store(nest.element(value, at), destination, at)


def _permuted(value: Value) -> tuple[Value, list[int]] | None:
    """Returns the source of a transpose and the axis that each of its axes becomes, or None for any other tensor."""
    op = producer(value, "linalg.generic")
    if op is None or len(inputs := linalg.inputs(op)) != 1 or terminator(body(op)).operands[0] is not body(op).args[0]:
        return None
    source, subscripts = inputs[0]
    loops = [loop for loop in map(linalg.loop_of, subscripts) if loop is not None]
    return (source, loops) if len(subscripts) == len(set(loops)) == len(types.shape(value.type)) else None


def as_memref(b: Builder, buffers: Buffers, value: Value) -> Value | None:
    """Returns the tensor as a view, or None unless it is in a buffer already or is a transpose of one."""
    if buffers.of(value) or not (permuted := _permuted(value)):
        return buffers.of(value)
    source, loops = permuted
    if (buffer := as_memref(b, buffers, source)) is None:
        return None
    strides = dict(zip(loops, types.strides(buffer.type)))
    return b.view(buffer, 0, types.shape(value.type), [strides[loop] or 0 for loop in sorted(loops)])


def _copy_from_memory(b: Builder, buffers: Buffers, value: Value, destination: Value, axis: int) -> bool:
    """Copies a load, or a transpose of one, straight from memory. Returns false for any other tensor."""
    shape, order = types.shape(value.type), list(range(len(types.shape(value.type))))
    while not buffers.of(value) and (permuted := _permuted(value)):
        value, order = permuted[0], [permuted[1].index(each) for each in order]
    pad = producer(value, "tensor.pad")
    load = producer(operand(pad, "source") if pad else value, "bufferization.to_tensor")
    if buffers.of(value) or load is None:
        return False
    part = producer(operand(load, "buffer"), "memref.subview")
    whole = producer(operand(part, "source") if part else operand(load, "buffer"), "memref.reinterpret_cast")
    if whole is None or (part and any(mixed(part, "offsets"))):
        return False
    strides, live, sizes = mixed(whole, "strides"), views.sizes(operand(load, "buffer")), views.sizes(destination)
    source = b.view(operand(whole, "source"), mixed(whole, "offsets")[0], shape, [strides[each] for each in order])
    common = [simplest(b.min(live[each], size)) for each, size in zip(order, sizes)]
    if pad and common != list(sizes):
        with b.when(b.negate(b.all(*(b.compare("eq", x, y) for x, y in zip(common, sizes))))):
            nest = BlockNest(b, buffers)
            with nest.each(sizes, axis, shape) as at:
                nest.b.store(nest.b.inline(body(pad), at)[0], destination, at)
    outer = producer(destination, "memref.subview")
    b.op(
        "memref.copy", [b.corner(source, common), b.corner(operand(outer, "source") if outer else destination, common)]
    )
    return True


def _constant(nest: BlockNest, op: Operation, at: Indices) -> Value:
    number, type = constant(op.results[0]), types.element(op.results[0].type)
    return nest.b.zero(type) if number is None else nest.b.constant(number, type)


def _generic(nest: BlockNest, op: Operation, at: Indices) -> Value:
    b = nest.b
    mapping: dict[Value, Value] = {}
    for argument, (value, subscripts) in zip(body(op).args, linalg.inputs(op)):
        mapping[argument] = nest.element(value, [linalg.evaluate(each, at, b.index, b.apply) for each in subscripts])
    for inner in body_ops(body(op)):
        if inner.name == "linalg.index":
            mapping[inner.results[0]] = at[prop(inner, "dim")]
        elif inner.name == "tensor.extract":
            source, *indices = (mapping.get(each, each) for each in inner.operands)
            mapping[inner.results[0]] = nest.element(source, indices)
        else:
            b.clone(inner, mapping)
    result = terminator(body(op)).operands[0]
    return mapping.get(result, result)


def _pad(nest: BlockNest, op: Operation, at: Indices) -> Value:
    assert not any(mixed(op, "low"))
    source, b = operand(op, "source"), nest.b
    live = zip(at, views.sizes(source), types.shape(op.results[0].type))
    inside = b.all(*(nest.is_below(index, size) for index, size, whole in live if size != whole))
    return nest.guarded(inside, lambda: nest.element(source, at), b.inline(body(op), at)[0])


def _slice(nest: BlockNest, op: Operation, at: Indices) -> Value:
    moves = zip(at, mixed(op, "offsets"), mixed(op, "strides"), strict=True)
    return nest.element(operand(op, "source"), [nest.b.add(nest.b.mul(i, step), first) for i, first, step in moves])


_ELEMENT_RULES: dict[str, Callable[[BlockNest, Operation, Indices], Value]] = {
    "arith.constant": _constant,
    "ub.poison": _constant,
    "tensor.splat": lambda nest, op, at: operand(op, "value"),
    "bufferization.to_tensor": lambda nest, op, at: nest.b.load(operand(op, "buffer"), at),
    "linalg.generic": _generic,
    "tensor.pad": _pad,
    "tensor.extract_slice": _slice,
}
