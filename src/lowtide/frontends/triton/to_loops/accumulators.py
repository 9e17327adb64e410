"""Drops the lock from atomics that only accumulate, such as a gradient's scattered adds or a histogram's counts.

    rt.atomic_rmw fadd %p, %x if %mask    ->    scf.if %mask { rt.update "arith.addf" %p, %x }

An argument is an *accumulator* if the kernel does nothing else with it, and reads none of the old values. The code then
assumes EXCLUSIVE: no two threads update the same memory. `runtime.accumulators` sees to that.
"""

from collections import defaultdict
from math import prod

from lowtide.codegen.costs import TYPICAL_TRIPS, total_cost, trips
from lowtide.dialects import control, rt, types
from lowtide.dialects.arith import identity
from lowtide.dialects.core import ModuleOp, Operation, ancestors, body, erase, walk
from lowtide.dialects.spec import Effect, operand, own_effect, prop
from lowtide.frontends.triton.addresses.origins import NO_ALIAS, UNKNOWN, Origins, points
from lowtide.frontends.triton.to_loops.effects import may_wait
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.passes import Context
from lowtide.rewrite.terms import Term
from lowtide.runtime.abi import EXCLUSIVE, Accumulation, Accumulator

_COMBINERS = {
    "fadd": ("arith.addf", "add"),
    "add": ("arith.addi", "add"),
    "max": ("arith.maxsi", "maximum"),
    "min": ("arith.minsi", "minimum"),
    "umax": ("arith.maxui", "maximum"),
    "umin": ("arith.minui", "minimum"),
    "_and": ("arith.andi", "bitwise_and"),
    "_or": ("arith.ori", "bitwise_or"),
    "_xor": ("arith.xori", "bitwise_xor"),
}
"""For each kind of atomic whose order does not matter, its op and NumPy's name for that."""


def unlock_accumulators(module: ModuleOp, context: Context) -> None:
    (kernel,) = control.functions(module)
    if EXCLUSIVE not in context.assumptions or not (atomics := walk(kernel, *rt.ATOMICS)):
        return
    origins, updates = Origins(kernel), defaultdict[int, list[Operation]](list)
    for op in atomics:
        first, *others = origins.of(operand(op, "ptr")) or [UNKNOWN]
        if others or op.name != "rt.atomic_rmw" or prop(op, "operation") not in _COMBINERS:
            return
        updates[first].append(op)
    if may_wait(kernel) or not _is_alone(kernel, origins, {*updates}):
        return
    count = sum(prod(trips(each, 1, TYPICAL_TRIPS) for each in ancestors(op)) for op in atomics)
    accumulators = tuple(_describe(index, ops) for index, ops in updates.items())
    for op in atomics:
        _unlock(op)
    context.accumulation = Accumulation(
        accumulators, count, total_cost(body(kernel), context.target.lanes, TYPICAL_TRIPS)
    )


def _is_alone(kernel: Operation, origins: Origins, arguments: set[int]) -> bool:
    """Returns whether only atomics and their checks reach the arguments."""
    for op in walk(kernel):
        is_access = own_effect(op) != Effect.NONE or op.name == "rt.to_address"
        if is_access and not op.regions and op.name not in ("rt.atomic_rmw", "rt.check_access"):
            if any(origins.of(each) & arguments for each in op.operands if points(each.type)):
                return False
            if op.name in ("ptr.load", "ptr.store") and UNKNOWN in origins.of(operand(op, "ptr")):
                return False
    return arguments <= control.marked_arguments(kernel, NO_ALIAS)


def _describe(index: int, ops: list[Operation]) -> Accumulator:
    (kind, type), *others = {(prop(op, "operation"), op.results[0].type) for op in ops}
    if others or types.bits(type) < 32:
        return Accumulator(index)
    combiner, function = _COMBINERS[kind]
    dtype = f"{'f' if kind == 'fadd' else 'u' if kind[0] == 'u' else 'i'}{types.size(type)}"
    start = identity(combiner, type)
    assert start is not None
    return Accumulator(index, dtype, function, start)


def _unlock(op: Operation) -> None:
    b, (pointer, value, mask) = Builder.at(op), op.operands
    narrow = value.type if types.is_narrow_float(value.type) else None
    with b.when(mask):
        operands = [pointer, Term(b, value).bits().value if narrow else value]
        b.op("rt.update", operands, combiner=_COMBINERS[prop(op, "operation")][0], narrow=narrow)
    erase(op)
