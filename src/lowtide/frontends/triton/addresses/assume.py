"""Lets the rest of the compiler take two things for granted, and tests both once at launch.

DISJOINT: no argument that the kernel writes shares storage with another. Marks them `llvm.noalias`,
except those that a launch has found to overlap.
IN_RANGE: the block arithmetic behind addresses and masks does not overflow. Marks it `overflow<nsw>`,
and makes its divisions unsigned, which is cheaper, where that shows that nothing is negative.

Both nearly always hold. A launch for which one does not is run by code compiled without it.
"""

from itertools import combinations

from lowtide.dialects import control, tt, types
from lowtide.dialects.core import ModuleOp, Operation, Value, body, producer, replace, walk
from lowtide.dialects.spec import operand, optional, set_prop
from lowtide.frontends.triton.addresses.magnitudes import Bound, Magnitudes, evaluate
from lowtide.frontends.triton.addresses.origins import NO_ALIAS, Origins, points
from lowtide.frontends.triton.addresses.signs import Signs
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.passes import Context
from lowtide.runtime.abi import DISJOINT, IN_RANGE, overlapping

_MAY_OVERFLOW = ("arith.addi", "arith.subi", "arith.muli")
_UNSIGNED = {"arith.divsi": "arith.divui", "arith.remsi": "arith.remui"}
_ADDRESSING = (
    *_MAY_OVERFLOW,
    *tt.REARRANGEMENTS,
    *("tt.addptr", "tt.bitcast", "arith.extsi", "arith.cmpi", "arith.andi", "arith.divsi", "arith.remsi"),
)


def assume(module: ModuleOp, context: Context) -> None:
    for function in control.functions(module):
        b = Builder(body(function), body(function).first_op, function.location)
        if DISJOINT in context.assumptions:
            b.op("rt.require", [_assume_disjoint(b, function, context.assumptions)], assumption=DISJOINT)
        if IN_RANGE in context.assumptions:
            b.op("rt.require", [_assume_in_range(b, function)], assumption=IN_RANGE)


def _assume_disjoint(b: Builder, function: Operation, assumptions: frozenset[str]) -> Value:
    pointers = [argument.index for argument in body(function).args if points(argument.type) and argument.uses]
    written = Origins(function).written_arguments()
    excepted = {index for index in pointers if overlapping(index) in assumptions}
    control.mark_arguments(function, [index for index in pointers if index not in excepted], NO_ALIAS)
    spans = {}
    for index in pointers:
        start, size = b.op("rt.storage", [b.constant(index, types.i32)], [types.i64] * 2).results
        spans[index] = start, b.add(start, size)
    pairs = [(spans[i], spans[j]) for i, j in combinations(pointers, 2) if written & {i, j} and {i, j} - excepted]
    return b.all(*(b.compare("sge", b.max(x[0], y[0]), b.min(x[1], y[1])) for x, y in pairs))


def _assume_in_range(b: Builder, function: Operation) -> Value:
    magnitudes, conditions = Magnitudes(function), []
    emitted: dict[Bound, Value] = {}
    ops = _address_arithmetic(function)
    for op in (op for op in ops if op.name in _MAY_OVERFLOW):
        bound, limit = magnitudes.of(op.results[0]), 2.0 ** min(types.bits(op.results[0].type) - 1, 52)
        if bound is not None and bound.least < limit:
            set_prop(op, "overflowFlags", ("nsw",))
            conditions.append(b.compare("olt", _emit(b, bound, emitted), limit))
    signs = Signs(function)
    for op in [op for op in ops if op.name in _UNSIGNED and all(map(signs.is_never_negative, op.operands))]:
        replace(op, [Builder.at(op).apply(_UNSIGNED[op.name], *op.operands)])
    return b.all(*conditions)


def _address_arithmetic(function: Operation) -> list[Operation]:
    accesses = walk(function, *tt.ACCESSES)
    stack = [value for op in accesses for value in (operand(op, "ptr"), optional(op, "mask")) if value]
    seen: dict[Operation, None] = {}
    while stack:
        value = stack.pop()
        if types.is_tensor(value.type) and (op := producer(value, *_ADDRESSING)) and op not in seen:
            seen[op] = None
            stack += op.operands
    return list(seen)


def _emit(b: Builder, bound: Bound, emitted: dict[Bound, Value]) -> Value:
    def leaf(source: Value | int | float) -> Value:
        if isinstance(source, float):
            return b.constant(source, types.f64)
        integer = b.value("rt.num_programs", [], types.i32, axis=source) if isinstance(source, int) else source
        return b.apply("math.absf", b.convert("arith.sitofp", integer, types.f64))

    return evaluate(bound, leaf, {"add": b.add, "mul": b.mul, "max": b.max}, emitted)
