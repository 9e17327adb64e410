"""Treats a loop that only adds products to one accumulator as a single, longer contraction.

    for k: a, b = pack(...); c += a @ b    ->    for k: a[slot], b[slot] = pack(...)
                                                   if the slots are full, or k is the last: c += sum(a @ b)

Kernels step along k by what suits a GPU, often 32. The accumulator is too large for the first-level
cache, and this way it is loaded and stored only once for several steps.
"""

from lowtide.codegen.memory.allocations import accesses, allocation, buffer_size, static_strides
from lowtide.dialects import control, types
from lowtide.dialects.core import (
    ModuleOp,
    Operation,
    Type,
    Use,
    Value,
    ancestor_beside,
    body,
    is_inside,
    producer,
    replace,
    walk,
)
from lowtide.dialects.spec import operand, optional, prop
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.passes import Context
from lowtide.rewrite.rules import Declined, Outcome, Rules, rewrite_each

DEPTH = 128
"""A panel of b still fits the first-level cache with this many 32-bit elements along k."""
SMALL_ACCUMULATOR = 16 << 10
READ_OPERANDS = {"memref.load": (0,), "memref.copy": (0,), "linalg_ext.matmul_into": (0, 1)}

rules = Rules[None]()


def defer_matmul(module: ModuleOp, context: Context) -> None:
    rewrite_each(walk(module, "linalg_ext.matmul_into"), rules, None)


@rules.on("linalg_ext.matmul_into")
def defer(b: Builder, op: Operation, _: None) -> Outcome:
    loop, (left, right, total) = op.parent_op(), (operand(op, name) for name in "abc")
    slots = DEPTH * 4 // (types.shape(left.type)[-1] * types.size(left.type))
    if loop is None or loop.name != "scf.for" or optional(op, "initial") or is_inside(total, loop):
        return Declined("it does not accumulate across a loop")
    if slots < 2 or buffer_size(total) <= SMALL_ACCUMULATOR:
        return Declined("the accumulator costs little as it is")
    if sum(loop.is_ancestor(use.operation) for use in accesses(total)) > 1:
        return Declined("the loop also uses the accumulator")
    allocs = [producer(allocation(side), "memref.alloc") for side in (left, right)]
    if allocs[0] is allocs[1] or not all(alloc and alloc.parent is op.parent for alloc in allocs):
        return Declined("an operand is not packed afresh in each iteration")
    if any(_may_write_after(op, use) for side in (left, right) for use in accesses(side)):
        return Declined("an operand's buffer is used again before the product is due")

    before, wanted = Builder.at(loop), [optional(op, name) for name in ("rows", "columns")]
    counter = control.carry(loop, before.index(0))
    slot, operands, tables = counter.outputs[0], [], []
    for side, alloc in zip((left, right), allocs):
        assert alloc is not None
        size, inner = buffer_size(alloc.results[0]), Builder.at(alloc)
        ring = before.value("memref.alloc", [], types.memref((slots * size,), types.i8, (1,)))
        tables.append(before.value("memref.alloc", [], types.memref((slots,), types.index, (1,))))
        shift = inner.mul(slot, size)
        replace(alloc, [tile_view(inner, ring, shift, alloc.results[0].type)])
        b.store(shift, tables[-1], [slot])
        operands.append(tile_view(b, ring, b.index(0), side.type))
    filled = b.add(slot, 1)
    is_last = b.compare("ule", b.sub(operand(loop, "upper"), body(loop).args[0]), operand(loop, "step"))
    is_due = b.apply("arith.ori", b.compare("eq", filled, slots), is_last)
    with b.when(is_due):
        b.op(op.name, [*operands, total, None, *wanted, filled, *tables], packed=prop(op, "packed"))
    end, position = counter.inputs[1]
    end.operands[position] = b.select(is_due, 0, filled)
    return []


def _may_write_after(op: Operation, use: Use) -> bool:
    is_later = op.is_before_in_block(ancestor_beside(use.operation, op))
    return is_later and use.index not in READ_OPERANDS.get(use.operation.name, ())


def tile_view(b: Builder, memory: Value, shift: Value, like: Type) -> Value:
    """Returns a view of some bytes from `shift` on, with the layout of `like`."""
    flat = b.value("memref.view", [memory, shift], types.memref((1,), types.element(like), (1,)))
    return b.view(flat, 0, types.shape(like), static_strides(like))
