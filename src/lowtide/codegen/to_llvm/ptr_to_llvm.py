"""Converts the `ptr` dialect to `llvm`.

!ptr.ptr<#ptr.generic_space>   ->   !llvm.ptr
ptr.ptr_add %p, %bytes         ->   llvm.getelementptr %p[%bytes] : i8
ptr.gather, ptr.masked_load    ->   llvm.intr.masked.gather, llvm.intr.masked.load
!ptr.ptr_metadata<memref<..>>  ->   a struct of the allocated pointer, then the dynamic offset, sizes and strides
"""

from collections.abc import Iterator

from lowtide.codegen.to_llvm import descriptors
from lowtide.codegen.to_llvm.descriptors import ALIGNED, ALLOCATED, Place, assemble, descriptor, extract
from lowtide.dialects import llvm, llvm_types, ptr, types
from lowtide.dialects.arith import constant_attribute
from lowtide.dialects.core import ModuleOp, Operation, Type, Value, producer, walk
from lowtide.dialects.spec import SPECS, Index, operand, optional, prop
from lowtide.passes.canonicalize import reconcile_casts
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.conversion import Conversion, ConversionTarget, TypeConverter, elements
from lowtide.rewrite.passes import Context
from lowtide.rewrite.rules import Declined, Outcome, Rules, rewrite_each

rules = Rules[Conversion]()
folds = Rules[None]()

_ACCESSES = {
    "ptr.load": "llvm.load",
    "ptr.store": "llvm.store",
    "ptr.masked_load": "llvm.intr.masked.load",
    "ptr.masked_store": "llvm.intr.masked.store",
    "ptr.gather": "llvm.intr.masked.gather",
    "ptr.scatter": "llvm.intr.masked.scatter",
}
_CASTS = {"rt.to_address": "llvm.ptrtoint", "rt.from_address": "llvm.inttoptr"}


def ptr_to_llvm(module: ModuleOp, context: Context) -> None:
    def retypes(op: Operation) -> bool:
        return op.name in SPECS and not op.name.startswith("ptr.")

    def is_legal(op: Operation) -> bool:
        return op.name not in SPECS or not convert.changes(op)

    convert = TypeConverter(*TYPE_RULES)
    tolerated = ("ptr.from_ptr",) if context.exporting else ()
    if context.exporting:
        fold_round_trips(module)
    Conversion(rules, ConversionTarget({"ptr", *_CASTS}, (), is_legal, tolerated), convert, retypes).run(module)
    if context.exporting:
        reconcile_casts(module, context)
        for gep in walk(module, "llvm.getelementptr"):  # The back end takes an `index` here, but upstream does not.
            b = Builder.at(gep)
            gep.operands = [b.cast(x, types.i64) if types.is_index(x.type) else x for x in gep.operands]


def _pointer(type: Type) -> Type | None:
    return llvm.POINTER if types.same(type, ptr.POINTER) else None


def _metadata_places(memref: Type) -> list[Place]:
    return [(ALLOCATED,), *(place for place, known in descriptors.numbers(memref).items() if known is None)]


def _metadata(type: Type) -> Type | None:
    if not isinstance(type, ptr.MetadataType) or not descriptors.has_descriptor(type.of):
        return None
    return llvm_types.struct([llvm.POINTER, *[types.i64] * (len(_metadata_places(type.of)) - 1)])


TYPE_RULES = (elements(_pointer), _metadata)


def fold_round_trips(module: ModuleOp) -> None:
    rewrite_each(walk(module, "ptr.from_ptr"), folds, None)


@folds.on("ptr.from_ptr")
def round_trip(b: Builder, op: Operation, _: None) -> Outcome:
    parts = [producer(value, name) for value, name in zip(op.operands, ("ptr.to_ptr", "ptr.get_metadata"))]
    sources = [operand(part, "source") for part in parts if part]
    return sources[0] if len(sources) == 2 and sources[0] is sources[1] else Declined("its parts are not of one memref")


def _unconvertible(op: Operation, conversion: Conversion) -> Declined | None:
    for value in (*op.operands, *op.results):
        if types.is_tensor(value.type) or ptr.is_pointer(conversion.convert(value.type)):
            return Declined(f"{value.type} has no counterpart in LLVM")
        if types.is_memref(value.type) and not descriptors.has_descriptor(value.type):
            return Declined(f"{value.type} is not strided")
    return None


@rules.on("ptr.ptr_add")
def add(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    flag = prop(op, "flags", "none")
    return _unconvertible(op, conversion) or b.value(
        "llvm.getelementptr",
        conversion.operands(b, op),
        conversion.result_type(op),
        elem_type=types.i8,
        rawConstantIndices=(llvm.DYNAMIC_INDEX,),
        noWrapFlags=None if flag == "none" else (flag,),
    )


@rules.on(*_ACCESSES)
def access(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    """Converts a load or store. One without an alignment gets that of one element."""
    if declined := _unconvertible(op, conversion):
        return declined
    name, operands = _ACCESSES[op.name], conversion.operands(b, op)
    results = [conversion.convert(type) for type in op.result_types]
    kept = {key: prop(op, key) for key in op.properties if key in SPECS[name].properties}
    kept["alignment"] = kept.get("alignment") or llvm_types.alignment(types.element((results or [operands[0].type])[0]))
    return b.op(name, operands, results, **kept).results


@rules.on(*_CASTS)
def cast(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    return b.value(_CASTS[op.name], conversion.operands(b, op), conversion.result_type(op))


def _as_integer(b: Builder, pointer: Value) -> Value:
    return b.convert("llvm.ptrtoint", pointer, types.i64)


@rules.on("ptr.ptr_diff")
def difference(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    if declined := _unconvertible(op, conversion):
        return declined
    sides = [_as_integer(b, pointer) for pointer in conversion.operands(b, op)]
    bytes = b.apply("llvm.sub", *sides, overflowFlags=prop(op, "flags") or None)
    return b.cast(bytes, types.element(conversion.result_type(op)))


@rules.on("ptr.type_offset")
def type_offset(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    """Computes a type's size as the address of element 1 of an array at null, which leaves padding to the
    data layout.
    """
    element, type = conversion.convert(prop(op, "elementType")), conversion.result_type(op)
    if types.is_tensor(element) or types.is_memref(element):
        return Declined(f"{element} has no size in LLVM")
    element = types.like(element, types.i64) if types.is_index(element) else element
    null = b.value("llvm.mlir.zero", [], llvm.POINTER)
    second = b.value("llvm.getelementptr", [null], llvm.POINTER, elem_type=element, rawConstantIndices=(1,))
    return b.cast(b.value("llvm.ptrtoint", [second], types.i64 if types.is_index(type) else type), type)


@rules.on("ptr.constant")
def constant(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    if declined := _unconvertible(op, conversion):
        return declined
    if isinstance(value := prop(op, "value"), ptr.Null):
        return b.value("llvm.mlir.zero", [], llvm.POINTER)
    address = b.value("llvm.mlir.constant", [], types.i64, value=constant_attribute(value.value.data, types.i64))
    return b.value("llvm.inttoptr", [address], llvm.POINTER)


@rules.on("ptr.to_ptr")
def aligned_pointer(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    return _unconvertible(op, conversion) or extract(b, descriptor(b, conversion, operand(op, "source")), (ALIGNED,))


@rules.on("ptr.get_metadata")
def get_metadata(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    if declined := _unconvertible(op, conversion):
        return declined
    whole, places = descriptor(b, conversion, operand(op, "source")), _metadata_places(operand(op, "source").type)
    fields = (((n,), extract(b, whole, place)) for n, place in enumerate(places))
    return assemble(b, conversion.result_type(op), fields, "undef")


@rules.on("ptr.from_ptr")
def from_ptr(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    if declined := _unconvertible(op, conversion):
        return declined
    if optional(op, "metadata") is None:
        return Declined("without metadata, the allocated pointer is unknown")
    (pointer, metadata), memref = conversion.operands(b, op), op.results[0].type
    stored = {place: (n,) for n, place in enumerate(_metadata_places(memref))}

    def fields() -> Iterator[tuple[Place, Index]]:
        known: dict[Place, Index | None] = {(ALLOCATED,): None, (ALIGNED,): pointer, **descriptors.numbers(memref)}
        for place, value in known.items():
            yield place, extract(b, metadata, stored[place]) if value is None else value

    return assemble(b, descriptors.descriptor_type(memref), fields())
