"""Converts `ptr`, `memref`, `arith`, `math`, `cf` and `func` to `llvm`, with MLIR's calling convention.

A function takes each memref as the fields of its descriptor, and gives several results as one struct.
What has no rule stays, between unrealized casts; `scf` ops stay and only change their types.
"""

from collections.abc import Sequence

from lowtide.codegen.to_llvm import descriptors, ptr_to_llvm
from lowtide.dialects import control, llvm_types, types
from lowtide.dialects.arith import with_same_bits
from lowtide.dialects.core import ModuleOp, Operation, Region, Type, Value
from lowtide.dialects.llvm_module import COUNTERPARTS
from lowtide.dialects.spec import SPECS, mixed, prop
from lowtide.frontends.memref import memref_to_llvm
from lowtide.passes.canonicalize import reconcile_casts
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.conversion import Conversion, ConversionTarget, TypeConverter
from lowtide.rewrite.passes import Context
from lowtide.rewrite.rules import Declined, Outcome, Rules

memory_rules = Rules[Conversion](ptr_to_llvm.rules, memref_to_llvm.rules)
rules = Rules[Conversion](memory_rules)
_MEMORY_TYPES = (*ptr_to_llvm.TYPE_RULES, memref_to_llvm.as_descriptor)


def memory_to_llvm(module: ModuleOp, context: Context) -> None:
    """Converts only `ptr` and `memref`, since the back end writes the other dialects itself."""
    illegal, retyped = ("ptr", "memref", "polygeist"), ("func", "cf", "arith", "ub", "vector")
    _convert(module, context, memory_rules, TypeConverter(*_MEMORY_TYPES), illegal, retyped)


def to_llvm(module: ModuleOp, context: Context) -> None:
    _convert(module, context, rules, TypeConverter(*_MEMORY_TYPES, _index), (), ())


def _convert(
    module: ModuleOp,
    context: Context,
    table: Rules[Conversion],
    convert: TypeConverter,
    illegal: Sequence[str],
    retyped: Sequence[str],
) -> None:
    def retypes(op: Operation) -> bool:
        return op.name in SPECS and op.name.partition(".")[0] in ("scf", "llvm", *retyped)

    def is_legal(op: Operation) -> bool | None:
        return None if op.name in table else not (retypes(op) and convert.changes(op))

    ptr_to_llvm.fold_round_trips(module)
    Conversion(table, ConversionTarget(illegal, legal_if=is_legal), convert, retypes).run(module)
    reconcile_casts(module, context)


def _index(type: Type) -> Type | None:
    is_value = types.is_vector(type) or not (types.is_shaped(type) or types.is_memref(type))
    return types.like(type, types.i64) if is_value and types.is_index(type) else None


def _is_too_shaped(op: Operation) -> bool:
    kinds = (*op.operand_types, *op.result_types)
    return any(types.is_tensor(type) or (types.is_vector(type) and len(types.shape(type)) != 1) for type in kinds)


_SHAPED = Declined("LLVM has only scalars and vectors of one dimension")


@rules.on(*COUNTERPARTS)
def counterpart(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    if _is_too_shaped(op) or prop(op, "roundingmode"):
        return _SHAPED
    name = COUNTERPARTS[op.name]
    flags = {"fastmathFlags" if key == "fastmath" else key: prop(op, key) for key in op.properties}
    kept = {key: value for key, value in flags.items() if key in SPECS[name].properties and value != ("none",)}
    return b.op(name, conversion.operands(b, op), [conversion.result_type(op)], **kept).results


@rules.on("arith.constant")
def constant_(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    if _is_too_shaped(op):
        return _SHAPED
    type, value = conversion.result_type(op), prop(op, "value")
    is_retyped = types.is_vector(type) and type is not op.results[0].type
    return b.value("llvm.mlir.constant", [], type, value=with_same_bits(value, type) if is_retyped else value)


@rules.on("arith.index_cast", "arith.index_castui", "arith.bitcast", "vector.bitcast")
def cast(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    if _is_too_shaped(op):
        return _SHAPED
    (source,), type = conversion.operands(b, op), conversion.result_type(op)
    if op.name.endswith("bitcast"):
        return b.value("llvm.bitcast", [source], type)
    return b.cast(source, types.element(type), signed=op.name == "arith.index_cast")


@rules.on("ub.poison")
def poison(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    return _SHAPED if _is_too_shaped(op) else b.value("llvm.mlir.poison", [], conversion.result_type(op))


@rules.on("vector.extract", "vector.insert")
def element(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    if _is_too_shaped(op) or len(at := mixed(op, "position")) != 1:
        return _SHAPED
    kind = op.name.removeprefix("vector.")
    operands = conversion.operands(b, op)[: 1 if kind == "extract" else 2][::-1]
    return b.value(f"llvm.{kind}element", [*operands, b.cast(at[0], types.i64)], conversion.result_type(op))


@rules.on("vector.broadcast")
def broadcast(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    if _is_too_shaped(op) or types.is_shaped(op.operands[0].type):
        return _SHAPED
    blank = b.value("llvm.mlir.poison", [], type := conversion.result_type(op))
    first = b.value("llvm.insertelement", [blank, *conversion.operands(b, op), b.constant(0, types.i32)], type)
    return b.value("llvm.shufflevector", [first, blank], type, mask=(0,) * types.count(type))


@rules.on("cf.br", "cf.cond_br")
def branch(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    cls, operands = SPECS[op.name.replace("cf.", "llvm.")].cls, conversion.operands(b, op)
    b.insert(cls.create(operands=operands, successors=op.successors, properties=op.properties, location=op.location))
    return []


def _one_result(results: Sequence[Type]) -> Sequence[Type]:
    return [llvm_types.struct(results)] if len(results) > 1 else results


def _fields(type: Type) -> list[Type]:
    """Returns the types of the arguments that an argument of this type is expanded into."""
    if not descriptors.has_descriptor(type):
        return [type]
    return [llvm_types.member(descriptors.descriptor_type(type), place) for place in descriptors.places(type)]


@rules.on("func.func")
def function(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    inputs, outputs = control.signature(op)
    arguments = [conversion.convert(field) for type in inputs for field in _fields(type)]
    type = types.function(arguments, _one_result([*map(conversion.convert, outputs)]))
    new = b.op("llvm.func", sym_name=prop(op, "sym_name"), function_type=type)
    new.attributes = op.attributes
    if len(arguments) == len(inputs) and "arg_attrs" in op.properties:
        new.properties["arg_attrs"] = op.properties["arg_attrs"]
    new.add_region(Region())
    op.regions[0].move_blocks(new.regions[0])
    if entry := new.regions[0].first_block:
        inside = Builder(entry, entry.first_op, op.location)
        for argument in (each for each in entry.args if descriptors.has_descriptor(each.type)):
            fields = [entry.insert_arg(field, argument.index) for field in _fields(argument.type)]
            by_axis = sorted(zip(descriptors.places(argument.type), fields), key=lambda pair: pair[0][1:])
            whole = descriptors.assemble(inside, conversion.convert(argument.type), by_axis)
            argument.replace_all_uses_with(conversion.stand_in(inside, whole, argument.type))
            entry.erase_arg(argument)
    return []


@rules.on("func.return")
def return_(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    values = conversion.operands(b, op)
    return b.op("llvm.return", [[descriptors.pack(b, values)] if len(values) > 1 else values]).results


@rules.on("func.call")
def call(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    arguments: list[Value] = []
    for old, new in zip(op.operands, conversion.operands(b, op)):
        is_memref = descriptors.has_descriptor(old.type)
        arguments += (
            [descriptors.extract(b, new, place) for place in descriptors.places(old.type)] if is_memref else [new]
        )
    outputs = [*map(conversion.convert, op.result_types)]
    results = b.op("llvm.call", [arguments], _one_result(outputs), callee=prop(op, "callee")).results
    return [descriptors.extract(b, results[0], (n,)) for n in range(len(outputs))] if len(outputs) > 1 else results
