"""Turns pointers that a loop advances or compares into integer offsets from a pointer that stays fixed.

    while (%p = %a; %p < gep %a[%n]) {           while (%k = 0; 4 * %k < 4 * %n) {
      load (pointer2memref %p)[0]          ->      load (pointer2memref (gep %a[%k]))[0]
      yield gep %p[1] }                            yield %k + 1 }

Polygeist's folds cannot look through a loop's arguments. After this pass they can make `*p++` the subscript `a[k]`.
C leaves it undefined for pointer arithmetic to overflow, so the offsets are marked as never overflowing.
"""

from itertools import product
from math import gcd

from lowtide.dialects import llvm_types, types
from lowtide.dialects.core import ModuleOp, Operation, OpResult, Value, body, producer, retype, terminator, walk
from lowtide.dialects.spec import prop
from lowtide.frontends.c.importer.instructions import advanced
from lowtide.frontends.c.model.carried import Carried, carried
from lowtide.frontends.c.model.model import ADDRESS
from lowtide.passes.pointer_folds import PointerOffset, offsets_from_bases
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.passes import Context
from lowtide.rewrite.rules import Declined, Outcome, Rules, rewrite_each

rules = Rules[None]()


def pointers_to_offsets(module: ModuleOp, context: Context) -> None:
    """Inner loops come first, so that the pointer which one leaves behind is a GEP when its outer loop is read."""
    for loop in reversed(walk(module, "scf.while")):
        if list(terminator(body(loop)).operands)[1:] != list(body(loop).args):
            continue  # The importer's loops pass all their values from the test to the body, in order.
        for number, value in _pointers(loop).items():
            if _offset(value.following).base is value.inside:
                _carry_offset(loop, number)
        _carry_bases_and_offsets(loop)
    rewrite_each(walk(module, "llvm.icmp", "arith.subi"), rules, None)


def _pointers(loop: Operation) -> dict[int, Carried]:
    return {n: each for n, each in enumerate(carried(loop)) if isinstance(each.initial.type, llvm_types.PointerType)}


def _offset(pointer: Value) -> PointerOffset:
    return offsets_from_bases(pointer)[-1]


def _unit(*offsets: PointerOffset) -> int:
    """Returns the most bytes that divide all the offsets. Counting in those shows the folds what is aligned."""
    return gcd(*(step for each in offsets for step in (each.bytes, *each.steps.values()))) or 1


def _names(loop: Operation, number: int) -> list[Value]:
    """Returns one loop-carried value as the test, the body and the code after the loop receive it."""
    return [body(loop).args[number], body(loop, 1).args[number], loop.results[number]]


def _carry_offset(loop: Operation, number: int) -> None:
    """Carries an offset from its first value in place of a pointer that only GEPs change."""
    end, base = terminator(body(loop, 1)), loop.operands[number]
    unit = _unit(step := _offset(end.operands[number]))
    for pointer in _names(loop, number):
        offset = retype(pointer, types.i64)
        _redirect_to_gep(offset, base, offset, unit)
    end.operands[number] = _add_offset(Builder.at(end), body(loop, 1).args[number], step, unit)
    loop.operands[number] = Builder.at(loop).constant(0, types.i64)


def _carry_bases_and_offsets(loop: Operation) -> None:
    """Splits each other pointer, such as two that swap, into a base and an offset. Unrolling may then fix the base."""
    pointers, test, end = _pointers(loop), terminator(body(loop)), terminator(body(loop, 1))
    unit = _unit(*(_offset(x) for each in pointers.values() for x in (each.initial, each.following)))
    for number in pointers:
        last = len(loop.results)
        test.operands = [*test.operands, body(loop).insert_arg(types.i64, last)]
        body(loop, 1).insert_arg(types.i64, last)
        loop.results = type(loop.results)([*loop.results, OpResult(types.i64, loop, last)])
        for base, offset in zip(_names(loop, number), _names(loop, last)):
            _redirect_to_gep(base, base, offset, unit)
    for op, number in product((loop, end), pointers):
        b, moved = Builder.at(op), _offset(op.operands[number])
        op.operands = [*op.operands, _add_offset(b, b.constant(0, types.i64), moved, unit)]
        op.operands[number] = moved.base


def _redirect_to_gep(old: Value, base: Value, offset: Value, unit: int) -> None:
    """Gives a GEP to the users of a loop-carried value, except to the test that only passes it on to the body."""
    uses = [use for use in old.uses if use.operation.name != "scf.condition"]
    pointer = advanced(Builder.after(old), base, offset, unit)
    for use in uses:
        use.operation.operands[use.index] = pointer


def _add_offset(b: Builder, total: Value, offset: PointerOffset, unit: int) -> Value:
    """Returns `total` plus the offset, counted in units of so many bytes."""
    for index, step in offset.steps.items():
        term = b.apply("arith.muli", b.cast(index, types.i64), step // unit, overflowFlags=("nsw",))
        total = b.apply("arith.addi", total, term, overflowFlags=("nsw",))
    return b.apply("arith.addi", total, offset.bytes // unit, overflowFlags=("nsw",))


def _distance(b: Builder, left: PointerOffset, right: PointerOffset) -> Value:
    """Returns the bytes from one base to another, which the model takes as a parameter."""
    if left.base is right.base:
        return b.constant(0, types.i64)
    return b.sub(*(b.convert(ADDRESS, each.base, types.i64) for each in (left, right)))


@rules.on("llvm.icmp")
def compare_offsets(b: Builder, op: Operation, _: None) -> Outcome:
    if not all(isinstance(each, llvm_types.PointerType) for each in op.operand_types):
        return Declined("it does not compare pointers")
    left, right = map(_offset, op.operands)
    if left.base is not right.base and not (left.steps or right.steps):
        return Declined("neither pointer moves")
    predicate, zero, apart = prop(op, "predicate"), b.constant(0, types.i64), _distance(b, left, right)
    unit = _unit(left, right) if predicate in ("eq", "ne") else 1
    if unit > 1 and left.base is not right.base:  # A counter meets its limit only if that is whole steps away.
        b.op("rt.assert", [b.compare("eq", b.apply("arith.remsi", apart, unit), 0)], message="pointers are aligned")
        apart = b.div(apart, unit)
    return b.compare(predicate.replace("u", "s"), _add_offset(b, apart, left, unit), _add_offset(b, zero, right, unit))


@rules.on("arith.subi")
def subtract_offsets(b: Builder, op: Operation, _: None) -> Outcome:
    casts = [cast for each in op.operands if (cast := producer(each, ADDRESS))]
    if len(casts) < 2 or types.bits(op.results[0].type) != 64:
        return Declined("it does not subtract pointers")
    left, right = (_offset(each.operands[0]) for each in casts)
    ends = _add_offset(b, _distance(b, left, right), left, 1), _add_offset(b, b.constant(0, types.i64), right, 1)
    return b.apply("arith.subi", *ends, overflowFlags=("nsw",))
