"""Turns strided blocks of pointers into memrefs. A load becomes a view, not a copy.

%p = tts.make_tptr %base ...        %m = memref.reinterpret_cast %base to offset, sizes, strides
%x = tts.load %p, [%n], %other  ->  %x = tensor.pad (bufferization.to_tensor (subview %m [%n])), %other
tts.store %p, %y, [%n]              materialize_in_destination (extract_slice %y [%n]) in (subview %m [%n])
"""

from collections.abc import Sequence
from functools import reduce

from lowtide.dialects import tt, types
from lowtide.dialects.core import ModuleOp, Operation, Type, Value, producer
from lowtide.dialects.spec import Index, mixed, optional, prop
from lowtide.rewrite.builder import Builder, mixed_list, simplest
from lowtide.rewrite.conversion import Conversion, ConversionTarget, TypeConverter
from lowtide.rewrite.passes import Context
from lowtide.rewrite.rules import Declined, Outcome, Rules

rules = Rules[Conversion]()
TARGET = ConversionTarget(illegal={"tts"})


def _scalar_pointer(type: Type) -> Type | None:
    return types.unranked_memref(tt.pointee(type)) if isinstance(type, tt.PointerType) else None


def structured_to_memref(module: ModuleOp, context: Context) -> None:
    Conversion(rules, TARGET, TypeConverter(_scalar_pointer)).run(module)


@rules.on("tts.make_tptr")
def make_pointer(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    if any(modulus != 0 for modulus in mixed(op, "shape")) and not prop(op, "order"):
        return Declined("a block that wraps around is not one strided view")
    offset = simplest(reduce(b.add, mixed(op, "offsets"), b.index(0)))
    return b.view(conversion.operand(b, op.operands[0]), offset, prop(op, "sizes"), mixed(op, "strides"))


@rules.on("tts.load")
def load(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    if isinstance(view := _live_part(b, op), Declined):
        return view
    type = op.results[0].type
    live = b.value("bufferization.to_tensor", [view], types.tensor(types.shape(view.type), types.element(type)))
    if types.same(live.type, type):
        return live
    other = optional(op, "other") or b.zero(types.element(type))
    static, dynamic = mixed_list([simplest(b.sub(size, n)) for size, n in zip(types.shape(type), _extents(op))])
    padding = b.region([types.index] * len(static), "tensor.yield", lambda *_: [other])
    return b.op(
        "tensor.pad", [live, [], dynamic], [type], padding, static_low=(0,) * len(static), static_high=static
    ).results


@rules.on("tts.store")
def store(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    if isinstance(view := _live_part(b, op), Declined):
        return view
    b.op("bufferization.materialize_in_destination", [b.corner(op.operands[1], _extents(op)), view], writable=True)
    return []


def _extents(access: Operation) -> Sequence[Index]:
    return mixed(access, "mask_dims") or types.shape(access.operands[0].type)


def _live_part(b: Builder, access: Operation) -> Value | Declined:
    cast = producer(access.operands[0], "builtin.unrealized_conversion_cast")
    if cast is None or not types.is_memref(cast.operands[0].type):
        return Declined("its pointer does not come straight from tts.make_tptr")
    return b.corner(cast.operands[0], _extents(access))
