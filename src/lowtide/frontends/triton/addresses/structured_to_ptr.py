"""The part of `structured_to_memref` for blocks that wrap around or are indexed: one address for each element.

Any number of wraps, any strides and any mask are then right by construction, for stores as for loads.
"""

from collections.abc import Sequence

from lowtide.dialects import ptr, tt, tts, types
from lowtide.dialects.arith import constant_int
from lowtide.dialects.core import Operation, Type, Value, producer
from lowtide.dialects.spec import Index, mixed, optional, prop
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.conversion import Conversion
from lowtide.rewrite.rules import Declined, Outcome, Rules
from lowtide.rewrite.shadows import Shadows
from lowtide.rewrite.tensors import generate, loop_index, rearrange, reshape

rules = Rules[Conversion]()


def block_type(pointer: Value) -> Type:
    """The tensor that a load through it gives."""
    return types.like(pointer.type, tt.pointee(pointer.type))


def wrapped_axes(op: Operation) -> dict[int, Index]:
    if op.name != "tts.make_tptr" or prop(op, "order"):
        return {}
    return {axis: modulus for axis, modulus in enumerate(mixed(op, "shape")) if constant_int(modulus) != 0}


def addresses() -> Shadows:
    """Gives a block's addresses, and which of them may be used."""

    def kinds(pointer: Value) -> list[Type]:
        return [types.like(block_type(pointer), element) for element in (ptr.POINTER, types.i1)]

    def parts(pointer: Value) -> list[Value]:
        b, (pointers, flags), op = Builder.after(pointer), kinds(pointer), producer(pointer, *tts.MAKERS)
        if op is None:
            return [b.unrealized_cast(pointer, pointers), b.constant(1, flags)]
        shape, axis = types.shape(flags), prop(op, "gather_scatter_dim")
        if mask := optional(op, "mask"):
            mask = rearrange(b, mask, shape, [0 if each == axis else None for each in range(len(shape))])
        return [_addresses(b, op), mask or b.constant(1, flags)]

    return Shadows(parts, kinds)


def _addresses(b: Builder, op: Operation) -> Value:
    base, indexed, wrapped = op.operands[0], prop(op, "gather_scatter_dim"), wrapped_axes(op)

    def element(*indices: Value) -> Value:
        total = b.index(0)
        for axis, (offset, stride) in enumerate(zip(mixed(op, "offsets"), mixed(op, "strides"))):
            term = b.add(offset, b.mul(b.index(indices[0]) if axis == indexed else loop_index(b, axis), stride))
            if axis in wrapped:  # A shape of 0 means no wraparound, at run time too.
                wraps = b.compare("ne", wrapped[axis], 0)
                term = b.select(wraps, b.apply("arith.remsi", term, b.select(wraps, wrapped[axis], 1)), term)
            total = b.add(total, term)
        return b.advance(first, b.mul(total, types.size(tt.pointee(base.type))))

    first = b.unrealized_cast(base, ptr.POINTER)
    inputs = [] if indexed is None else [(op.operands[1], [indexed])]
    return generate(b, types.tensor(prop(op, "sizes"), ptr.POINTER), inputs, element)


def _lanes(b: Builder, op: Operation, known: Shadows, extents: Sequence[Index]) -> list[Value]:
    """An access's addresses and mask, in one dimension as `ptr` requires."""
    pointers, mask = known.of(op.operands[0])
    shape = types.shape(mask.type)
    if limits := [(axis, extent) for axis, extent in enumerate(extents) if extent != shape[axis]]:
        box = generate(b, mask.type, [], lambda: b.all(*(b.compare("slt", loop_index(b, a), n) for a, n in limits)))
        mask = b.all(mask, box)
    return [reshape(b, each, [types.count(mask.type)]) for each in (pointers, mask)]


def gather(b: Builder, op: Operation, known: Shadows, extents: Sequence[Index]) -> Value:
    type, (pointers, mask) = op.results[0].type, _lanes(b, op, known, extents)
    flat = types.like(mask.type, types.element(type))
    other = b.spread(optional(op, "other") or b.zero(types.element(type)), flat)
    return reshape(b, b.value("ptr.gather", [pointers, mask, other], flat), types.shape(type))


def scatter(b: Builder, op: Operation, known: Shadows, extents: Sequence[Index]) -> None:
    pointers, mask = _lanes(b, op, known, extents)
    b.op("ptr.scatter", [reshape(b, op.operands[1], types.shape(mask.type)), pointers, mask])


@rules.on(*tts.MAKERS)
def for_other_users(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    if not types.is_tensor(type := op.results[0].type) or optional(op, "mask"):
        return Declined("only tts.load and tts.store can use such a pointer")
    return b.unrealized_cast(_addresses(b, op), type)
