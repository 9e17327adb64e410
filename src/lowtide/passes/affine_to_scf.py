"""Lowers `affine` ops to `arith`, `memref` and `scf`. Division rounds down, so `mod` is never negative."""

from collections.abc import Sequence
from functools import reduce

from lowtide.dialects import affine, types
from lowtide.dialects.core import AffineMap, ModuleOp, Operation, Value, terminator, walk
from lowtide.dialects.spec import operand_groups, prop
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.passes import Context
from lowtide.rewrite.rules import Outcome, Rules, rewrite_each

rules = Rules[None]()


def lower_affine(module: ModuleOp, context: Context) -> None:
    rewrite_each(walk(module), rules, None)


def _results(b: Builder, map: AffineMap, operands: Sequence[Value]) -> list[Value]:
    def apply(kind: str, x: Value, y: Value) -> Value:
        if kind in ("Add", "Mul"):
            return b.add(x, y) if kind == "Add" else b.mul(x, y)
        rest = b.apply("arith.remsi", x, y)
        if kind == "Mod":
            return b.select(b.compare("slt", rest, 0), b.add(rest, y), rest)
        predicate, step = ("slt", -1) if kind == "FloorDiv" else ("sgt", 1)
        return b.add(b.div(x, y), b.select(b.compare(predicate, rest, 0), step, 0))

    return [affine.evaluate(result, map, operands, b.index, apply) for result in map.results]


@rules.on("affine.apply")
def application(b: Builder, op: Operation, _: None) -> Outcome:
    return _results(b, prop(op, "map"), op.operands)


@rules.on("affine.load", "affine.store")
def access(b: Builder, op: Operation, _: None) -> Outcome:
    *heads, indices = operand_groups(op).values()
    at = _results(b, prop(op, "map"), indices)
    return b.op(op.name.replace("affine", "memref"), [*heads, at], op.result_types).results


@rules.on("affine.for")
def loop(b: Builder, op: Operation, _: None) -> Outcome:
    groups = operand_groups(op)
    start = reduce(b.max, _results(b, prop(op, "lowerBoundMap"), groups["lower"]))
    stop = reduce(b.min, _results(b, prop(op, "upperBoundMap"), groups["upper"]))
    block = op.regions[0].detach_block(0)
    block.erase_op(terminator(block))
    b.op("scf.for", [[start, stop, b.constant(prop(op, "step"), types.index)]], [], block)
    with b.inside(block):
        b.op("scf.yield")
    return []
