"""Rewrites two uses of pointers that C++'s library is made of, and that the model could not read.

    %p != %end, with %p = gep %begin[%k]      ->      %k != (%end - %begin) / 4
    load (select %c, %a, %b)                  ->      scf.if %c { load %a } else { load %b }

The first is every loop over iterators. The second is `std::min`, `std::max` and `std::clamp`, which return references.
"""

from lowtide.dialects import types
from lowtide.dialects.core import ModuleOp, Operation, Value, producer, walk
from lowtide.dialects.spec import operand, prop, variadic
from lowtide.frontends.c.importer.pointer_offsets import _add_offset as add_offset
from lowtide.frontends.c.importer.pointer_offsets import _offset as whole_offset
from lowtide.frontends.c.importer.pointer_offsets import _unit as common_unit
from lowtide.passes.pointer_folds import TO_MEMREF
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.passes import Context
from lowtide.rewrite.rules import Declined, Outcome, Rules, rewrite_each

UNREACHED = 1 << 62
"""No two offsets into objects differ by this many elements."""

rules = Rules[None]()


def lower_pointer_idioms(module: ModuleOp, context: Context) -> None:
    rewrite_each(walk(module, "llvm.icmp", "memref.load"), rules, None)


@rules.on("llvm.icmp")
def compare_iterators(b: Builder, op: Operation, _: None) -> Outcome:
    left, right = map(whole_offset, op.operands)
    if prop(op, "predicate") not in ("eq", "ne") or not (left.steps or right.steps):
        return Declined("it does not test a moving pointer for equality")
    unit, zero = common_unit(left, right), b.constant(0, types.i64)
    apart = b.sub(*(b.convert("rt.to_address", each.base, types.i64) for each in (right, left)))
    is_whole = b.compare("eq", b.apply("arith.remsi", apart, unit), 0)
    elements = b.select(is_whole, b.apply("arith.divsi", apart, unit), UNREACHED)
    moved = b.apply("arith.subi", *(add_offset(b, zero, each, unit) for each in (left, right)), overflowFlags=("nsw",))
    return b.compare(prop(op, "predicate"), moved, elements)


@rules.on("memref.load")
def load_either(b: Builder, op: Operation, _: None) -> Outcome:
    array = producer(operand(op, "memref"), TO_MEMREF)
    if array is None or not producer(array.operands[0], "arith.select"):
        return Declined("its address is not a choice")

    def load(pointer: Value) -> list[Value]:
        if (choice := producer(pointer, "arith.select")) is None:
            return [b.load(b.value(TO_MEMREF, [pointer], array.results[0].type), variadic(op, "indices"))]
        condition, yes, no = choice.operands
        return list(b.branch(condition, lambda: load(yes), lambda: load(no)))

    return load(array.operands[0])
