"""Converts atomics on single elements to LLVM's, or to a compare-and-swap loop for floats.

Runs before narrow floats are expanded, so that such a loop's arithmetic is expanded with the rest.
"""

from lowtide.codegen.costs import UNBOUNDED
from lowtide.dialects import rt, types
from lowtide.dialects.core import ModuleOp, Operation, Type, Value, walk
from lowtide.dialects.spec import operand, prop
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.passes import Context
from lowtide.rewrite.rules import Declined, Outcome, Rules, rewrite_each
from lowtide.rewrite.terms import Term

rules = Rules[None]()
GROUP = 4
"""The widest compare-and-swap holds this many f32."""


def atomics_to_llvm(module: ModuleOp, context: Context) -> None:
    rewrite_each([op for op in walk(module, *rt.ATOMICS) if not _may_be_grouped(op)], rules, None)


def vector_atomics_to_llvm(module: ModuleOp, context: Context) -> None:
    """Converts the atomic updates that `atomics_to_llvm` left for the vectorizer to widen."""
    rewrite_each(walk(module, "rt.atomic_rmw"), rules, None)


def _may_be_grouped(op: Operation) -> bool:
    parent = op.parent_op()
    is_float_add = prop(op, "operation") == "fadd" and types.same(op.results[0].type, types.f32)
    return is_float_add and not op.results[0].uses and parent is not None and parent.name == "simd.map"


def _swap(b: Builder, op: Operation, expected: Value, new: Value) -> Value:
    return b.value("rt.compare_exchange", [operand(op, "ptr"), expected, new], new.type, ordering=prop(op, "ordering"))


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
    rt.mark_long(seen.owner, UNBOUNDED)
    return seen


@rules.on("rt.atomic_cas")
def compare_and_swap(b: Builder, op: Operation, _: None) -> Outcome:
    expected, new = (Term(b, operand(op, name)).bits().value for name in ("expected", "value"))
    return b.convert("arith.bitcast", _swap(b, op, expected, new), op.results[0].type)


def _add_floats(b: Builder, op: Operation, pointer: Value, value: Value) -> Value:
    """Adds to one float, or to a vector of them that fits one compare-and-swap. Gives the old bits."""
    bits = types.integer(types.bits(value.type) * types.count(value.type))

    def reinterpret(x: Value, type: Type) -> Value:
        if not types.is_vector(value.type):
            return b.convert("arith.bitcast", x, type)
        if types.is_vector(type):
            return b.value("vector.bitcast", [b.spread(x, types.vector(1, bits))], type)
        return b.lane(b.value("vector.bitcast", [x], types.vector(1, bits)), 0)

    def attempt(old: Value, _: Value) -> list[Value]:
        new = reinterpret(b.add(reinterpret(old, value.type), value), bits)
        seen = b.value("rt.compare_exchange", [pointer, old, new], bits, ordering=prop(op, "ordering"))
        return [seen, b.compare("ne", seen, old)]

    guess = b.value("ptr.load", [pointer], bits)  # If it is torn or stale, the first attempt fails and corrects it.
    return b.repeat([guess, b.constant(1, types.i1)], lambda _, again: again, attempt)[0]


@rules.on("rt.atomic_rmw")
def add_in_groups(b: Builder, op: Operation, _: None) -> Outcome:
    """Where a vector's addresses are contiguous and aligned, one locked instruction serves four lanes."""
    pointers, values, mask = op.operands
    if not types.is_vector(values.type):
        return Declined("it is one element")
    lanes, first = types.count(values.type), b.lane(pointers, 0)
    address = b.convert("rt.to_address", pointers, types.i64)
    aligned = b.apply("arith.andi", b.lane(address, 0), -4 * GROUP)
    expected = b.add(
        aligned, b.mul(b.cast(b.value("vector.step", [], types.like(values.type, types.index)), types.i64), 4)
    )
    is_whole = b.value("vector.reduction", [b.all(mask, b.compare("eq", address, expected))], types.i1, kind="and")

    def in_groups() -> list[Value]:
        for start in range(0, lanes, GROUP):
            _add_floats(b, op, b.advance(first, 4 * start), b.shuffle(values, values, range(start, start + GROUP)))
        return []

    def one_by_one() -> list[Value]:
        with b.loop(0, lanes) as loop, b.when(b.lane(mask, loop.index)):
            _add_floats(b, op, b.lane(pointers, loop.index), b.lane(values, loop.index))
        return []

    b.branch(is_whole if lanes >= GROUP else b.zero(types.i1), in_groups, one_by_one)
    return values  # Nothing reads the result.


@rules.on("rt.atomic_rmw")
def update(b: Builder, op: Operation, _: None) -> Outcome:
    (pointer, value, mask), kind = op.operands, prop(op, "operation")
    bits = Term(b, value).bits().value

    def live() -> list[Value]:
        if kind == "fadd":
            return [_add_floats(b, op, pointer, value)]
        return [b.value("llvm.atomicrmw", [pointer, bits], bits.type, bin_op=kind, ordering=prop(op, "ordering"))]

    return b.convert("arith.bitcast", b.branch(mask, live, lambda: [b.zero(bits.type)])[0], value.type)
