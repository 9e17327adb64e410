"""Gives a kernel the entry point of `runtime.abi`: a loop over programs, with its checks spelled out.

func @kernel(%X, %n) { body }   ->   func @run(%frame, %arena, %begin, %end) -> i64 {
                                       %X, %n = load from %frame; test the assumptions
                                       for %program in %begin .. %end { body }
                                     }
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from lowtide.codegen.costs import total_cost
from lowtide.dialects import control, ptr, rt, types
from lowtide.dialects.arith import constant
from lowtide.dialects.core import (
    Block,
    ModuleOp,
    Operation,
    Type,
    Value,
    body,
    body_ops,
    erase,
    position,
    terminator,
    walk,
)
from lowtide.dialects.spec import operand, prop
from lowtide.frontends.triton.addresses.origins import Origins
from lowtide.frontends.triton.to_llvm.polls import mark_long_loops
from lowtide.frontends.triton.to_loops.effects import may_wait
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.functions import add_function
from lowtide.rewrite.passes import Context
from lowtide.rewrite.rules import Outcome, Rules, rewrite_each
from lowtide.runtime.abi import ENTRY, Arena, Frame, Site, Slot, grid_order


@dataclass
class _Launch:
    context: Context
    frame: Value
    arena: Value
    grid: list[Value] = field(default_factory=list)
    program: list[Value] = field(default_factory=list)
    prologue: Builder | None = None

    def exit_unless(self, b: Builder, condition: Value, site: Site, details: Sequence[Value] = ()) -> None:
        if not constant(condition):
            status, report = self.context.status_of(site), b.advance(self.arena, Arena.DETAILS)
            b.op("rt.exit_unless", [condition, report, details], status=status)


rules = Rules[_Launch]()


def describe_kernel(module: ModuleOp, context: Context) -> None:
    """Records what the launcher needs to know, while the loops are still simple."""
    (kernel,) = control.functions(module)
    context.work = total_cost(body(kernel), context.target.lanes)
    origins = Origins(kernel)
    context.written = origins.written_arguments()
    atomics = walk(kernel, *rt.ATOMICS, "rt.update")
    context.atomic = frozenset[int]().union(*(origins.of(operand(op, "ptr")) for op in atomics))
    context.may_wait = may_wait(kernel)
    mark_long_loops(kernel, context.target.lanes)


def rt_to_llvm(module: ModuleOp, context: Context) -> None:
    (kernel,) = control.functions(module)
    entry = Block(arg_types=[ptr.POINTER, ptr.POINTER, types.index, types.index])
    frame, arena, begin, end = entry.args
    b, launch = Builder(entry, None, kernel.location), _Launch(context, frame, arena)

    for argument in body(kernel).args:
        if argument.uses:
            argument.replace_all_uses_with(_argument(b, frame, argument.index, argument.type))
    order = grid_order(context.fastest_axis)
    sizes = [_field(b, frame, Frame.GRID + 8 * axis, types.index) for axis in order]
    grid = [b.cast(size, types.i32) for size in sizes]
    launch.grid = [grid[order.index(axis)] for axis in range(3)]
    rest = b.apply("arith.divui", begin, sizes[0])
    first = [
        b.apply("arith.remui", begin, sizes[0]),
        b.apply("arith.remui", rest, sizes[1]),
        b.apply("arith.divui", rest, sizes[1]),
    ]
    first = [b.cast(each, types.i32) for each in first]

    ops = body_ops(body(kernel))
    split = max((n + 1 for n, op in enumerate(ops) if op.name == "rt.require"), default=0)
    b.move(*ops[:split])
    with b.loop(begin, end, 1, first) as loop:
        b.op("ptr.store", [loop.index, b.advance(arena, Arena.PROGRAM)])
        b.move(*ops[split:])
        launch.program = [loop.carried[order.index(axis)] for axis in range(3)]
        loop.next = _next_program(b, loop.carried, grid)
    rt.mark_long(terminator(entry), max(context.work, 1))
    b.op("func.return", [b.constant(0, types.i64)])

    erase(terminator(body(kernel)))
    function = add_function(Builder.at(kernel), ENTRY, entry)
    control.mark_arguments(function, [0], "llvm.noalias")
    erase(kernel)
    launch.prologue = Builder.after(frame)
    rewrite_each(walk(function), rules, launch)


def _field(b: Builder, record: Value, offset: int, type: Type) -> Value:
    return b.value("ptr.load", [b.advance(record, offset)], type)


def _argument(b: Builder, frame: Value, index: int, type: Type) -> Value:
    stored = types.f64 if types.is_float(type) else types.i64 if types.is_integer(type) else type
    value = _field(b, frame, Frame.SLOTS + index * Slot.SIZE, stored)
    if types.same(stored, type):
        return value
    return b.convert("arith.truncf", value, type) if types.is_float(type) else b.cast(value, type)


def _next_program(b: Builder, program: Sequence[Value], grid: Sequence[Value]) -> list[Value]:
    """Returns the ids of the next program in the grid, with the first varying fastest."""
    following, carry = [], b.constant(1, types.i1)
    for index, size in zip(program, grid):
        index = b.add(index, b.cast(carry, types.i32, signed=False))
        carry = b.compare("eq", index, size)
        following.append(b.select(carry, 0, index))
    return following


@rules.on("rt.program_id", "rt.num_programs")
def grid_id(b: Builder, op: Operation, launch: _Launch) -> Outcome:
    return (launch.program if op.name == "rt.program_id" else launch.grid)[int(prop(op, "axis"))]


@rules.on("rt.arena")
def arena(b: Builder, op: Operation, launch: _Launch) -> Outcome:
    return b.advance(launch.arena, Arena.SCRATCH)


def _storage(b: Builder, launch: _Launch, origin: Value) -> list[Value]:
    if (known := constant(origin)) is not None and launch.prologue:
        b = launch.prologue
        origin = b.index(int(known))
    slot, type = b.add(b.mul(b.index(origin), Slot.SIZE), Frame.SLOTS), types.like(origin.type, types.i64)
    fields = [b.advance(launch.frame, b.add(slot, offset)) for offset in (Slot.STORAGE, Slot.STORAGE_SIZE)]
    if types.is_vector(type):  # An origin in a lane that is masked off is still a real one.
        return [
            b.value("ptr.gather", [each, b.constant(1, types.like(type, types.i1)), b.zero(type)], type)
            for each in fields
        ]
    return [b.value("ptr.load", [each], type) for each in fields]


@rules.on("rt.storage")
def storage(b: Builder, op: Operation, launch: _Launch) -> Outcome:
    return _storage(b, launch, operand(op, "origin"))


def _first_bad(b: Builder, bad: Value, details: Sequence[Value]) -> tuple[Value, Sequence[Value]]:
    """Returns whether every lane passes a check, and the details of the first lane that fails it."""
    if not types.is_vector(bad.type):
        return b.negate(bad), details
    lanes = types.count(bad.type)
    packed = b.lane(b.value("vector.bitcast", [bad], types.vector(1, types.integer(lanes))), 0)
    lane = b.apply("arith.andi", b.cast(b.apply("math.cttz", packed), types.index, signed=False), lanes - 1)
    return b.compare("eq", packed, 0), [b.lane(each, lane) if types.is_vector(each.type) else each for each in details]


@rules.on("rt.check_access")
def check_access(b: Builder, op: Operation, launch: _Launch) -> Outcome:
    pointer, origin, mask = op.operands
    address = b.convert("rt.to_address", pointer, types.i64)
    start, size = _storage(b, launch, origin)
    starts = b.max(b.sub(size, prop(op, "size") - 1), 0)  # The number of offsets at which an element still fits.
    ok, details = _first_bad(b, b.all(mask, b.compare("uge", b.sub(address, start), starts)), [origin, address])
    site = Site("access", prop(op, "access"), position(op))
    launch.exit_unless(b, ok, site, [b.cast(detail, types.i64) for detail in details])
    return []


@rules.on("rt.assert")
def assertion(b: Builder, op: Operation, launch: _Launch) -> Outcome:
    launch.exit_unless(
        b,
        _first_bad(b, b.negate(operand(op, "condition")), [])[0],
        Site("assertion", prop(op, "message"), position(op)),
    )
    return []


@rules.on("rt.require")
def assumption(b: Builder, op: Operation, launch: _Launch) -> Outcome:
    launch.exit_unless(b, operand(op, "condition"), Site("assumption", prop(op, "assumption")))
    return []


@rules.on("rt.clock")
def clock(b: Builder, op: Operation, launch: _Launch) -> Outcome:
    now = b.advance(launch.arena, Arena.DETAILS)
    b.op("llvm.call", [[b.constant(time.CLOCK_MONOTONIC, types.i32), now]], callee="clock_gettime")
    return b.add(b.mul(_field(b, now, 0, types.i64), 10**9), _field(b, now, 8, types.i64))
