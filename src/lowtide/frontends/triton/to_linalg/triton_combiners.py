"""These rules of `triton_to_linalg` fix the standard combiners whose result would depend on the order of the work."""

from collections.abc import Sequence

from lowtide.dialects import types
from lowtide.dialects.core import Operation, Value, body, body_ops, producer, terminator
from lowtide.dialects.spec import prop
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.conversion import Conversion
from lowtide.rewrite.rules import Declined, Outcome, Rules
from lowtide.rewrite.terms import Term

rules = Rules[Conversion]()


@rules.on("tt.reduce", "tt.scan")
def narrow_total(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    """A sum or product of narrow floats is accumulated in f32 and rounded once."""
    ops, type = body_ops(body(op)), op.results[0].type
    is_plain = (
        len(ops) == 1 and ops[0].name in ("arith.addf", "arith.mulf") and set(ops[0].operands) == set(body(op).args)
    )
    if not is_plain or not types.is_narrow_float(type) or terminator(body(op)).operands[0].owner is not ops[0]:
        return Declined("it is not a sum or product of narrow floats")
    combiner = b.region([types.f32] * 2, "linalg.yield", lambda x, y: [b.apply(ops[0].name, x, y)])
    name, properties = op.name.replace("tt.", "linalg_ext."), {name: prop(op, name) for name in op.properties}
    total = b.op(
        name,
        [[b.convert("arith.extf", op.operands[0], types.f32)]],
        [types.like(type, types.f32)],
        combiner,
        **properties,
    )
    return b.convert("arith.truncf", total.results[0], types.element(type))


def _is(value: Value, name: str, *operands: Value) -> Operation | None:
    op = producer(value, name)
    return op if op and tuple(op.operands[-len(operands) :]) == operands else None


def _prefers_left(tie: Value, arguments: Sequence[Value]) -> bool:
    """Returns whether a condition is that the values are equal and the first index is the lower."""
    (x, i, y, j), both = arguments, producer(tie, "arith.andi")
    if both is None:
        return False
    equal, lower = _is(both.operands[0], "arith.cmpf", x, y), _is(both.operands[1], "arith.cmpi", i, j)
    return bool(equal and lower and (prop(equal, "predicate"), prop(lower, "predicate")) == ("oeq", "slt"))


def argmax_comparison(op: Operation) -> Operation | None:
    """Returns the comparison that picks the better value, if the combiner is that of `tl.argmax` or `tl.argmin`."""
    block = body(op)
    if len(block.args) != 4 or not types.is_integer(block.args[1].type):
        return None
    (x, i, y, j), (best, where) = block.args, terminator(block).operands
    first, second = _is(best, "arith.select", x, y), _is(where, "arith.select", i, j)
    if not first or not second or first.operands[0] is not second.operands[0]:
        return None
    choice = first.operands[0]
    with_ties = producer(choice, "arith.ori")
    comparison = _is(with_ties.operands[0] if with_ties else choice, "arith.cmpf", x, y)
    is_standard = len(body_ops(block)) == 3 if with_ties is None else _prefers_left(with_ties.operands[1], block.args)
    return comparison if is_standard and comparison and prop(comparison, "predicate") in ("ogt", "olt") else None


@rules.on("tt.reduce")
def skip_nan(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    """Makes `tl.argmax` skip a NaN on either side, as `tl.max` does. As written, it skips one only on its left."""
    if (comparison := argmax_comparison(op)) is None:
        return Declined("it is not an argmax or argmin")
    block, ordering = body(op), comparison.results[0]

    def combine(*arguments: Value) -> list[Value]:
        mapping = dict[Value, Value](zip(block.args, arguments))
        for inner in body_ops(block):
            b.clone(inner, mapping)
            if inner is comparison:
                mapping[ordering] = (Term(b, mapping[ordering]) | Term(b, arguments[2]).is_nan()).value
        return [mapping[value] for value in terminator(block).operands]

    combiner = b.region(block.arg_types, "linalg.yield", combine)
    return b.op(
        "linalg_ext.reduce", [conversion.operands(b, op)], op.result_types, combiner, axis=prop(op, "axis")
    ).results
