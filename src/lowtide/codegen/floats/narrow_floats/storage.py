"""Keeps narrow floats as integers of the same width, wherever they are only stored or moved.

    %x = memref.load %m : memref<8xbf16>         %bits = memref.load %m : memref<8xi16>
    %y = arith.extf %x                     ->    %y = arith.extf (arith.bitcast %bits : i16 to bf16)

Ops that compute keep their types, between bitcasts, so this is right with or without `arithmetic`.
"""

from lowtide.codegen.floats.narrow_floats.arithmetic import COMPUTING, Selector
from lowtide.dialects import memref, types
from lowtide.dialects.arith import with_same_bits
from lowtide.dialects.core import ModuleOp, Operation, Type, Value
from lowtide.dialects.llvm_module import COUNTERPARTS
from lowtide.dialects.spec import SPECS, prop, set_prop
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.conversion import Conversion, ConversionTarget, TypeConverter, elements
from lowtide.rewrite.passes import Context
from lowtide.rewrite.rules import CHANGED, Outcome, Rules

rules = Rules[Conversion]()

_ARITHMETIC = {*COMPUTING, "arith.extf", "arith.truncf", "arith.bitcast"}
_KEEP_TYPES = frozenset(
    _ARITHMETIC
    | {COUNTERPARTS[name] for name in _ARITHMETIC if name in COUNTERPARTS}
    | {"llvm.intr.fmuladd", "llvm.mlir.constant", "llvm.insertvalue", "llvm.extractvalue"}
)


def store_as_integers(module: ModuleOp, context: Context, is_narrow: Selector = types.is_narrow_float) -> None:
    def as_integer(type: Type) -> Type | None:
        return types.integer(types.bits(type)) if is_narrow(type) else None

    def is_legal(op: Operation) -> bool:
        if op.name == "memref.global":
            return not is_narrow(prop(op, "type"))
        return op.name not in SPECS or not convert.changes(op)  # An unknown op may well compute.

    convert = TypeConverter(elements(as_integer), to_target=_reinterpret, to_source=_reinterpret)
    target = ConversionTarget(legal=_KEEP_TYPES, legal_if=is_legal)
    Conversion(rules, target, convert, retypes=lambda op: True).run(module)


def _reinterpret(b: Builder, value: Value, type: Type) -> Value:
    return b.unrealized_cast(value, type) if types.is_memref(type) else b.value("arith.bitcast", [value], type)


@rules.on("arith.constant")
def bit_pattern(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    type = conversion.result_type(op)
    return b.value(op.name, [], type, value=with_same_bits(prop(op, "value"), type))


@rules.on("memref.global")
def global_bits(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    set_prop(op, "type", conversion.convert(prop(op, "type")))
    if (value := memref.initial_value(op)) is not None:
        set_prop(op, "initial_value", with_same_bits(value, conversion.convert(value.type)))
    return CHANGED
