"""Keeps narrow floats as integers of the same width, wherever they are only stored or moved.

    %x = memref.load %m : memref<8xbf16>         %bits = memref.load %m : memref<8xi16>
    %y = arith.extf %x                     ->    %y = arith.extf (arith.bitcast %bits : i16 to bf16)

Ops that compute keep their types, between bitcasts, so this is right with or without `arithmetic`.
"""

from lowtide.dialects import types
from lowtide.dialects.arith import constant, to_bits
from lowtide.dialects.core import ModuleOp, Operation, Type, Value
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.conversion import Conversion, ConversionTarget, TypeConverter, elements
from lowtide.rewrite.passes import Context
from lowtide.rewrite.rules import Declined, Outcome, Rules
from lowtide.transforms.narrow_floats.arithmetic import COMPUTING

rules = Rules[Conversion]()


def store_as_integers(module: ModuleOp, context: Context) -> None:
    convert = TypeConverter(elements(_as_integer), to_target=_reinterpret, to_source=_reinterpret)
    legal = {*COMPUTING, "arith.extf", "arith.truncf", "arith.bitcast"}
    target = ConversionTarget(legal=legal, legal_if=lambda op: not convert.changes(op))
    Conversion(rules, target, convert, retypes=lambda op: True).run(module)


def _as_integer(type: Type) -> Type | None:
    return types.integer(types.bits(type)) if types.is_narrow_float(type) else None


def _reinterpret(b: Builder, value: Value, type: Type) -> Value:
    return b.unrealized_cast(value, type) if types.is_memref(type) else b.value("arith.bitcast", [value], type)


@rules.on("arith.constant")
def bit_pattern(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    number = constant(op.results[0])
    if number is None:
        return Declined("it is not a splat")
    return b.constant(to_bits(number, op.results[0].type), conversion.result_type(op))
