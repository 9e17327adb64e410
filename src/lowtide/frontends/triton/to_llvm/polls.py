"""Gives the loops of a kernel that may run for long a way out, for Ctrl-C.

A poll is a load and a branch. A loop whose body is expensive polls in every iteration. Any other `for` loop stays as
it is, and runs a strip at a time:

    for i in a .. b { body }    ->    while top < b { end = min(top + strip, b);  for i in top .. end { body };  poll }

The loop over programs is one of these loops.
"""

from lowtide.codegen.costs import UNBOUNDED, total_cost, trips
from lowtide.dialects import control, ptr, rt, types
from lowtide.dialects.core import ModuleOp, Operation, Value, body, terminator, walk
from lowtide.dialects.spec import operand, prop
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.passes import Context
from lowtide.runtime.abi import ABANDONED, INTERRUPTED, NEVER, POLL_WORK, Arena, Frame

EXPENSIVE = 512
"""A poll adds less than half a percent to an iteration that costs at least this much."""


def mark_long_loops(kernel: Operation, lanes: int) -> None:
    """Marks the user's loops. The compiler's own count in `index`, and are no longer than a block."""
    for loop in walk(kernel, *control.LOOPS):
        if loop.name == "scf.while":
            rt.mark_long(loop, UNBOUNDED)
        elif not types.is_index(operand(loop, "lower").type):
            once = max(total_cost(body(loop), lanes), 1)
            if once * trips(loop, lanes) >= POLL_WORK:
                rt.mark_long(loop, once)


def insert_polls(module: ModuleOp, context: Context) -> None:
    (function,) = control.functions(module)
    frame = body(function).args[0]
    for loop in walk(function, *control.LOOPS):  # Outer loops come first, so that no poll is taken for a wait.
        if (cost := rt.iteration_cost(loop)) is None:
            continue
        if loop.name == "scf.while":
            _poll_while(loop, frame)
        elif cost >= EXPENSIVE or types.bits(operand(loop, "lower").type) < 32:
            _poll(Builder.at(terminator(body(loop))), frame)
        else:
            _cut_into_strips(loop, POLL_WORK // cost, frame)


def _poll(b: Builder, frame: Value, *, stops_for_failures: bool = False) -> None:
    arenas = b.value("ptr.load", [b.advance(frame, Frame.ARENAS)], ptr.POINTER)
    stop = b.value("llvm.load", [b.advance(arenas, Arena.STOP)], types.i64, ordering="monotonic", alignment=8)
    goes_on = b.compare("eq", stop, NEVER) if stops_for_failures else b.compare("ne", stop, INTERRUPTED)
    b.op("rt.exit_unless", [goes_on, arenas, []], status=ABANDONED)


def _poll_while(loop: Operation, frame: Value) -> None:
    """A loop that waits also ends if any program fails, since that one may hold the lock."""
    waits = any(prop(inner, "volatile_") or prop(inner, "ordering") for inner in walk(loop))
    _poll(b := Builder.at(terminator(body(loop, 1))), frame, stops_for_failures=waits)
    if waits:  # The thread that it waits for may need this core.
        b.op("llvm.call", callee="sched_yield")


def _cut_into_strips(loop: Operation, length: int, frame: Value) -> None:
    b, (start, stop, step, *initial) = Builder.at(loop), loop.operands
    uses = [[*result.uses] for result in loop.results]
    fits = b.compare("ult", step, 2 ** (types.bits(step.type) - 1) // length)
    span = b.select(fits, b.mul(step, length), -1)  # With a larger step, the whole loop is at most two strips long.

    def strip(top: Value, *carried: Value) -> list[Value]:
        end = b.add(top, b.apply("arith.minui", b.sub(stop, top), span))
        loop.operands = [top, end, step, *carried]
        b.move(loop)
        _poll(b, frame)
        return [end, *loop.results]

    b.before = loop.next_op
    _, *results = b.repeat([start, *initial], lambda top, *_: b.compare("slt", top, stop), strip)
    for result, old in zip(results, uses):
        for use in old:
            use.operation.operands[use.index] = result
