"""Optimises one nest, or says why it is better left alone."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Lock

import islpy as isl

from lowtide.dialects import llvm_types, ptr
from lowtide.dialects.arith import constant
from lowtide.dialects.core import Block, Operation, body
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.passes import Remark
from lowtide.target import Target
from lowtide.transforms.polyhedral import checks, costs, remarks, sets
from lowtide.transforms.polyhedral.dependences import Dependences
from lowtide.transforms.polyhedral.emit import Emitter, amount
from lowtide.transforms.polyhedral.extract import extract
from lowtide.transforms.polyhedral.model import Local, Nest, Unsupported
from lowtide.transforms.polyhedral.plan import For, Node, Strips, Work
from lowtide.transforms.polyhedral.schedule import schedule
from lowtide.transforms.polyhedral.values import Evaluator, machine_type

MAX_STATEMENTS, MAX_EFFORT = 40, 6_000_000
"""Effort is isl's own count of its steps, so the result does not depend on the machine's speed."""
WORTH_RESTRUCTURING, WORTH_THREADS = 30_000, 400_000
"""In scalar operations: of the whole nest, and of one loop on threads."""
LIGHTEST_LOOP = 5
"""A single loop that does less in an iteration is only moving memory."""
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
    """isl reports its limit as all kinds of errors, but from then on every call fails."""
    try:
        isl.Set("{ : }")
    except isl.Error:
        return True
    return False


@dataclass(frozen=True)
class Outcome:
    missed: Sequence[Remark]
    done: Sequence[Remark] = ()
    gate: Block | None = None
    """The body of a function that stops at an `rt.assert` if the nest is too small to gain."""
    code: Block | None = None
    """The new nest, for when the gate has passed. It too may stop at an `rt.assert`, before it writes anything."""


def optimise(function: Operation, target: Target) -> Outcome:
    """The new functions have one more argument: a pointer to an i32, where they leave a value for `errno`, if any."""
    with limited_effort():
        nest = extract(function)
        _check_size(nest)
        dependences = Dependences(nest)
        plan = schedule(nest, dependences)
        changes = remarks.changes(plan)
        if (gain := _gain(nest, plan, remarks.is_restructured(changes))) is None:
            return Outcome(remarks.unchanged(nest, dependences, {}, "it is already in its best order"))

        gate = _begin(function, nest)
        checks.require(gate, gate.holds(gain.condition), "there is work to do")
        with gate.assuming(gain.condition):
            if constant(is_worthwhile := gate.b.compare("sge", amount(gate, gain.work), gain.least)) == 0:
                return Outcome(remarks.unchanged(nest, dependences, {}, "it is too small to gain anything"))
        checks.require(gate, is_worthwhile, "there is enough work")

        e = _begin(function, nest)
        with e.assuming(gain.condition):
            checks.check_ranges(e, nest)
            checks.check_arrays(e, nest, dependences.layouts)
            Emitter(e, target, e.b.block.args[-1]).emit(nest, plan)
        missed = remarks.unchanged(nest, dependences, changes, "other loops of the nest get the threads and vectors")
    for each in (gate, e):
        each.b.op("func.return")
    done = [Remark(loop.position, ", ".join(texts)) for loop, texts in changes.items()]
    return Outcome(missed, [*done, *(Remark(each, "unrolled") for each in nest.unrolled)], gate.b.block, e.b.block)


def _begin(function: Operation, nest: Nest) -> Evaluator:
    block = Block(arg_types=[*map(machine_type, body(function).arg_types), ptr.POINTER])
    e = Evaluator(Builder(block, None, function.location), dict(zip(body(function).args, block.args)))
    checks.evaluate_invariants(e, nest)
    return e


def _check_size(nest: Nest) -> None:
    statements = nest.statements
    if not any(each.depth for each in statements):
        raise Unsupported("it computes nothing")
    if len(statements) > MAX_STATEMENTS:
        raise Unsupported(f"it has more than {MAX_STATEMENTS} statements")
    if any(llvm_types.is_pointer(access.type) for each in statements for access in each.accesses):
        raise Unsupported("it reads or writes pointers")
    if any(isinstance(part, Local) for each in statements for part in each.parts):
        raise Unsupported("it uses the address of an array that it declares")
    if max(each.depth for each in statements) == 1 and costs.operations(statements) < LIGHTEST_LOOP:
        raise Unsupported("it is already in its best order")


@dataclass(frozen=True)
class _Gain:
    condition: isl.Set
    """That the deepest statements run at all."""
    work: Work
    least: int


def _gain(nest: Nest, plan: Sequence[Node], is_restructured: bool) -> _Gain | None:
    """What the gain over LLVM's own loops grows with."""
    domains = {each: points for each in nest.statements if not (points := sets.domain(each.scope)).is_empty()}
    depth = max((each.depth for each in domains), default=0)
    deepest = {each: points for each, points in domains.items() if each.depth == depth}
    nodes = (n for top in plan for n in top.walk() if deepest.keys() & n.statements)
    shared = max((len(n.threads.lines) for n in nodes if isinstance(n, For | Strips) and n.threads), default=0)
    if not depth or not (is_restructured or shared):
        return None
    points, first = sets.union(deepest.values()), 0 if is_restructured else depth - shared
    work = Work([sets.axis(points, n) for n in range(first, depth)], costs.operations(deepest))
    return _Gain(points.params(), work, WORTH_RESTRUCTURING if is_restructured else WORTH_THREADS)
