"""Describes a dispatch's attention to `codegen.attention`."""

import math

from lowtide.codegen.attention.backward import write_backward
from lowtide.codegen.attention.decoding import write_forward
from lowtide.codegen.attention.problem import Attention, Mask, Matrices, working_type
from lowtide.dialects import attention, types
from lowtide.dialects.core import Operation, Value
from lowtide.dialects.spec import prop
from lowtide.frontends.tensor.formulas.attention import read_attention
from lowtide.frontends.tensor.formulas.indices import count, digits, place, stride, substitute
from lowtide.frontends.tensor.formulas.nodes import ZERO, FlatBuffer, Formula, load, loop
from lowtide.frontends.tensor.formulas.reader import Reader
from lowtide.frontends.tensor.formulas.stages import TensorFormula
from lowtide.frontends.tensor.to_loops.kernel import DispatchWriter


class AttentionWriter:
    def __init__(self, op: Operation, reader: Reader) -> None:
        """Reads the op, and tells the reader of a buffer for each of its results."""
        self.formulas = a = read_attention(op, reader)
        self.scale, self.is_causal = float(prop(op, "scale").value.data), "causal" in op.properties
        self.write_loops = write_backward if attention.is_backward(op) else write_forward
        self.elements = dict(a.inputs)
        every = *a.batch, *a.axes.values()
        for (name, result), layout in zip(attention.outputs(op).items(), prop(op, "layouts")):
            loops = [every[number] for number in layout]
            buffer = FlatBuffer(types.element(result.type), count(loops))
            self.elements[name] = load(buffer, place(loops))
            reader.tensors[result] = TensorFormula.stored(buffer, [buffer.count])
        heads, rows = [each for each in a.batch if each not in a.group], [a.axes["m"], *a.group]
        self.head, self.row, self.key = loop(count(heads)), loop(count(rows)), a.axes["n"]
        self.digits = digits(self.head, heads) | digits(self.row, rows)

    def write(self, k: DispatchWriter) -> None:
        mask, others = self.elements.get("mask"), {name: x for name, x in self.elements.items() if name != "mask"}
        lengths = self.head.length, self.row.length, self.key.length, count(self.formulas.group)
        heads, rows, keys, group = map(k.length, lengths)
        operands = {name: self._matrices(k, name, x) for name, x in others.items() if x.data in k.pointers}
        given = self._mask(k, mask) if mask else None
        self.write_loops(
            k.b, Attention(heads, rows, keys, group, self.scale, self.is_causal, given, operands), k.target
        )

    def _matrices(self, k: DispatchWriter, name: str, x: Formula) -> Matrices:
        along = self.key if attention.is_per_key(name) else self.row
        columns = [self.formulas.axes[letter] for letter in attention.AXES[name][1:]]
        (address,) = substitute([x.address], self.digits | dict.fromkeys(columns, ZERO))

        def start(head: Value, row: Value) -> Value:
            with k.given({self.head: head, along: row}):
                return k.pointer(x.data, address)

        pitch = stride(address, along)
        return Matrices(x.type, count(columns).static or 0, start, k.length(pitch) if pitch else None)

    def _mask(self, k: DispatchWriter, formula: Formula) -> Mask:
        b, type = k.b, working_type(self.elements["query"].type)
        step = 1 if any(map(formula.uses, self.formulas.group)) else k.length(count(self.formulas.group))
        (formula,) = substitute([formula], self.digits)

        def element(head: Value, row: Value, key: Value) -> Value:
            with k.given({self.head: head, self.row: row, self.key: key}):
                x = k(formula)
            return b.select(x, b.zero(type), -math.inf) if types.is_bool(x.type) else b.resize(x, type)

        return Mask(element, step if formula.uses(self.row) else None)
