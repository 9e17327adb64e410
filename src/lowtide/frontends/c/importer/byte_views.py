"""Gives a `memref.view` to each access whose offset Polygeist's folds cannot make a subscript.

    pointer2memref (gep %p[%pitch] : i8) : memref<?xf32>   ->   memref.view (pointer2memref %p)[%pitch]

That is an offset that may not be a whole number of elements, as with an image's pitch in bytes, or a negative constant.
"""

from lowtide.dialects import llvm_types, types
from lowtide.dialects.core import ModuleOp, Operation, walk
from lowtide.dialects.spec import operand
from lowtide.passes.canonicalize import dce
from lowtide.passes.pointer_folds import TO_MEMREF, foldable_offset, offsets_from_bases, variable_part
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.passes import Context
from lowtide.rewrite.rules import Declined, Outcome, Rules, rewrite_each

UNKNOWN_LENGTH = 1 << 31
"""The length that a view claims, since C does not say how long an array is. Nothing reads it."""
rules = Rules[None]()


def view_byte_offsets(module: ModuleOp, context: Context) -> None:
    rewrite_each(walk(module, TO_MEMREF), rules, None)
    dce(module, context)


@rules.on(TO_MEMREF)
def view_of_bytes(b: Builder, op: Operation, _: None) -> Outcome:
    pointer, type = operand(op, "source"), op.results[0].type
    if types.shape(type) != (types.DYNAMIC,) or not types.has_identity_layout(type):
        return Declined("it is not a plain array")
    offset = offsets_from_bases(pointer)[-1]
    if offset.base is pointer or foldable_offset(pointer, llvm_types.allocation_size(types.element(type))):
        return Declined("it has no offset, or one that the folds can absorb")
    memory = b.value(TO_MEMREF, [offset.base], types.plain_memref([types.DYNAMIC], types.i8, type))
    shift = b.add(variable_part(b, offset, 1), offset.bytes)
    return b.value("memref.view", [memory, shift, [b.index(UNKNOWN_LENGTH)]], type)
