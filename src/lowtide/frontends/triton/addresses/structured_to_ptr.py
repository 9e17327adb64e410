"""Computes one address for each element of the blocks to which `structured_to_memref` can give no views.

Any number of wraps, any strides and any mask are then right by construction, for stores as for loads.
"""

from collections.abc import Sequence

from lowtide.dialects import ptr, tt, tts, types
from lowtide.dialects.arith import constant_int
from lowtide.dialects.core import Operation, Type, Value, producer
from lowtide.dialects.spec import Index, mixed, operand, optional, prop
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.conversion import Conversion
from lowtide.rewrite.rules import Declined, Outcome, Rules
from lowtide.rewrite.shadows import Shadows
from lowtide.rewrite.static_tensors import generate, loop_index, rearrange, reshape

rules = Rules[Conversion]()


def block_type(pointer: Value) -> Type:
    """Returns the type of the tensor that a load through a block of pointers gives."""
    return types.like(pointer.type, tt.pointee(pointer.type))


def wrapped_axes(op: Operation) -> dict[int, Index]:
    if op.name != "tts.make_tptr" or prop(op, "order"):
        return {}
    return {axis: modulus for axis, modulus in enumerate(mixed(op, "shape")) if constant_int(modulus) != 0}


def _shadows() -> Shadows:
    """Returns the shadows that hold a block's addresses, and the mask of those that may be used."""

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
    base, indexed, wrapped = operand(op, "base"), prop(op, "gather_scatter_dim"), wrapped_axes(op)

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
    inputs = [] if indexed is None else [(operand(op, "indices"), [indexed])]
    return generate(b, types.tensor(prop(op, "sizes"), ptr.POINTER), inputs, element)


class Addresses:
    """Builds gathers and scatters. With `flat` they have one dimension, as upstream's `ptr` dialect requires."""

    def __init__(self, *, flat: bool) -> None:
        self._flat, self._known = flat, _shadows()

    def gather(self, b: Builder, op: Operation, extents: Sequence[Index]) -> Value:
        type, (pointers, mask) = op.results[0].type, self._lanes(b, op, extents)
        lanes = types.like(mask.type, types.element(type))
        other = b.spread(optional(op, "other") or b.zero(types.element(type)), lanes)
        gathered = b.op("ptr.gather", [pointers, mask, other], [lanes])
        self._hint(gathered, op)
        return reshape(b, gathered.results[0], types.shape(type)) if self._flat else gathered.results[0]

    def scatter(self, b: Builder, op: Operation, extents: Sequence[Index]) -> None:
        pointers, mask = self._lanes(b, op, extents)
        self._hint(b.op("ptr.scatter", [self._flattened(b, operand(op, "value")), pointers, mask]), op)

    def _lanes(self, b: Builder, op: Operation, extents: Sequence[Index]) -> list[Value]:
        """Returns the addresses and the mask of an access."""
        pointers, mask = self._known.of(operand(op, "ptr"))
        shape = types.shape(mask.type)
        if limits := [(axis, extent) for axis, extent in enumerate(extents) if extent != shape[axis]]:
            box = generate(b, mask.type, [], lambda: b.all(*(b.compare("slt", loop_index(b, a), n) for a, n in limits)))
            mask = b.all(mask, box)
        return [self._flattened(b, each) for each in (pointers, mask)]

    def _flattened(self, b: Builder, block: Value) -> Value:
        return reshape(b, block, [types.count(block.type)]) if self._flat else block

    def _hint(self, new: Operation, access: Operation) -> None:
        maker = producer(operand(access, "ptr"), "tts.make_tptr")
        if maker and not self._flat:
            for axis, (size, stride) in enumerate(zip(prop(maker, "sizes"), mixed(maker, "strides"))):
                if size > 1 and stride == 1:
                    ptr.set_unit_axis(new, axis)


@rules.on(*tts.MAKERS)
def for_other_users(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    if not types.is_tensor(type := op.results[0].type) or optional(op, "mask"):
        return Declined("only tts.load and tts.store can use such a pointer")
    return b.unrealized_cast(_addresses(b, op), type)
