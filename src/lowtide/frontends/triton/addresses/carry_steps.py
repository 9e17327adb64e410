"""Makes a loop carry one number instead of a block that moves by a uniform step.

    for ... iter_args(p = p0):            for ... iter_args(moved = 0):
      load p                        ->      load p0 + splat(moved)
      yield p + splat(s)                    yield moved + s

Address analysis then never has to look through a loop. Branches that end in different steps from one
block get the same treatment.
"""

from collections.abc import Sequence

from lowtide.dialects import control, tt, types
from lowtide.dialects.control import Channel
from lowtide.dialects.core import ModuleOp, Operation, Type, Value, is_inside, producer, walk
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.passes import Context
from lowtide.rewrite.static_tensors import is_uniform, uniform_element

Steps = list[tuple[Value, int]]
"""Each step is a uniform tensor, with 1 if it is added and -1 if it is subtracted."""


def carry_steps(module: ModuleOp, context: Context) -> None:
    for op in reversed(walk(module, *control.STRUCTURED)):  # Inner ops first: their results become plain sums.
        for channels in _candidates(op):
            _carry(op, channels)


def _candidates(op: Operation) -> list[list[Channel]]:
    """Returns the sets of channels that each carry one block. A `while` needs two: into its test and out of it."""
    channels = [each for each in control.channels(op) if _is_addressing(each.outputs[0].type)]
    if op.name != "scf.while":
        return [[channel] for channel in channels]
    return [[a, b] for a in channels for b in channels if a.inputs[0][0] is op and b.sources == [a.outputs[0]]]


def _is_addressing(type: Type) -> bool:
    return types.is_tensor(type) and not types.is_float(type) and not types.is_bool(type)


def _peel(value: Value, stops: Sequence[Value], op: Operation) -> tuple[Value, Steps]:
    """Takes uniform steps off a value until it is one of `stops`, or comes from outside `op`."""
    steps: Steps = []
    while value not in stops and is_inside(value, op):
        step = producer(value, "tt.addptr", "arith.addi", "arith.subi")
        if step is None:
            break
        left, right = step.operands
        if is_uniform(right):
            steps.append((right, -1 if step.name == "arith.subi" else 1))
            value = left
        elif step.name == "arith.addi" and is_uniform(left):
            steps.append((left, 1))
            value = right
        else:
            break
    return value, steps


def _carry(op: Operation, channels: list[Channel]) -> None:
    outputs = [value for channel in channels for value in channel.outputs]
    peeled = [[_peel(source, outputs, op) for source in channel.sources] for channel in channels]
    starts = {start for sources in peeled for start, _ in sources if start not in outputs}
    if len(starts) != 1 or is_inside(start := starts.pop(), op):
        return
    is_pointer = tt.is_pointer(start.type)
    type = types.i64 if is_pointer else types.element(start.type)
    zero = Builder.at(op).constant(0, type)
    added = [control.add_channel(channel, type, zero) for channel in channels]
    moved = dict(zip(outputs, (value for channel in added for value in channel.outputs)))
    for channel, sources in zip(added, peeled):
        for (user, index), (origin, steps) in zip(channel.inputs, sources):
            b, total = Builder.at(user), moved.get(origin, zero)
            for step, sign in steps:
                total = (b.add if sign > 0 else b.sub)(total, b.cast(uniform_element(b, step), type))
            user.operands[index] = total
    for old, distance in moved.items():
        b = Builder.after(distance)
        spread = b.value("tt.splat", [distance], types.like(start.type, type))
        old.replace_all_uses_with(b.value("tt.addptr" if is_pointer else "arith.addi", [start, spread], start.type))
    # The old channels now have no users, and canonicalization drops them.
