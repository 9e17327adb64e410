"""Takes a value apart into several, and lets the parts follow it through selects, branches and loops."""

from collections.abc import Callable, Sequence

from lowtide.dialects import control
from lowtide.dialects.core import Operation, Type, Value, erase, producer, walk
from lowtide.dialects.spec import Effect, operand, own_effect
from lowtide.rewrite.builder import Builder


def incoming_values(value: Value) -> Sequence[Value]:
    """Returns the values that a select or an `scf` op chooses among to give this one."""
    if (select := producer(value, "arith.select")) and operand(select, "condition").type.name != "tensor":
        return tuple(select.operands)[1:]
    channel = control.channel_of(value)
    return channel.sources if channel else ()


class Shadows:
    def __init__(self, parts: Callable[[Value], Sequence[Value]], kinds: Callable[[Value], Sequence[Type]]) -> None:
        """Takes `parts`, which splits a value that has no incoming_values, and `kinds`, which returns the types of a
        value's parts.
        """
        self._parts, self._kinds = parts, kinds
        self._known: dict[Value, Sequence[Value]] = {}

    def of(self, value: Value) -> Sequence[Value]:
        if value not in self._known:
            if channel := control.channel_of(value):
                self._carry(channel, value)
            elif sources := incoming_values(value):
                select = producer(value)
                assert select is not None
                b, pairs = Builder.at(select), zip(*map(self.of, sources))
                self._known[value] = [
                    b.value(select.name, [operand(select, "condition"), *pair], pair[0].type) for pair in pairs
                ]
            else:
                self._known[value] = self._parts(value)
        return self._known[value]

    def _carry(self, channel: control.Channel, value: Value) -> None:
        added = [control.add_channel(channel, type, value) for type in self._kinds(value)]
        for n, output in enumerate(channel.outputs):
            self._known[output] = [each.outputs[n] for each in added]
        for n, source in enumerate(channel.sources):
            for each, part in zip(added, self.of(source)):
                user, index = each.inputs[n]
                user.operands[index] = part


def sweep(root: Operation, is_old: Callable[[Type], bool]) -> None:
    """Drop the values of some types that only feed each other, even around loops."""
    channels = [each for op in walk(root, *control.STRUCTURED) for each in control.channels(op)]
    channels = [each for each in channels if is_old(each.outputs[0].type)]
    ops = [op for op in walk(root) if len(op.results) == 1 and not op.regions and is_old(op.results[0].type)]
    ops = [op for op in ops if own_effect(op) == Effect.NONE]
    needs: dict[Value, Sequence[Value]] = {op.results[0]: tuple(op.operands) for op in ops}
    needs |= {output: [*each.sources, *each.outputs] for each in channels for output in each.outputs}
    inner = {pair for each in channels for pair in each.inputs} | {
        (op, n) for op in ops for n in range(len(op.operands))
    }
    stack = [value for value in needs if any((use.operation, use.index) not in inner for use in value.uses)]
    while stack:
        stack += needs.pop(stack.pop(), ())
    dropped = [each for each in channels if each.outputs[0] in needs]
    control.cut_channels(dropped)
    dead = [op for op in ops if op.results[0] in needs]
    for op in dead:
        op.operands = []
    control.drop_outputs(dropped)
    for op in dead:
        erase(op)
