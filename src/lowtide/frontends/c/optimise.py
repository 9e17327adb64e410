"""The pass `optimise-nests` models, schedules and emits each nest, or says why it is better left alone."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from threading import Lock

import islpy as isl

from lowtide.dialects import control, llvm_types, ptr
from lowtide.dialects.core import Block, ModuleOp, Operation, body, position
from lowtide.dialects.spec import prop
from lowtide.frontends.c.emit import checks, gates, inspectors
from lowtide.frontends.c.emit.emit import Emitter
from lowtide.frontends.c.emit.values import Evaluator, machine_type
from lowtide.frontends.c.model import costs
from lowtide.frontends.c.model.dependences import Dependences
from lowtide.frontends.c.model.extract import extract
from lowtide.frontends.c.model.model import Local, Nest, Unsupported
from lowtide.frontends.c.outcomes import GATE_SUFFIX, LOOPS_SUFFIX, left_alone
from lowtide.frontends.c.schedule import remarks
from lowtide.frontends.c.schedule.schedule import schedule
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.functions import add_function
from lowtide.rewrite.passes import Context, Remark

MAX_STATEMENTS, MAX_EFFORT = 40, 3_000_000
"""These limit the time for one nest. Effort is isl's own count of its steps, which no machine's speed changes."""
LIGHTEST_LOOP = 5
"""A single loop with fewer operations in an iteration is bound by memory, and is left to clang."""
_isl_lock = Lock()


@contextmanager
def limited_effort() -> Iterator[None]:
    with _isl_lock:
        isl.DEFAULT_CONTEXT.reset_operations()
        isl.DEFAULT_CONTEXT.set_max_operations(MAX_EFFORT)
        try:
            yield
        except isl.Error:
            if not _is_exhausted():
                raise
            raise Unsupported("its analysis takes too long") from None
        except RecursionError:
            raise Unsupported("an expression in it is too long") from None
        finally:
            isl.DEFAULT_CONTEXT.set_max_operations(0)


def _is_exhausted() -> bool:
    """Returns whether isl has run out of steps.

    It reports that as any kind of error, but every later call fails too.
    """
    try:
        isl.Set("{ : }")
    except isl.Error:
        return True
    return False


def optimise_nests(module: ModuleOp, context: Context) -> None:
    """Adds a gate and a function of new loops for each nest that gains, and a remark for each loop.

    The original function stays, since it runs whenever a run-time test fails. Each new function takes one more pointer:
    the gate's is to the credit, and the other's is to an i32 that gets any value for `errno`.
    """
    for function in control.functions(module):
        try:
            with limited_effort():
                blocks = _optimise(function, context)
        except Unsupported as reason:
            context.remarks.append(left_alone(position(function), str(reason), is_refusal=True))
            continue
        for suffix, block in blocks.items():
            add_function(Builder(body(module), None, function.location), prop(function, "sym_name") + suffix, block)


def _optimise(function: Operation, context: Context) -> dict[str, Block]:
    """Returns the body of each new function by the suffix of its name, or nothing if the nest would not gain."""
    nest = extract(function)
    _check_size(nest)
    inspectors.check_inspectable(nest)
    dependences = Dependences(nest)
    plan = schedule(nest, dependences, context.may_start_threads)
    changes = remarks.changes(plan)
    if (gain := gates.gain(nest, plan, remarks.is_restructured(changes))) is None:
        context.remarks += remarks.unchanged(nest, dependences, {}, "it is already in its best order")
        return {}
    if not gates.emit(gate := _begin(function, nest, gain.parameters), gain):
        context.remarks += remarks.unchanged(nest, dependences, {}, "it is too small to gain anything")
        return {}

    e = _begin(function, nest)
    with e.assuming(gain.condition):
        checks.check_ranges(e, nest)
        checks.check_arrays(e, nest, dependences.layouts)
        Emitter(e, context.target, e.b.block.args[-1]).emit(nest, plan)
    for each in (gate, e):
        each.b.op("func.return")
    context.remarks += [
        *(Remark(loop.position, ", ".join(texts)) for loop, texts in changes.items()),
        *(Remark(each, "unrolled") for each in nest.unrolled),
        *(Remark(place, "merged with the loop over its tile") for _, _, place in nest.untiled),
        *remarks.unchanged(nest, dependences, changes, "other loops of the nest get the threads and vectors"),
    ]
    return {GATE_SUFFIX: gate.b.block, LOOPS_SUFFIX: e.b.block}


def _begin(function: Operation, nest: Nest, wanted: Collection[str] | None = None) -> Evaluator:
    block = Block(arg_types=[*map(machine_type, body(function).arg_types), ptr.POINTER])
    e = Evaluator(Builder(block, None, function.location), dict(zip(body(function).args, block.args)))
    checks.evaluate_invariants(e, nest, wanted)
    return e


def _check_size(nest: Nest) -> None:
    statements = nest.statements
    if not any(each.depth for each in statements):
        raise Unsupported("it computes nothing")
    if len(statements) > MAX_STATEMENTS:
        raise Unsupported(f"it has more than {MAX_STATEMENTS} statements")
    for each in (*statements, *nest.exits):
        if each.depth and any(llvm_types.is_pointer(access.type) for access in each.accesses):
            raise Unsupported("{} copies or compares pointers", each.position)
        if any(isinstance(part, Local) for part in each.parts):
            raise Unsupported("{} uses the address of a local array", each.position)
        if each.is_opaque and not each.depth == 1 < max(other.depth for other in statements):
            raise Unsupported("{} calls a function through a pointer, other than after an inner loop", each.position)
    if max(each.depth for each in statements) == 1 and costs.operations(statements) < LIGHTEST_LOOP:
        raise Unsupported("it is already in its best order")
