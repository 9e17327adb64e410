"""Converts atomics on single elements to LLVM's, or to a compare-and-swap loop for floats.

Runs before narrow floats are expanded, so that such a loop's arithmetic is expanded with the rest.
"""

from lowtide.dialects import rt, types
from lowtide.dialects.core import ModuleOp, Operation, Type, Value, walk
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


def _load(b: Builder, pointer: Value, like: Type, ordering: str) -> Value:
    bits = types.integer(types.bits(like))
    return b.value("llvm.load", [pointer], bits, ordering=ordering, alignment=types.size(bits))


@rules.on("rt.atomic_load")
def load(b: Builder, op: Operation, _: None) -> Outcome:
    (pointer, mask), type = op.operands, op.results[0].type

    def live() -> list[Value]:
        return [b.convert("arith.bitcast", _load(b, pointer, type, prop(op, "ordering")), type)]

    return b.branch(mask, live, lambda: [b.zero(type)])


@rules.on("rt.atomic_store")
def store(b: Builder, op: Operation, _: None) -> Outcome:
    pointer, value, mask = op.operands
    with b.when(mask):
        bits = Term(b, value).bits().value
        b.op("llvm.store", [bits, pointer], ordering=prop(op, "ordering"), alignment=types.size(bits.type))
    return []


@rules.on("rt.atomic_poll")
def poll(b: Builder, op: Operation, _: None) -> Outcome:
    pointer, expected, *deadline = op.operands

    def look(*_: Value) -> list[Value]:
        return [b.compare("eq", _load(b, pointer, expected.type, prop(op, "ordering")), expected)]

    def should_wait(seen: Value) -> Value:
        return b.all(b.negate(seen), *(b.compare("slt", b.value("rt.clock", [], types.i64), each) for each in deadline))

    (seen,) = b.repeat(look(), should_wait, look)
    assert isinstance(seen.owner, Operation)
    rt.mark_may_spin(seen.owner)
    return seen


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
        old = _load(b, pointer, bits.type, "monotonic")
        return [b.repeat([old, b.constant(1, types.i1)], lambda _, again: again, attempt)[0]]

    return b.convert("arith.bitcast", b.branch(mask, live, lambda: [b.zero(bits.type)])[0], value.type)
