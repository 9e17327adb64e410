"""Lowers `rt.update`, which combines a value into memory that no other thread touches."""

from lowtide.dialects import types
from lowtide.dialects.core import ModuleOp, Operation, Value, walk
from lowtide.dialects.spec import prop
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.passes import Context
from lowtide.rewrite.rules import Outcome, Rules, rewrite_each

rules = Rules[None]()


def lower_updates(module: ModuleOp, context: Context) -> None:
    rewrite_each(walk(module, "rt.update"), rules, None)


def updated(b: Builder, op: Operation, old: Value, value: Value) -> Value:
    """Returns what an update leaves in memory, for scalars or vectors. Narrow floats come and go as their bits."""
    if (narrow := prop(op, "narrow")) is None:
        return b.apply(prop(op, "combiner"), old, value)
    x, y = (b.resize(b.convert("arith.bitcast", each, narrow), types.f32) for each in (old, value))
    total = b.resize(b.apply(prop(op, "combiner"), x, y), narrow)
    return b.convert("arith.bitcast", total, types.element(old.type))


@rules.on("rt.update")
def one_element(b: Builder, op: Operation, _: None) -> Outcome:
    pointer, value = op.operands
    b.op("ptr.store", [updated(b, op, b.value("ptr.load", [pointer], value.type), value), pointer])
    return []
