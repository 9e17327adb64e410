"""Gives the back end one spelling of each operation: `llvm` and `vector` ops that `arith` also has become those.

A program at the LLVM level then gets the same guarantees as any other: division does not trap.
"""

from functools import reduce

from lowtide.dialects import llvm_types, types
from lowtide.dialects.arith import compact, constant_attribute, elements
from lowtide.dialects.core import ModuleOp, Operation, walk
from lowtide.dialects.llvm_module import COUNTERPARTS
from lowtide.dialects.spec import optional, prop, set_prop
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.passes import Context
from lowtide.rewrite.rules import CHANGED, Declined, Outcome, Rules, rewrite_each

rules = Rules[None]()
_ORIGINALS = {name: original for original, name in COUNTERPARTS.items()} | {"vector.fma": "math.fma"}
_COMBINERS = {"and": "andi", "or": "ori", "xor": "xori"}


def llvm_to_arith(module: ModuleOp, context: Context) -> None:
    rewrite_each(walk(module), rules, None)


@rules.on(*_ORIGINALS)
def original(b: Builder, op: Operation, _: None) -> Outcome:
    if op.name == "llvm.icmp" and llvm_types.is_pointer(op.operands[0].type):
        return b.compare(prop(op, "predicate"), *(b.convert("llvm.ptrtoint", x, types.i64) for x in op.operands))
    return b.value(_ORIGINALS[op.name], op.operands, op.results[0].type, predicate=prop(op, "predicate"))


@rules.on("llvm.mlir.constant")
def constant(b: Builder, op: Operation, _: None) -> Outcome:
    type, value = op.results[0].type, prop(op, "value")
    if not types.is_integer(type) and not types.is_float(type):
        return Declined("it is not a number")
    value = compact(value) if types.is_shaped(type) else constant_attribute(elements(value)[0], type)
    return b.value("arith.constant", [], type, value=value)


@rules.on("llvm.mlir.poison", "llvm.mlir.undef")
def anything(b: Builder, op: Operation, _: None) -> Outcome:
    return b.value("ub.poison", [], op.results[0].type)


@rules.on("llvm.load", "llvm.store")
def aligned(b: Builder, op: Operation, _: None) -> Outcome:
    set_prop(
        op, "alignment", prop(op, "alignment", llvm_types.alignment(types.element((op.results or op.operands)[0].type)))
    )
    if prop(op, "ordering") == "not_atomic":
        del op.properties["ordering"]
    return CHANGED


@rules.on("llvm.extractelement")
def extract(b: Builder, op: Operation, _: None) -> Outcome:
    return b.lane(op.operands[0], b.index(op.operands[1]))


@rules.on("llvm.insertelement")
def insert(b: Builder, op: Operation, _: None) -> Outcome:
    vector, value, at = op.operands
    return b.value("vector.insert", [value, vector, [b.index(at)]], vector.type, static_position=(types.DYNAMIC,))


@rules.on("llvm.shufflevector")
def shuffle(b: Builder, op: Operation, _: None) -> Outcome:
    return b.shuffle(op.operands[0], op.operands[1], [max(lane, 0) for lane in prop(op, "mask")])


@rules.on("vector.reduction")
def reduction(b: Builder, op: Operation, _: None) -> Outcome:
    """Reduces a vector lane by lane and in order, which is what a sum of floats means unless it says otherwise."""
    vector, kind, start = op.operands[0], prop(op, "kind"), optional(op, "acc")
    name = kind + "if"[types.is_float(vector.type)] if kind in ("add", "mul") else _COMBINERS.get(kind, kind)
    lanes = [*filter(None, [start]), *(b.lane(vector, lane) for lane in range(types.count(vector.type)))]
    return reduce(lambda x, y: b.apply(f"arith.{name}", x, y), lanes)
