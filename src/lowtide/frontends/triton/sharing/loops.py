"""Finds a loop whose iterations are tied together only by counters and by totals that the loop itself never reads."""

from collections.abc import Sequence
from dataclasses import dataclass

from lowtide.dialects import control, rt, tt, types
from lowtide.dialects.core import Operation, Value, body, body_ops, is_inside, producer, users, walk
from lowtide.dialects.spec import Effect, effect, is_elementwise, is_terminator, operand, own_effect
from lowtide.rewrite.builder import Builder

LOADS, STORES = ("tt.load", "tts.load"), ("tt.store", "tts.store")
_CHECKS = ("rt.check_access", "rt.require")


@dataclass(frozen=True)
class Counter:
    """A carried number or pointer grows by the same step in every iteration."""

    argument: Value
    result: Value
    start: Value
    step: Value


@dataclass(frozen=True)
class Total:
    """A carried value is only combined with terms that do not depend on it."""

    argument: Value
    result: Value
    start: Value
    op: Operation


@dataclass(frozen=True)
class MainLoop:
    op: Operation
    counters: Sequence[Counter]
    totals: Sequence[Total]

    def count(self, b: Builder, known: dict[Value, Value]) -> Value:
        """Computes the number of iterations, if it is positive. `known` may have other values for the bounds."""
        start, stop, step = (b.cast(known.get(x, x), types.i64) for x in self.op.operands[:3])
        return b.add(b.div(b.sub(b.sub(stop, start), 1), step), 1)

    def at(self, b: Builder, number: Value, known: dict[Value, Value]) -> dict[Value, Value]:
        """Computes the loop's index and counters for the iteration with that number."""
        index = Counter(body(self.op).args[0], number, operand(self.op, "lower"), operand(self.op, "step"))
        found = {}
        for each in (index, *self.counters):
            start, step = (known.get(x, x) for x in (each.start, each.step))
            if tt.is_pointer(start.type):
                distance = b.mul(number, b.cast(step, types.i64))
                found[each.argument] = b.value("tt.addptr", [start, distance], start.type)
            else:
                found[each.argument] = b.add(start, b.mul(b.cast(number, start.type), step))
        return found


def main_loop(kernel: Operation) -> MainLoop | None:
    """Returns the kernel's first loop, if it stores, and if whatever comes before it may be repeated by each thread."""
    ops = body_ops(body(kernel))
    loop = next((op for op in ops if effect(op) == Effect.WRITE and op.name not in _CHECKS), None)
    if loop is None or loop.name != "scf.for" or not walk(loop, *STORES):
        return None
    if any(op.name in control.STRUCTURED for op in ops[: ops.index(loop)]):
        return None
    allowed = (*STORES, *_CHECKS, "scf.while")
    if any(own_effect(op) == Effect.WRITE and op.name not in allowed and not is_terminator(op) for op in walk(loop)):
        return None
    if walk(kernel, *rt.ATOMICS, *(name for name in tt.ACCESSES if "atomic" in name)):
        return None
    counters, totals = [], []
    for channel in control.channels(loop):
        (start, following), (argument, result) = channel.sources, channel.outputs
        op = producer(following)
        if op is None or op.parent_op() is not loop or list(op.operands).count(argument) != 1:
            return None
        if (step := _step(op, argument, loop)) is not None:
            counters.append(Counter(argument, result, start, step))
        elif _only_combines(op, argument):
            totals.append(Total(argument, result, start, op))
        else:
            return None
    return MainLoop(loop, counters, totals)


def _step(op: Operation, argument: Value, loop: Operation) -> Value | None:
    if op.name not in ("arith.addi", "tt.addptr") or types.is_tensor(argument.type):
        return None
    (step,) = (each for each in op.operands if each is not argument)
    is_fixed = not is_inside(step, loop) and not tt.is_pointer(step.type)
    return step if is_fixed else None


def _only_combines(op: Operation, argument: Value) -> bool:
    is_pure = is_elementwise(op) and own_effect(op) == Effect.NONE and len(op.results) == 1
    kinds = [each.type for each in op.operands]
    has_numbers = all(types.is_float(x) or (types.is_integer(x) and not types.is_bool(x)) for x in kinds)
    return is_pure and has_numbers and users(argument) == [op] and len(users(op.results[0])) == 1
