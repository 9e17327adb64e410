"""Puts a check before every access, naming the argument that its pointer came from.

    tt.load %p, %mask   ->   rt.check_access "load", %p in %origin if %mask
                             tt.load %p, %mask

The origin is nearly always a constant. Where a pointer may come from several arguments, a shadow
value follows it through the same selects, rearrangements, branches and loops.
"""

from lowtide.dialects import control, tt, types
from lowtide.dialects.core import ModuleOp, Value, producer, walk
from lowtide.dialects.spec import operand, optional
from lowtide.frontends.triton.addresses.origins import UNKNOWN, Origins
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.passes import Context

_KEEP_ORIGIN = ("tt.addptr", "tt.bitcast")
_MOVE_ELEMENTS = ("arith.select", "tt.splat", "tt.unsplat", "tt.cat", "tt.join", "tt.split", "tt.gather")


def insert_bounds_checks(module: ModuleOp, context: Context) -> None:
    if not context.checks:
        return
    for function in control.functions(module):
        shadows = OriginValues(Origins(function))
        for op in walk(function, *tt.ACCESSES):
            b, pointer = Builder.at(op), operand(op, "ptr")
            mask = optional(op, "mask") or b.constant(1, types.like(pointer.type, types.i1))
            size = types.size(tt.pointee(pointer.type))
            b.op("rt.check_access", [pointer, shadows.of(pointer), mask], access=tt.ACCESSES[op.name], size=size)


class OriginValues:
    def __init__(self, origins: Origins) -> None:
        self._origins = origins
        self._known: dict[Value, Value] = {}

    def of(self, pointer: Value) -> Value:
        """Returns the number of the argument that each element of `pointer` came from."""
        while op := producer(pointer, *_KEEP_ORIGIN):
            pointer = op.operands[0]
        if pointer not in self._known:
            self._make(pointer)
        return self._known[pointer]

    def _make(self, pointer: Value) -> None:
        type, origins = types.like(pointer.type, types.i32), self._origins.of(pointer)
        op, channel = producer(pointer, *_MOVE_ELEMENTS, *tt.REARRANGEMENTS), control.channel_of(pointer)
        if len(origins) > 1 and op:
            operands = [self.of(each) if tt.is_pointer(each.type) else each for each in op.operands]
            self._known.update(zip(op.results, Builder.at(op).remake(op, operands, [type] * len(op.results))))
        elif len(origins) > 1 and channel:
            shadow = control.add_channel(channel, type, pointer)
            self._known.update(zip(channel.outputs, shadow.outputs))
            for (user, index), source in zip(shadow.inputs, channel.sources):
                user.operands[index] = self.of(source)
        else:
            self._known[pointer] = Builder.after(pointer).constant(min(origins) if len(origins) == 1 else UNKNOWN, type)
