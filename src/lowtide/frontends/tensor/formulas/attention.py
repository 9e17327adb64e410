"""Reads a `flow.attention` as formulas: an element of each input, in terms of loops that all of them share."""

from dataclasses import dataclass, replace

from lowtide.dialects import attention, types
from lowtide.dialects.core import Operation
from lowtide.frontends.tensor.formulas.loops import Loops
from lowtide.frontends.tensor.formulas.nodes import ONE, ZERO, Formula, loop
from lowtide.frontends.tensor.formulas.reader import Reader
from lowtide.frontends.tensor.formulas.stages import Stage


@dataclass(frozen=True)
class AttentionFormulas:
    op: Operation
    batch: Loops
    group: Loops
    """These are the loops of the batch along which the keys and values are shared."""
    axes: dict[str, Formula]
    """This has a loop for each letter in `attention.AXES`."""
    inputs: dict[str, Formula]

    def loops(self, name: str) -> Loops:
        """Returns the loops along an operand's axes. It has none for a group that shares it."""
        batch = (each for each in self.batch if not (attention.is_per_key(name) and each in self.group))
        return *batch, *(self.axes[letter] for letter in attention.AXES[name])

    def refined(self) -> tuple["AttentionFormulas", dict[Formula, Formula]]:
        """Splits the batch so that keys which were repeated for several heads are shared by a group instead.

        It also returns the new loops in terms of the old. The gradient of repeated keys is one for each repeat.
        """
        stage, origins = Stage(self.batch, tuple(self.inputs.values())).refined()
        inputs = dict(zip(self.inputs, stage.values))
        if attention.is_backward(self.op):
            group = [each for each in stage.loops if any(map(origins[each].uses, self.group))]
        else:
            group = [each for each in stage.loops if not (inputs["key"].uses(each) or inputs["value"].uses(each))]
        return replace(self, batch=stage.loops, group=tuple(group), inputs=inputs), origins


def read_attention(op: Operation, reader: Reader) -> AttentionFormulas:
    values = attention.inputs(op)
    tensors = {name: reader.tensor(value) for name, value in values.items()}
    (*outer, m, d), (*shared, n, _), (*_, e) = (reader.shape(values[name]) for name in ("query", "key", "value"))
    batch, axes = tuple(map(loop, outer)), dict(zip("mnde", map(loop, (m, n, d, e))))
    inputs = {}
    for name, tensor in tensors.items():
        pairs = zip((*batch, *map(axes.__getitem__, attention.AXES[name])), types.shape(values[name].type))
        inputs[name] = tensor.at([ZERO if size == 1 else each for each, size in pairs])
    return AttentionFormulas(op, batch, tuple(x for x, size in zip(batch, shared) if size is ONE), axes, inputs)
