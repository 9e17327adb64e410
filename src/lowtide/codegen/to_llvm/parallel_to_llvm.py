"""Gives the functions of a whole program a team of threads and a status, and outlines their parallel loops.

    func @f(%x) {                      func @f.task0(%frame, %arena, %begin, %end) -> status {
      rt.parallel %n { body }    ->      %x = load from the closure;  for %i in %begin .. %end { body }  }
    }                                  func @f.body(%team, %x) -> status { lowtide_parallel(%team, @f.task0, ..) }
                                       func @f(%threads, %x) -> status { lowtide_enter;  @f.body;  lowtide_leave }

Functions give their results through pointers. `backend.support.teams` has the other side.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, count

from lowtide.dialects import control, ptr, types
from lowtide.dialects.core import (
    ModuleOp,
    Operation,
    Type,
    Value,
    body,
    body_ops,
    free_operands,
    position,
    producer,
    terminator,
    walk,
)
from lowtide.dialects.llvm_types import allocation_size
from lowtide.dialects.spec import operand, prop, set_prop
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.functions import define_function
from lowtide.rewrite.passes import Context
from lowtide.rewrite.rules import Outcome, Rules, rewrite_each
from lowtide.runtime.abi import OUT_OF_MEMORY, Arena, Frame, Site, Team

STATUS = types.index


@dataclass(frozen=True)
class _Scope:
    context: Context
    function: Operation
    record: Value
    """The pointer to the team, or inside a task to its thread's arena."""
    numbers: "count[int]"
    is_task: bool = False


rules = Rules[_Scope]()


def parallel_to_llvm(module: ModuleOp, context: Context) -> None:
    numbers = count()
    for function in control.functions(module):
        team = body(function).insert_arg(ptr.POINTER, 0)
        end = terminator(body(function))
        end.operands = [Builder.at(end).index(0)]
        control.update_function_type(function)
        rewrite_each(walk(function, "rt.parallel"), rules, scope := _Scope(context, function, team, numbers))
        rewrite_each(walk(function), rules, scope)
        if prop(function, "sym_visibility") != "private":
            _add_entry(function, context)


def _call(b: Builder, name: str, arguments: Sequence[Value], *results: Type) -> Sequence[Value]:
    return b.op("llvm.call", [arguments], results, callee=name).results


def _is_null(b: Builder, pointer: Value) -> Value:
    return b.compare("eq", b.convert("rt.to_address", pointer, types.i64), 0)


def _add_entry(function: Operation, context: Context) -> None:
    name = prop(function, "sym_name")
    set_prop(function, "sym_name", f"{name}.body")
    set_prop(function, "sym_visibility", "private")

    def fill(b: Builder, threads: Value, *arguments: Value) -> list[Value]:
        (team,) = _call(b, "lowtide_enter", [threads, b.index(context.scratch)], ptr.POINTER)
        b.op("rt.exit_with", [b.select(_is_null(b, team), OUT_OF_MEMORY, 0)])
        (status,) = _call(b, f"{name}.body", [team, *arguments], STATUS)
        _call(b, "lowtide_leave", [team])
        return [status]

    define_function(Builder.at(function), name, body(function).arg_types, fill)


@rules.on("rt.parallel")
def outline(b: Builder, op: Operation, scope: _Scope) -> Outcome:
    outer = dict.fromkeys(value for inner in body_ops(body(op)) for value in free_operands(inner))
    needed = [value for value in outer if not op.is_ancestor(value.owner)]
    known = [each for value in needed if (each := producer(value, "arith.constant", "ub.poison"))]
    captured = [value for value in needed if value.owner not in known]
    *offsets, size = accumulate((-(-allocation_size(each.type) // 8) * 8 for each in captured), initial=0)

    def fill(task: Builder, frame: Value, arena: Value, begin: Value, end: Value) -> list[Value]:
        closure = task.value("ptr.load", [task.advance(frame, Frame.SLOTS)], ptr.POINTER)
        mapping = {
            value: task.value("ptr.load", [task.advance(closure, offset)], value.type, alignment=8)
            for value, offset in zip(captured, offsets)
        }
        for each in known:
            task.clone(each, mapping)
        task.op("ptr.store", [begin, task.advance(arena, Arena.PROGRAM)])
        with task.loop(begin, end) as loop:
            body(op).args[0].replace_all_uses_with(loop.index)
            task.move(*body_ops(body(op)))
        for inner in walk(task.block):
            if any(each in mapping for each in inner.operands):
                inner.operands = [mapping.get(each, each) for each in inner.operands]
        return [task.index(0)]

    name = f"{prop(scope.function, 'sym_name')}.task{next(scope.numbers)}"
    task = define_function(Builder.at(scope.function), name, [ptr.POINTER] * 2 + [types.index] * 2, fill, "private")
    rewrite_each(walk(task), rules, _Scope(scope.context, task, body(task).args[1], scope.numbers, is_task=True))
    top = Builder.after(scope.record)
    closure = top.value("llvm.alloca", [top.index(size // 8)], ptr.POINTER, elem_type=types.i64)
    for value, offset in zip(captured, offsets):
        b.op("ptr.store", [value, b.advance(closure, offset)], alignment=8)
    address = b.value("llvm.mlir.addressof", [], ptr.POINTER, global_name=name)
    b.op("rt.exit_with", _call(b, "lowtide_parallel", [scope.record, address, closure, *op.operands], STATUS))
    return []


@rules.on("rt.arena")
def arena(b: Builder, op: Operation, scope: _Scope) -> Outcome:
    """Outside a task, the calling thread uses the team's first arena."""
    own = scope.record if scope.is_task else b.value("ptr.load", [b.advance(scope.record, Frame.ARENAS)], ptr.POINTER)
    return b.advance(own, Arena.SCRATCH)


@rules.on("rt.threads")
def threads(b: Builder, op: Operation, scope: _Scope) -> Outcome:
    return b.value("ptr.load", [b.advance(scope.record, Team.THREADS)], types.index)


@rules.on("func.call")
def call(b: Builder, op: Operation, scope: _Scope) -> Outcome:
    b.op("rt.exit_with", _call(b, prop(op, "callee"), [scope.record, *op.operands], STATUS))
    return []


@rules.on("rt.assert")
def assertion(b: Builder, op: Operation, scope: _Scope) -> Outcome:
    holds, status = (
        operand(op, "condition"),
        scope.context.status_of(Site("assertion", prop(op, "message"), position(op))),
    )
    if types.is_vector(holds.type):
        holds = b.value("vector.reduction", [holds], types.i1, kind="and")
    b.op("rt.exit_unless", [holds, scope.record, []], status=status)
    return []


def _or_out_of_memory(b: Builder, memory: Value, scope: _Scope) -> Value:
    b.op("rt.exit_unless", [b.negate(_is_null(b, memory)), scope.record, []], status=OUT_OF_MEMORY)
    return memory


@rules.on("rt.allocate")
def allocate(b: Builder, op: Operation, scope: _Scope) -> Outcome:
    return _or_out_of_memory(
        b, _call(b, "lowtide_allocate", [scope.record, operand(op, "bytes")], ptr.POINTER)[0], scope
    )


@rules.on("rt.release", "rt.give_away")
def release(b: Builder, op: Operation, scope: _Scope) -> Outcome:
    (given,) = _call(b, "lowtide_release", [scope.record, operand(op, "ptr"), b.index(len(op.results))], ptr.POINTER)
    return _or_out_of_memory(b, given, scope) if op.results else []
