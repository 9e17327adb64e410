"""Gives every tensor of a function on memrefs a buffer of its own, which is freed at the end of its block.

    %y = math.exp %x : tensor<8xf32>   ->   %y = memref.alloc() : memref<8xf32>
                                            scf.for %i ... { memref.store (math.exp (memref.load %x[%i])), %y[%i] }

Nothing is fused and no buffer is reused, so the result is easy to trust: its use is to check what other passes print.
"""

from collections.abc import Callable, Sequence

from lowtide.dialects import control, linalg_named, types
from lowtide.dialects.arith import constant
from lowtide.dialects.core import (
    Block,
    ModuleOp,
    Operation,
    Type,
    Value,
    blocks,
    body,
    erase,
    position,
    replace,
    terminator,
    walk,
)
from lowtide.dialects.spec import SPECS, Index, is_elementwise, is_terminator, mixed, operand, optional, variadic
from lowtide.errors import Error, located
from lowtide.rewrite.addressing import kept_axes
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.dynamic_tensors import all_sizes, dynamic
from lowtide.rewrite.elements import scalar_op
from lowtide.rewrite.passes import Context
from lowtide.rewrite.rules import Declined, Outcome, Rules

Element = Callable[[list[Value]], Value]
"""Builds the element at some indices."""


def bufferize(module: ModuleOp, context: Context) -> None:
    for function in control.functions(module):
        if not any(map(_has_tensors, walk(function))):
            continue
        if len(blocks(function)) > 1 or any(map(types.is_tensor, body(function).arg_types)):
            problem = "beside memrefs, tensors can be used only inside a function of one block"
            raise Error(located(position(function), problem))
        _Buffers().convert(function)


def _has_tensors(op: Operation) -> bool:
    return any(map(types.is_tensor, (*op.operand_types, *op.result_types)))


class _Buffers:
    """Holds the row-major buffer of each tensor."""

    def __init__(self) -> None:
        self.of: dict[Value, Value] = {}
        self._replaced: list[Operation] = []
        self._allocated: list[Value] = []
        self._carried: list[list[control.Channel]] = []
        self._yields: dict[Operation, list[tuple[Value, Value]]] = {}
        """For each op that passes tensors into or out of a region, each tensor and the buffer that receives it."""

    def convert(self, function: Operation) -> None:
        self._visit(body(function))
        for channels in self._carried:
            control.cut_channels(channels)
        for op in reversed(self._replaced):
            erase(op)
        for channels in self._carried:
            control.drop_outputs(channels)
        for buffer in self._allocated:
            Builder.at(terminator(Builder.after(buffer).block)).op("memref.dealloc", [buffer])

    def allocate(self, b: Builder, type: Type, sizes: Sequence[Index]) -> Value:
        shape = types.shape(type)
        buffer = b.value("memref.alloc", [dynamic(b, type, sizes)], types.plain_memref(shape, types.element(type)))
        self._allocated.append(buffer)
        return buffer

    def generate(self, b: Builder, type: Type, sizes: Sequence[Index], element: Element) -> Value:
        buffer = self.allocate(b, type, sizes)
        with b.loops(sizes) as at:
            b.store(element(at), buffer, at)
        return buffer

    def copy(self, b: Builder, memref: Value) -> Value:
        return self.generate(b, memref.type, all_sizes(b, memref), lambda at: b.load(memref, at))

    def _visit(self, block: Block) -> None:
        for op in list(block.ops):
            if op.name in control.STRUCTURED:
                self._carry(op)
            elif is_terminator(op) and op in self._yields:
                self._pass_on(op)
            elif _has_tensors(op):
                self._replace(op)
            else:
                for inner in blocks(op):
                    self._visit(inner)

    def _replace(self, op: Operation) -> None:
        b = Builder.at(op)
        new = _elementwise(b, op, self) if _is_per_element(op) else rules.apply(b, op, self)
        if not isinstance(new, Sequence):
            raise Error(located(position(op), f"{op.name} cannot be run on these tensors in a function on memrefs"))
        for old, value in zip(op.results, new, strict=True):
            if types.is_tensor(old.type):
                self.of[old] = value
            else:
                old.replace_all_uses_with(value)
        self._replaced.append(op)

    def _carry(self, op: Operation) -> None:
        """Gives each tensor that an `scf` op carries a buffer outside the op, which its terminators fill."""
        channels = [each for each in control.channels(op) if types.is_tensor(each.outputs[0].type)]
        for channel in channels:
            if types.DYNAMIC in types.shape(type := channel.outputs[0].type):
                raise Error(located(position(op), f"{op.name} cannot carry {type} in a function on memrefs"))
            buffer = self.allocate(Builder.at(op), type, types.shape(type))
            self.of.update(dict.fromkeys(channel.outputs, buffer))
            for (user, _), source in zip(channel.inputs, channel.sources):
                self._yields.setdefault(user, []).append((source, buffer))
        self._carried.append(channels)
        self._pass_on(op)
        for block in blocks(op):
            self._visit(block)

    def _pass_on(self, op: Operation) -> None:
        """Copies all the tensors aside before it writes any, since a loop may swap them."""
        b = Builder.at(op)
        for aside, buffer in [(self.copy(b, self.of[tensor]), buffer) for tensor, buffer in self._yields.get(op, ())]:
            b.op("memref.copy", [aside, buffer])


rules = Rules[_Buffers]()


def _is_per_element(op: Operation) -> bool:
    return is_elementwise(op) or op.name in ("ptr.gather", "ptr.scatter")


def _elementwise(b: Builder, op: Operation, buffers: _Buffers) -> Sequence[Value]:
    sizes = all_sizes(b, next(buffers.of[each] for each in op.operands if each in buffers.of))
    outputs = [buffers.allocate(b, type, sizes) for type in op.result_types]
    with b.loops(sizes) as at:
        scalars = [b.load(buffers.of[each], at) if each in buffers.of else each for each in op.operands]
        for scalar, output in zip(scalar_op(b, op, scalars), outputs):
            b.store(scalar, output, at)
    return outputs


def _listed_sizes(op: Operation) -> list[Index]:
    """Returns the sizes of the result of an op that takes the dynamic ones as operands."""
    given = iter(variadic(op, "sizes"))
    return [next(given) if size == types.DYNAMIC else size for size in types.shape(op.results[0].type)]


@rules.on("tensor.empty", "bufferization.alloc_tensor")
def fresh(b: Builder, op: Operation, buffers: _Buffers) -> Outcome:
    if op.name == "bufferization.alloc_tensor" and (source := optional(op, "copy")):
        return buffers.of[source]  # A tensor's buffer does not change while the tensor is live.
    return buffers.allocate(b, op.results[0].type, _listed_sizes(op))


@rules.on("arith.constant", "ub.poison")
def uniform(b: Builder, op: Operation, buffers: _Buffers) -> Outcome:
    type, number = op.results[0].type, constant(op.results[0])
    if number is None and op.name == "arith.constant":
        return Declined("its elements differ")
    scalar = b.zero(types.element(type)) if number is None else b.constant(number, types.element(type))
    return buffers.generate(b, type, types.shape(type), lambda at: scalar)


@rules.on("tensor.splat")
def splat(b: Builder, op: Operation, buffers: _Buffers) -> Outcome:
    return buffers.generate(b, op.results[0].type, _listed_sizes(op), lambda at: operand(op, "value"))


@rules.on("bufferization.to_tensor")
def snapshot(b: Builder, op: Operation, buffers: _Buffers) -> Outcome:
    return buffers.copy(b, operand(op, "buffer"))


@rules.on("bufferization.materialize_in_destination")
def write(b: Builder, op: Operation, buffers: _Buffers) -> Outcome:
    return b.op("memref.copy", [buffers.of[operand(op, "source")], operand(op, "dest")]).results


@rules.on("tensor.extract")
def extract(b: Builder, op: Operation, buffers: _Buffers) -> Value:
    return b.load(buffers.of[operand(op, "source")], variadic(op, "indices"))


@rules.on("tensor.dim")
def size(b: Builder, op: Operation, buffers: _Buffers) -> Outcome:
    return b.value("memref.dim", [buffers.of[operand(op, "source")], operand(op, "axis")], types.index)


def _in_whole(b: Builder, op: Operation, part: Type, at: Sequence[Value]) -> list[Value]:
    """Returns where an element of a slice lies in the whole tensor."""
    kept, moves = dict(zip(kept_axes(op, part), at)), zip(mixed(op, "offsets"), mixed(op, "strides"))
    return [b.add(first, b.mul(kept.get(axis, 0), step)) for axis, (first, step) in enumerate(moves)]


@rules.on("tensor.extract_slice")
def extract_slice(b: Builder, op: Operation, buffers: _Buffers) -> Outcome:
    type, whole = op.results[0].type, buffers.of[operand(op, "source")]
    return buffers.generate(b, type, _listed_sizes(op), lambda at: b.load(whole, _in_whole(b, op, type, at)))


@rules.on("tensor.insert_slice")
def insert_slice(b: Builder, op: Operation, buffers: _Buffers) -> Outcome:
    part, whole = buffers.of[operand(op, "source")], buffers.copy(b, buffers.of[operand(op, "dest")])
    with b.loops(all_sizes(b, part)) as at:
        b.store(b.load(part, at), whole, _in_whole(b, op, part.type, at))
    return whole


@rules.on("tensor.pad")
def pad(b: Builder, op: Operation, buffers: _Buffers) -> Outcome:
    source, low = buffers.of[operand(op, "source")], mixed(op, "low")
    live = all_sizes(b, source)
    sizes = [b.add(b.add(before, n), after) for before, n, after in zip(low, live, mixed(op, "high"))]
    if any(map(_has_tensors, walk(op))):
        return Declined("its padding is read from a tensor")
    padded = buffers.generate(b, op.results[0].type, sizes, lambda at: b.inline(body(op), at)[0])
    with b.loops(live) as at:
        b.store(b.load(source, at), padded, [*map(b.add, at, low)])
    return padded


@rules.on("tensor.collapse_shape", "tensor.expand_shape")
def reshape(b: Builder, op: Operation, buffers: _Buffers) -> Outcome:
    if types.DYNAMIC in (shape := types.shape(op.results[0].type)):
        return Declined("its sizes are dynamic")
    return b.view(buffers.of[operand(op, "source")], 0, shape, types.row_major(shape))


@rules.on(*linalg_named.STRUCTURED_OPS)
def structured(b: Builder, op: Operation, buffers: _Buffers) -> Outcome:
    """Builds the same op on memrefs, writing into copies of its outputs."""
    outputs = [buffers.copy(b, buffers.of[each]) if each in buffers.of else each for each in linalg_named.outputs(op)]
    inputs = [buffers.of.get(each, each) for each in op.operands[: len(op.operands) - len(outputs)]]
    regions = [region.clone() for region in op.regions]
    new = SPECS[op.name].cls.create(
        operands=[*inputs, *outputs], properties=op.properties, regions=regions, location=op.location
    )
    for read in walk(b.insert(new), "tensor.extract"):
        replace(read, [Builder.at(read).load(buffers.of[operand(read, "source")], variadic(read, "indices"))])
    return outputs[: len(op.results)]
