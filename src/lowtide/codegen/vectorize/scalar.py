"""The general path for `simd` loops: plain `scf.for` loops, one element at a time."""

from lowtide.dialects import simd
from lowtide.dialects.core import ModuleOp, Operation, body, terminator, walk
from lowtide.dialects.spec import operand
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.passes import Context
from lowtide.rewrite.rules import Outcome, Rules, rewrite_each

rules = Rules[None]()


def lower_simd(module: ModuleOp, context: Context) -> None:
    rewrite_each(walk(module, *simd.LOOPS), rules, None)


@rules.on(*simd.LOOPS)
def loop(b: Builder, op: Operation, _: None) -> Outcome:
    with b.loop(0, operand(op, "count"), 1, [b.zero(type) for type in terminator(body(op)).operand_types]) as loop:
        elements = b.inline(body(op), [loop.index])
        if elements:
            is_first = b.compare("eq", loop.index, 0)
            loop.next = b.branch(is_first, lambda: elements, lambda: b.inline(body(op, 1), [*loop.carried, *elements]))
        if op.name == "simd.scan":
            b.inline(body(op, 2), [loop.index, *loop.next])
    return loop.results[: len(op.results)]
