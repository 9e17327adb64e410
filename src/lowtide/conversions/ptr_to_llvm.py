"""Converts the `ptr` dialect to `llvm`.

!ptr.ptr<#ptr.generic_space>   ->   !llvm.ptr
ptr.ptr_add %p, %bytes         ->   llvm.getelementptr %p[%bytes] : i8
ptr.gather, ptr.masked_load    ->   llvm.intr.masked.gather, llvm.intr.masked.load
"""

from lowtide.dialects import llvm, ptr, types
from lowtide.dialects.core import ModuleOp, Operation, Type
from lowtide.dialects.spec import prop
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.conversion import Conversion, ConversionTarget, TypeConverter, elements
from lowtide.rewrite.passes import Context
from lowtide.rewrite.rules import Outcome, Rules

rules = Rules[Conversion]()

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
    convert = TypeConverter(elements(_pointer))
    target = ConversionTarget(illegal={"ptr", *_CASTS}, legal_if=lambda op: not convert.changes(op))
    Conversion(rules, target, convert, retypes=lambda op: not op.name.startswith("ptr.")).run(module)


def _pointer(type: Type) -> Type | None:
    return llvm.POINTER if ptr.is_pointer(type) else None


@rules.on("ptr.ptr_add")
def add(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    operands, type = conversion.operands(b, op), conversion.result_type(op)
    return b.value("llvm.getelementptr", operands, type, elem_type=types.i8, rawConstantIndices=(llvm.DYNAMIC_INDEX,))


@rules.on(*_ACCESSES)
def access(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    """Without an alignment of its own, an access has that of one element."""
    operands, results = conversion.operands(b, op), [conversion.convert(type) for type in op.result_types]
    alignment = prop(op, "alignment") or types.size((results or [operands[0].type])[0])
    return b.op(_ACCESSES[op.name], operands, results, alignment=alignment, volatile_=prop(op, "volatile_")).results


@rules.on(*_CASTS)
def cast(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    return b.value(_CASTS[op.name], conversion.operands(b, op), conversion.result_type(op))
