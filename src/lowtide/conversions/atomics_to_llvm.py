"""Converts atomics on single elements to LLVM's, or to a compare-and-swap loop for floats.

Runs before narrow floats are expanded, so that such a loop's arithmetic is expanded with the rest.
"""

from lowtide.dialects import rt, types
from lowtide.dialects.core import ModuleOp, Operation, Value, walk
from lowtide.dialects.spec import prop
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.passes import Context
from lowtide.rewrite.rules import Outcome, Rules, rewrite_each
from lowtide.rewrite.terms import Term

rules = Rules[None]()


def atomics_to_llvm(module: ModuleOp, context: Context) -> None:
    rewrite_each(walk(module, *rt.ATOMICS), rules, None)


def _swap(b: Builder, op: Operation, expected: Value, new: Value) -> Value:
    return b.value("rt.compare_exchange", [op.operands[0], expected, new], new.type, ordering=prop(op, "ordering"))


@rules.on("rt.atomic_cas")
def compare_and_swap(b: Builder, op: Operation, _: None) -> Outcome:
    expected, new = (Term(b, operand).bits().value for operand in op.operands[1:])
    return b.convert("arith.bitcast", _swap(b, op, expected, new), op.results[0].type)


@rules.on("rt.atomic_rmw")
def update(b: Builder, op: Operation, _: None) -> Outcome:
    (pointer, value, mask), kind = op.operands, prop(op, "operation")
    bits = Term(b, value).bits().value

    def attempt(old: Value, _: Value) -> list[Value]:
        new = b.add(b.convert("arith.bitcast", old, value.type), value)
        seen = _swap(b, op, old, b.convert("arith.bitcast", new, bits.type))
        return [seen, b.compare("ne", seen, old)]

    def live() -> list[Value]:
        if kind != "fadd":
            return [b.value("llvm.atomicrmw", [pointer, bits], bits.type, bin_op=kind, ordering=prop(op, "ordering"))]
        old = b.value("llvm.load", [pointer], bits.type, ordering="monotonic", alignment=types.size(bits.type))
        return [b.repeat([old, b.constant(1, types.i1)], lambda _, again: again, attempt)[0]]

    return b.convert("arith.bitcast", b.branch(mask, live, lambda: [b.zero(bits.type)])[0], value.type)
