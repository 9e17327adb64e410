"""Turns strided blocks of pointers into memrefs. A load becomes a view, not a copy.

%p = tts.make_tptr %base ...        %m = memref.reinterpret_cast %base to offset, sizes, strides
%x = tts.load %p, [%n], %other  ->  %x = tensor.pad (bufferization.to_tensor (subview %m [%n])), %other
tts.store %p, %y, [%n]              materialize_in_destination (extract_slice %y [%n]) in (subview %m [%n])

A view that a loop or branch carries has a dynamic offset and strides. A block that wraps around or
is indexed is no view at all: `structured_to_ptr` gives it exact addresses.
"""

from collections.abc import Sequence
from functools import reduce

from lowtide.dialects import tt, tts, types
from lowtide.dialects.core import ModuleOp, Operation, Type, Value, producer, walk
from lowtide.dialects.spec import Index, mixed, optional, prop
from lowtide.frontends.triton.addresses import structured_to_ptr
from lowtide.rewrite.builder import Builder, mixed_list, simplest
from lowtide.rewrite.conversion import Conversion, ConversionTarget
from lowtide.rewrite.passes import Context
from lowtide.rewrite.rules import Outcome, Rules, rewrite_each
from lowtide.rewrite.shadows import Shadows, feeders, sweep


class _Views:
    def __init__(self) -> None:
        self.carried = Shadows(lambda pointer: [_view(pointer, dynamic=True)], lambda pointer: [_carried_type(pointer)])
        self.addresses = structured_to_ptr.addresses()
        self._direct: dict[Value, Value] = {}

    def of(self, pointer: Value) -> Value | None:
        """The view behind a block of pointers, if it is strided by whichever way it came."""
        seen, stack = {pointer}, [pointer]
        while stack:
            if not (sources := feeders(value := stack.pop())) and not _is_strided(value):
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
        rewrite_each(accesses, rules, _Views())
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
    b, base = Builder.at(op), op.operands[0]
    layout = [simplest(reduce(b.add, mixed(op, "offsets"), b.index(0))), *mixed(op, "strides")]
    offset, *strides = map(b.index, layout) if dynamic else layout
    return b.view(
        b.unrealized_cast(base, types.unranked_memref(tt.pointee(base.type))), offset, prop(op, "sizes"), strides
    )


@rules.on("tts.load")
def load(b: Builder, op: Operation, views: _Views) -> Outcome:
    type = op.results[0].type
    if (whole := views.of(op.operands[0])) is None:
        return structured_to_ptr.gather(b, op, views.addresses, _extents(op, type))
    view = b.corner(whole, _extents(op, type))
    live = b.value("bufferization.to_tensor", [view], types.tensor(types.shape(view.type), types.element(type)))
    if types.same(live.type, type):
        return live
    other = optional(op, "other") or b.zero(types.element(type))
    static, dynamic = mixed_list([simplest(b.sub(size, n)) for size, n in zip(types.shape(type), _extents(op, type))])
    padding = b.region([types.index] * len(static), "tensor.yield", lambda *_: [other])
    return b.op(
        "tensor.pad", [live, [], dynamic], [type], padding, static_low=(0,) * len(static), static_high=static
    ).results


@rules.on("tts.store")
def store(b: Builder, op: Operation, views: _Views) -> Outcome:
    pointer, value, *_ = op.operands
    extents = _extents(op, value.type)
    if (whole := views.of(pointer)) is None:
        structured_to_ptr.scatter(b, op, views.addresses, extents)
    else:
        view = b.corner(whole, extents)
        b.op("bufferization.materialize_in_destination", [b.corner(value, extents), view], writable=True)
    return []


def _extents(access: Operation, block: Type) -> Sequence[Index]:
    return mixed(access, "mask_dims") or types.shape(block)
