"""Walks a function, puts loops in front of each op that needs them, and then removes the tensors."""

from collections.abc import Sequence

from lowtide.codegen.memory import views
from lowtide.codegen.memory.allocations import allocation, static_strides
from lowtide.dialects import control, ptr, types
from lowtide.dialects.arith import constant
from lowtide.dialects.control import Channel
from lowtide.dialects.core import Block, ModuleOp, Operation, Value, blocks, body, producer, replace, walk
from lowtide.dialects.spec import is_terminator, mixed, operand, prop, variadic
from lowtide.frontends.triton.to_loops import reductions
from lowtide.frontends.triton.to_loops.buffers import Buffers, allocate
from lowtide.frontends.triton.to_loops.fusion import is_corner, is_fusible
from lowtide.frontends.triton.to_loops.layouts import default_axis, is_left_of_dot
from lowtide.frontends.triton.to_loops.nests import BlockNest, as_memref, own_axis, write, write_slice
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.elements import scalar_op
from lowtide.rewrite.passes import Context

_RESHAPES = ("tensor.collapse_shape", "tensor.expand_shape")
_UPDATED_OPERAND = {"linalg_ext.matmul": "c", "tensor.insert_slice": "dest"}
"""These ops can put their result in the buffer of this operand."""


def bufferize(module: ModuleOp, context: Context) -> None:
    for op in walk(module, "ptr.gather", "ptr.scatter"):
        if not _has_tensors(op):
            replace(op, scalar_op(Builder.at(op), op, op.operands))
    for function in control.functions(module):
        _Bufferizer(function).run()


def _has_tensors(op: Operation) -> bool:
    return any(types.is_tensor(value.type) for value in (*op.operands, *op.results))


def _tensor_channels(op: Operation) -> list[Channel]:
    return [channel for channel in control.channels(op) if types.is_tensor(channel.outputs[0].type)]


class _Bufferizer:
    def __init__(self, function: Operation) -> None:
        self.function, self.buffers = function, Buffers(function)
        self.finished: list[Operation] = []
        self.hints: dict[Value, Value] = {}
        """Maps a tensor that will be yielded to the buffer that carries it, so that it can be computed in place."""
        self.transfers: dict[Operation, list[tuple[Value, Value]]] = {}
        """Maps each terminator to the tensors that it passes on, each with the buffer that receives it."""

    def run(self) -> None:
        self.visit(body(self.function))
        carriers = [(op, _tensor_channels(op)) for op in walk(self.function, *control.STRUCTURED)]
        for op in self.finished:
            op.operands = []
            for region in op.regions:
                region.drop_all_references()
        for _, channels in carriers:
            control.cut_channels(channels)
        for _, channels in carriers:
            control.drop_outputs(channels)
        for op in self.finished:
            op.detach()

    def visit(self, block: Block) -> None:
        for op in list(block.ops):
            b = Builder.at(op)
            if op.name in control.STRUCTURED:
                self.enter(b, op)
            elif is_terminator(op):
                self.transfer(b, self.transfers.get(op, []))
            elif _has_tensors(op):
                self.lower(b, op)
                self.finished.append(op)

    def lower(self, b: Builder, op: Operation) -> None:
        buffers = self.buffers
        if op.name == "bufferization.materialize_in_destination":
            value, destination = op.operands
            if (part := producer(value, "tensor.extract_slice")) and not is_corner(part):
                write_slice(b, buffers, value, destination, types.shape(operand(part, "source").type))
            else:
                write(b, buffers, operand(part, "source") if part else value, destination)
        elif op.name == "tensor.insert_slice":
            self.insert_slice(b, op)
        elif op.name == "tensor.extract":
            nest = BlockNest(b, buffers)
            with nest.rows([1], 0, [1]):
                self.define(op, [nest.element(operand(op, "source"), variadic(op, "indices"))])
        elif op.name in ("linalg_ext.reduce", "linalg_ext.scan"):
            self.define(op, (reductions.reduce if op.name.endswith("reduce") else reductions.scan)(b, buffers, op))
        elif op.name == "linalg_ext.histogram":
            self.define(op, [reductions.histogram(b, self.in_rows(b, operand(op, "values")), op.results[0].type)])
        elif op.name == "linalg_ext.matmul":
            self.matmul(b, op)
        elif op.name in (*_RESHAPES, "linalg_ext.group"):
            self.reinterpret(b, op)
        elif not is_fusible(op):
            self.statement(b, op)
        else:
            for value in filter(buffers.plan.stored.__contains__, op.results):
                buffer = self.hinted(value, op) or self.fresh(b, value)
                self.fill(b, value, buffer)
                buffers.bind([value], buffer)

    def fill(self, b: Builder, value: Value, buffer: Value) -> None:
        """Computes as much of a tensor as is ever read into a buffer of its shape."""
        sizes = self.buffers.demand.sizes(b, value, views.unit_axis(buffer))
        write(b, self.buffers, value, b.corner(buffer, sizes))

    def define(self, op: Operation, results: Sequence[Value]) -> None:
        for old, new in zip(op.results, results):
            if types.is_tensor(old.type):
                self.buffers.bind([old], new)
            else:
                old.replace_all_uses_with(new)

    def hinted(self, value: Value, op: Operation) -> Value | None:
        hint = self.hints.get(value)
        return hint if hint and self.buffers.is_free(hint, op) else None

    def fresh(self, b: Builder, value: Value) -> Value:
        """Allocates a buffer with the layout that the tensor's users need, or else the one that is cheapest to fill."""
        shape = types.shape(value.type)
        names = {use.operation.name for use in value.uses if not is_left_of_dot(use)}
        if names & {*_RESHAPES, "linalg_ext.matmul", "linalg_ext.group"}:
            return allocate(b, value.type, len(shape) - 1, dense=not names.isdisjoint(_RESHAPES))
        return allocate(b, value.type, default_axis(shape, own_axis(self.buffers, value)))

    def in_rows(self, b: Builder, value: Value, *, dense: bool = False) -> Value:
        """Returns the tensor in a buffer that is contiguous along its last axis, or along all of them."""
        buffer, shape = self.buffers.of(value), types.shape(value.type)
        if buffer is None or not views.has_rows(buffer, dense=dense):
            buffer = allocate(b, value.type, len(shape) - 1, dense=dense)
            self.fill(b, value, buffer)
        return buffer

    def anywhere(self, b: Builder, value: Value) -> Value:
        """Returns the tensor in a buffer of any layout."""
        if (buffer := as_memref(b, self.buffers, value)) is None:
            self.fill(b, value, buffer := self.fresh(b, value))
        return buffer

    def reinterpret(self, b: Builder, op: Operation) -> None:
        type = op.results[0].type
        source, shape = self.in_rows(b, operand(op, "source"), dense=op.name in _RESHAPES), types.shape(type)
        strides = types.row_major(shape)
        if op.name == "linalg_ext.group":
            members = types.size(type) // types.size(source.type)
            strides = (*(stride // members for stride in static_strides(source.type)[:-1]), 1)
            source = b.unrealized_cast(source, types.unranked_memref(types.element(type)))
        self.define(op, [b.view(source, 0, shape, strides)])

    def matmul(self, b: Builder, op: Operation) -> None:
        start, result = operand(op, "c"), op.results[0]
        operands = [self.anywhere(b, operand(op, "a")), self.in_rows(b, operand(op, "b"))]
        candidates = (self.hints.get(result), self.buffers.of(start))
        usable = (each for each in candidates if each and views.has_rows(each) and self.buffers.is_free(each, op))
        total = next(usable, None) or self.fresh_rows(b, result)
        number = constant(start)
        initial = None if number is None else b.constant(number, types.element(start.type))
        if initial is None and self.buffers.of(start) is not total:
            self.fill(b, start, total)
        sizes = [*zip(self.buffers.demand.sizes(b, result, None), types.shape(result.type))]
        wanted = [None if size == whole else b.index(size) for size, whole in sizes[-2:]]
        b.op("linalg_ext.matmul_into", [*operands, total, initial, *wanted], packed=prop(op, "packed"))
        self.define(op, [total])

    def insert_slice(self, b: Builder, op: Operation) -> None:
        """Writes a slice into its destination's buffer, or into a copy if the destination is read later."""
        destination, result = operand(op, "dest"), op.results[0]
        whole = self.buffers.of(destination)
        if whole is None or not self.buffers.is_free(whole, op):
            whole = self.hinted(result, op) or allocate(b, result.type)
            write(b, self.buffers, destination, whole)
        offsets, sizes, strides = (mixed(op, name) for name in ("offsets", "sizes", "strides"))
        type = types.memref(prop(op, "static_sizes"), types.element(whole.type), types.strides(whole.type), None)
        part = b.slice("memref.subview", whole, type, offsets, sizes, strides)
        write_slice(b, self.buffers, operand(op, "source"), part, types.shape(result.type))
        self.define(op, [whole])

    def fresh_rows(self, b: Builder, value: Value) -> Value:
        return allocate(b, value.type, len(types.shape(value.type)) - 1)

    def statement(self, b: Builder, op: Operation) -> None:
        """Lowers an elementwise op with effects: a scatter, a check or an atomic."""
        shape = next(types.shape(value.type) for value in op.operands if types.is_tensor(value.type))
        preferred = ptr.unit_axis(op)
        axis = default_axis(shape, self.buffers.layouts.common_axis(op.operands) if preferred is None else preferred)
        outputs = [allocate(b, result.type, axis) for result in op.results if result.uses]
        nest = BlockNest(b, self.buffers)
        with nest.each(shape, axis, shape) as at:
            for scalar, output in zip(nest.elementwise(op, at), outputs):
                nest.b.store(scalar, output, at)
        self.define(op, outputs)

    def enter(self, b: Builder, op: Operation) -> None:
        """Each tensor that an `scf` op carries gets one buffer, which the op's terminators fill."""
        carried: list[tuple[Channel, Value]] = []
        for channel in _tensor_channels(op):
            first = channel.sources[0]
            buffer = self.buffers.of(first) if channel.inputs[0][0] is op else None
            taken = [each for _, each in carried]
            if buffer is None:
                buffer = self.hints.get(channel.outputs[-1])
            if buffer is None or buffer in taken or not self.buffers.is_free(buffer, op):
                buffer = allocate(b, first.type, self.buffers.layouts.axis(channel.outputs[0]))
            carried.append((channel, buffer))
            for (user, _), source in zip(channel.inputs, channel.sources):
                self.transfers.setdefault(user, []).append((source, buffer))
                self.hint(source, buffer, user)
        self.transfer(b, self.transfers.get(op, []))
        for channel, buffer in carried:
            self.buffers.bind([value for value in channel.outputs if value.owner is not op], buffer)
        for block in blocks(op):
            self.visit(block)
        for channel, buffer in carried:
            self.buffers.bind([value for value in channel.outputs if value.owner is op], buffer)

    def hint(self, value: Value, buffer: Value, end: Operation) -> None:
        while (op := producer(value)) and op.parent is end.parent:
            self.hints[value] = buffer
            if op.name not in _UPDATED_OPERAND:
                break
            value = operand(op, _UPDATED_OPERAND[op.name])

    def transfer(self, b: Builder, moves: Sequence[tuple[Value, Value]]) -> None:
        """Writes tensors into buffers as a parallel move, since one tensor may read the buffer of another."""
        moves = [(value, buffer) for value, buffer in moves if self.buffers.of(value) is not buffer]
        targets = {allocation(buffer) for _, buffer in moves}
        temporaries = {}
        for value, buffer in moves:
            if self.buffers.read_by(value) & targets:
                temporaries[buffer] = allocate(b, value.type, views.unit_axis(buffer))
                self.fill(b, value, temporaries[buffer])
        for value, buffer in moves:
            if buffer in temporaries:
                b.op("memref.copy", [temporaries[buffer], buffer])
            else:
                self.fill(b, value, buffer)
