"""A memref as MLIR passes it in LLVM: (allocated pointer, aligned pointer, offset, sizes, strides)."""

from collections.abc import Iterable, Sequence

from lowtide.dialects import llvm, llvm_types, types
from lowtide.dialects.core import Type, Value
from lowtide.dialects.properties import INDEX
from lowtide.dialects.spec import Index
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.conversion import Conversion

Place = tuple[int, ...]
ALLOCATED, ALIGNED, OFFSET, SIZES, STRIDES = range(5)


def has_descriptor(type: Type) -> bool:
    """Returns whether a type is a ranked memref with a strided layout."""
    return isinstance(type, types.MemRefType) and len(types.strides(type)) == len(types.shape(type))


def descriptor_type(memref: Type) -> Type:
    rank = len(types.shape(memref))
    return llvm_types.struct(
        [llvm.POINTER, llvm.POINTER, types.i64, *[llvm_types.array(rank, types.i64)] * 2 * bool(rank)]
    )


def numbers(memref: Type) -> dict[Place, int | None]:
    """Returns the descriptor's positions of the offset, sizes and strides, each with its value if that is static."""
    sizes = {(SIZES, axis): None if n == types.DYNAMIC else n for axis, n in enumerate(types.shape(memref))}
    strides = {(STRIDES, axis): stride for axis, stride in enumerate(types.strides(memref))}
    return dict([((OFFSET,), types.offset(memref)), *sizes.items(), *strides.items()])


def places(memref: Type) -> list[Place]:
    """Returns the position of every field of the descriptor, in the order in which a function takes them."""
    return [(ALLOCATED,), (ALIGNED,), *numbers(memref)]


def descriptor(b: Builder, conversion: Conversion, memref: Value) -> Value:
    converted = conversion.operand(b, memref)
    return b.unrealized_cast(converted, descriptor_type(memref.type)) if types.is_memref(converted.type) else converted


def extract(b: Builder, whole: Value, place: Place) -> Value:
    return b.value("llvm.extractvalue", [whole], llvm_types.member(whole.type, place), position=place)


def assemble(b: Builder, type: Type, fields: Iterable[tuple[Place, Index]], blank: str = "poison") -> Value:
    """Builds a struct from its fields. They are drawn one at a time, so each is computed just before it is inserted."""
    whole: Value = b.op(f"llvm.mlir.{blank}", [], [type]).results[0]
    for place, field in fields:
        if isinstance(field, int):
            field = b.op("llvm.mlir.constant", [], [types.i64], value=INDEX.encode(field)).results[0]
        elif types.same(field.type, types.index):
            field = b.cast(field, types.i64)
        whole = b.value("llvm.insertvalue", [whole, field], type, position=place)
    return whole


def pack(b: Builder, values: Sequence[Value]) -> Value:
    return assemble(b, llvm_types.struct([value.type for value in values]), (((n,), x) for n, x in enumerate(values)))
