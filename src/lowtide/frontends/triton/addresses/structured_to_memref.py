"""Turns strided blocks of pointers into memrefs. A load becomes a view, not a copy.

%p = tts.make_tptr %base ...        %m = memref.reinterpret_cast %base to offset, sizes, strides
%x = tts.load %p, [%n], %other  ->  %x = tensor.pad (bufferization.to_tensor (subview %m [%n])), %other
tts.store %p, %y, [%n]              materialize_in_destination (extract_slice %y [%n]) in (subview %m [%n])

A view that a loop or branch carries has a dynamic offset and strides. A block that wraps around or
is indexed is cut into several views by `pieces`. Where it cannot be, `structured_to_ptr` gathers or scatters it.
"""

from collections.abc import Sequence
from functools import reduce

from lowtide.dialects import tt, tts, types
from lowtide.dialects.core import ModuleOp, Operation, Type, Value, producer, walk
from lowtide.dialects.spec import Index, mixed, operand, optional, prop
from lowtide.frontends.triton.addresses import pieces, structured_to_ptr
from lowtide.rewrite.builder import Builder, mixed_list, simplest
from lowtide.rewrite.conversion import Conversion, ConversionTarget
from lowtide.rewrite.dynamic_tensors import tensor_type
from lowtide.rewrite.passes import Context
from lowtide.rewrite.rules import Outcome, Rules, rewrite_each
from lowtide.rewrite.shadows import Shadows, incoming_values, sweep


class _Views:
    def __init__(self, context: Context) -> None:
        self.carried = Shadows(lambda pointer: [_view(pointer, dynamic=True)], lambda pointer: [_carried_type(pointer)])
        self.addresses = structured_to_ptr.Addresses(flat=context.exporting)
        self._direct: dict[Value, Value] = {}

    def of(self, pointer: Value) -> Value | None:
        """Returns the view behind a block of pointers, or None unless it is strided on every path that reaches it."""
        seen, stack = {pointer}, [pointer]
        while stack:
            if not (sources := incoming_values(value := stack.pop())) and not _is_strided(value):
                return None
            stack += [source for source in sources if source not in seen]
            seen.update(sources)
        if len(seen) > 1:
            return self.carried.of(pointer)[0]
        if pointer not in self._direct:
            self._direct[pointer] = _view(pointer)
        return self._direct[pointer]


rules = Rules[_Views]()


def structured_to_memref(module: ModuleOp, context: Context) -> None:
    if accesses := walk(module, "tts.load", "tts.store", *tts.MAKERS):
        rewrite_each(accesses, rules, _Views(context))
        sweep(module, lambda type: tt.is_pointer(type) and (types.is_tensor(type) or tt.is_block_pointer(type)))
        Conversion(structured_to_ptr.rules, ConversionTarget(illegal={"tts"})).run(module)


def _is_strided(pointer: Value) -> bool:
    op = producer(pointer, "tts.make_tptr")
    return op is not None and not structured_to_ptr.wrapped_axes(op)


def _carried_type(pointer: Value) -> Type:
    block = structured_to_ptr.block_type(pointer)
    return types.memref(types.shape(block), types.element(block), (None,) * len(types.shape(block)), None)


def _view(pointer: Value, *, dynamic: bool = False) -> Value:
    op = producer(pointer)
    assert op is not None
    b = Builder.at(op)
    layout = [simplest(reduce(b.add, mixed(op, "offsets"), b.index(0))), *mixed(op, "strides")]
    offset, *strides = map(b.index, layout) if dynamic else layout
    return b.view(pieces.base_memref(b, op), offset, prop(op, "sizes"), strides)


@rules.on("tts.load")
def load(b: Builder, op: Operation, views: _Views) -> Outcome:
    type = op.results[0].type
    if (whole := views.of(operand(op, "ptr"))) is None:
        return _load_pieces(b, op, views)
    live = _read(b, b.corner(whole, _extents(op, type)))
    if types.same(live.type, type):
        return live
    other = optional(op, "other") or b.zero(types.element(type))
    static, dynamic = mixed_list([simplest(b.sub(size, n)) for size, n in zip(types.shape(type), _extents(op, type))])
    padding = b.region([types.index] * len(static), "tensor.yield", lambda *_: [other])
    return b.op(
        "tensor.pad", [live, [], dynamic], [type], padding, static_low=(0,) * len(static), static_high=static
    ).results


def _read(b: Builder, view: Value) -> Value:
    return b.value("bufferization.to_tensor", [view], types.tensor(types.shape(view.type), types.element(view.type)))


def _load_pieces(b: Builder, op: Operation, views: _Views) -> Sequence[Value]:
    type, maker = op.results[0].type, producer(operand(op, "ptr"), *tts.MAKERS)
    extents = _extents(op, type)

    def gather() -> list[Value]:
        return [views.addresses.gather(b, op, extents)]

    if maker is None or not pieces.can_cut(maker):
        return gather()

    def padding() -> list[Value]:
        return [b.spread(optional(op, "other") or b.zero(types.element(type)), type)]

    def background() -> Sequence[Value]:
        if optional(maker, "mask"):
            return padding()
        is_whole = b.all(*(b.compare("eq", n, size) for n, size in zip(extents, types.shape(type))))
        return b.branch(is_whole, lambda: [b.value("tensor.empty", [], type)], padding)

    def insert(piece: pieces.BlockPart, block: Sequence[Value]) -> list[Value]:
        operands = [_read(b, piece.view), *block]
        return [b.slice("tensor.insert_slice", operands, type, piece.offsets, piece.sizes, [1] * len(extents))]

    return pieces.each_piece(b, maker, extents, background, insert, gather)


@rules.on("tts.store")
def store(b: Builder, op: Operation, views: _Views) -> Outcome:
    pointer, value = operand(op, "ptr"), operand(op, "value")
    extents = _extents(op, value.type)

    def scatter() -> list[Value]:
        views.addresses.scatter(b, op, extents)
        return []

    def write(piece: pieces.BlockPart, _: Sequence[Value]) -> list[Value]:
        type = tensor_type(piece.sizes, types.element(value.type))
        part = b.slice("tensor.extract_slice", value, type, piece.offsets, piece.sizes, [1] * len(extents))
        b.op("bufferization.materialize_in_destination", [part, piece.view], writable=True)
        return []

    if (whole := views.of(pointer)) is not None:
        view = b.corner(whole, extents)
        b.op("bufferization.materialize_in_destination", [b.corner(value, extents), view], writable=True)
        return []
    maker = producer(pointer, *tts.MAKERS)
    return pieces.each_piece(b, maker, extents, list, write, scatter) if maker and pieces.can_cut(maker) else scatter()


def _extents(access: Operation, block: Type) -> Sequence[Index]:
    return mixed(access, "mask_dims") or types.shape(block)
