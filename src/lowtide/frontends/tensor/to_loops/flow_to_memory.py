"""Gives the tensors between dispatches memory, and makes a program's functions take pointers.

    func @main(%x: tensor<?x4xf32>) -> tensor<8xf32>   ->   func @main(%slots: ptr)      see `runtime.abi.Routine`

A tensor becomes a pointer and its dynamic sizes. Its storage is one of:

- *borrowed*: an argument, or storage of an enclosing block. It is never written.
- a place in the function's one arena, if its size is static and it ends in the block that made it.
- the caller's memory, if it ends as a result that the caller has room for; `results` says when.
- a block from `rt.allocate` otherwise. Loops and branches take and give only such blocks.

The op that uses owned storage last may take it over: to change it in place, or to pass it on. Any other gets a copy.
"""

import time
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import count

from lowtide.codegen.memory.places import Places
from lowtide.dialects import control, linalg, ptr, types
from lowtide.dialects.arith import constant_int
from lowtide.dialects.core import (
    Block,
    ModuleOp,
    Operation,
    Type,
    Value,
    ancestors,
    body,
    body_ops,
    erase,
    position,
    scope_of,
    terminator,
    walk,
)
from lowtide.dialects.spec import Index, is_terminator, mixed, operand_groups, prop
from lowtide.errors import Error, located
from lowtide.frontends.tensor.dispatch.lifetimes import ALIASES, UPDATES, Lifetimes, origin, updated
from lowtide.frontends.tensor.to_loops import tensor_memory
from lowtide.frontends.tensor.to_loops.dispatch_to_loops import dispatch_to_loops
from lowtide.frontends.tensor.to_loops.results import Results
from lowtide.frontends.tensor.to_loops.tensor_memory import Held
from lowtide.rewrite import shape_analysis
from lowtide.rewrite.addressing import kept_axes
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.functions import add_function
from lowtide.rewrite.loops import each_lane
from lowtide.rewrite.passes import Context
from lowtide.runtime.abi import ENTRY, Site

SHORT_LOOP = 16
"""The length that the cost model assumes for a loop whose end is not known where its nest starts."""


def flow_to_memory(module: ModuleOp, context: Context) -> None:
    dispatch_to_loops(module, context)
    (function,) = (each for each in control.functions(module) if prop(each, "sym_visibility") != "private")
    block = Block(arg_types=[ptr.POINTER])
    _Host(Builder(block, None, function.location), function, context).run()
    add_function(Builder.at(function), ENTRY, block)
    erase(function)


def _is_dynamic(type: Type) -> bool:
    return types.DYNAMIC in types.shape(type)


def _parts(type: Type) -> list[Type]:
    """What a value becomes."""
    return [ptr.POINTER, *[types.index] * types.shape(type).count(types.DYNAMIC)] if types.is_tensor(type) else [type]


class _Host:
    def __init__(self, b: Builder, function: Operation, context: Context) -> None:
        self.b, self.function, self.context, self.target = b, function, context, context.target
        self.places, self.plan = Places(function), Results(function)
        self.values: dict[Value, Value] = {}
        """Scalars, and for the origin of each tensor its pointer."""
        self.dims: dict[Value, Sequence[Index]] = {}
        """The sizes of the tensors that do not list them."""
        self.life = Lifetimes(Block())
        self.owned: dict[Value, bool] = {}
        """By the current block, with whether it is to be released."""

    def run(self) -> None:
        b, block, slots = self.b, body(self.function), count()

        def slot(type: Type) -> Value:
            return tensor_memory.read(b, b.advance(b.block.args[0], 8 * next(slots)), type)

        self.receive(block.args, [slot(type) for argument in block.args for type in _parts(argument.type)])
        self.results = [slot(ptr.POINTER) for _ in terminator(block).operands]
        self.clock = slot(ptr.POINTER) if self.context.is_timed else None
        allocation = b.op("rt.allocate", [b.index(0)], [ptr.POINTER])
        self.arena = allocation.results[0]
        self.walk(block, dict.fromkeys(self.plan.writable, False), self.give_results)
        self.read_clock(terminator(block))
        b.op("func.return")
        allocation.operands = [Builder.at(allocation).index(self.places.size)]

    def read_clock(self, op: Operation) -> None:
        """Records when one of the function's own steps starts, if the code is timed."""
        if self.clock and op.parent is body(self.function):
            b, steps = self.b, self.context.steps
            arguments = [b.constant(time.CLOCK_MONOTONIC, types.i32), b.advance(self.clock, 16 * len(steps))]
            b.op("llvm.call", [arguments], [types.i32], callee="clock_gettime")
            steps.append(Site("step", scope_of(op.location), position(op)))

    # Values

    def sizes(self, tensor: Value) -> list[Index]:
        listed = shape_analysis.explicit_sizes(tensor)
        while listed is None and (like := shape_analysis.same_shape_operand(tensor)):
            tensor = like
        return [*self.dims[tensor]] if listed is None else self.mapped(listed)

    def mapped(self, entries: Sequence[Index]) -> list[Index]:
        return [entry if isinstance(entry, int) else self.values[entry] for entry in entries]

    def held(self, tensor: Value) -> Held:
        return Held(self.values[origin(tensor)], self.sizes(tensor), types.element(tensor.type))

    def receive(self, old: Sequence[Value], parts: Sequence[Value]) -> dict[Value, bool]:
        """Gives the tensors among them, as blocks that are to be released."""
        rest = iter(parts)
        for value in old:
            self.values[value] = next(rest)
            self.dims[value] = [next(rest) if size == types.DYNAMIC else size for size in types.shape(value.type)]
        return {value: True for value in old if types.is_tensor(value.type)}

    def allocate(self, op: Operation, tensor: Value) -> Held:
        """For a result of the op."""
        (_, last), sizes, element = self.life.fate(tensor), self.sizes(tensor), types.element(tensor.type)
        number = self.plan.room_for(tensor)
        moves = last is not None and (is_terminator(last) or (last.name in control.STRUCTURED and not updated(last)))
        self.owned[tensor] = number is None and (moves or _is_dynamic(tensor.type))
        if number is not None:
            pointer = self.results[number]
        elif self.owned[tensor]:
            pointer = tensor_memory.allocate(self.b, sizes, element)
        else:
            size = types.count(tensor.type) * types.size(element)
            pointer = self.b.advance(self.arena, self.places.take(size, op, last or op))
        self.values[tensor] = pointer
        return Held(pointer, sizes, element)

    def pass_on(self, op: Operation, values: Sequence[Value]) -> list[Value]:
        """Their parts. Each tensor is in a block of its own, which is now the receiver's."""
        parts = []
        for value in values:
            if not types.is_tensor(value.type):
                parts.append(self.values[value])
                continue
            held = self.held(value)
            if self.owned.get(origin(value)) and self.life.may_take(op, origin(value)):
                del self.owned[origin(value)]
            else:
                held = held.copied_to(self.b, self.target, tensor_memory.allocate(self.b, held.sizes, held.element))
            parts += held.parts(self.b, value.type)
        return parts

    def release(self, candidates: Sequence[Value], op: Operation | None) -> None:
        for storage in candidates:
            if self.life.last.get(storage, op) is op and self.owned.pop(storage, False):
                self.b.op("rt.release", [self.values[storage]])

    # Blocks

    def walk(
        self, block: Block, owned: dict[Value, bool], finish: Callable[[Operation], list[Value]] | None = None
    ) -> list[Value]:
        """Gives the parts of what it yields."""
        saved, end = (self.owned, self.life), terminator(block)
        self.owned, self.life = owned, Lifetimes(block)
        self.release([*owned], None)
        for op in body_ops(block):
            with self.b.located(op):
                self.lower(op)
                self.release([*self.life.used[op], *op.results], op)
        parts = finish(end) if finish else self.pass_on(end, end.operands)
        self.release([*self.owned], end)
        self.owned, self.life = saved
        return parts

    def give_results(self, end: Operation) -> list[Value]:
        b, dynamic, copies = self.b, [], []
        for number, (value, place) in enumerate(zip(end.operands, self.results)):
            if not types.is_tensor(value.type):
                tensor_memory.write(b, self.values[value], place)
            elif not self.plan.has_memory(number):
                dynamic.append((value, place))
            elif (held := self.held(value)).pointer is not place and not self.plan.stays(number):
                if self.plan.is_overwritten(origin(value)):
                    held = held.copied_to(b, self.target, tensor_memory.allocate(b, held.sizes, held.element))
                copies.append((held, place))
        for held, place in copies:
            held.copied_to(b, self.target, place)
        for (value, place), pointer in [(pair, self.pass_on(end, pair[:1])[0]) for pair in dynamic]:
            given = b.value("rt.give_away", [pointer], ptr.POINTER)
            for n, field in enumerate([given, *map(b.index, self.sizes(value))]):
                tensor_memory.write(b, field, b.advance(place, 8 * n))
        return []

    def control(self, op: Operation) -> None:
        b = self.b

        def region(number: int, end: str, owned: dict[Value, bool] | None = None) -> Block:
            block = body(op, number)
            arguments = [part for type in block.arg_types for part in _parts(type)]
            return b.region(
                arguments, end, lambda *parts: self.walk(block, self.receive(block.args, parts) | (owned or {}))
            )

        operands = self.pass_on(op, op.operands)
        if op.name == "scf.if":
            taken = {
                x: self.owned.pop(x)
                for x in self.life.used[op]
                if self.owned.get(x) and op.results and self.life.may_take(op, x)
            }
            has_else = op.regions[1].first_block is not None
            regions = [
                region(0, "scf.yield", taken),
                region(1, "scf.yield", taken) if has_else else b.region([], "scf.yield", list),
            ]
        else:
            regions = [region(n, terminator(body(op, n)).name) for n in range(len(op.regions))]
        results = b.op(
            op.name, [operands], [part for type in op.result_types for part in _parts(type)], *regions
        ).results
        self.owned |= self.receive(op.results, results)

    # Ops

    def lower(self, op: Operation) -> None:
        b, groups = self.b, operand_groups(op)
        if op.name in ("flow.dispatch", "tensor.insert_slice", *control.STRUCTURED):
            self.read_clock(op)
        if linalg.INDEPENDENT in op.attributes:
            self.independent_loop(op)
        elif op.name in control.STRUCTURED:
            self.control(op)
        elif op.name in ALIASES:
            self.values.update(
                {new: self.values[old] for old, new in zip(op.operands, op.results) if not types.is_tensor(new.type)}
            )
        elif op.name == "flow.dispatch":
            arguments = [self.values[origin(value)] for value in groups["arguments"]]
            b.op(
                "func.call",
                [[*arguments, *(self.allocate(op, x).pointer for x in op.results)]],
                callee=prop(op, "callee"),
            )
        elif op.name in ("tensor.empty", "flow.tensor.splat"):  # An empty one may be read, so it gets zeros.
            value = (
                self.values[op.operands[0]]
                if op.name == "flow.tensor.splat"
                else b.zero(types.element(op.results[0].type))
            )
            self.allocate(op, op.results[0]).fill(b, self.target, value)
        elif op.name == "tensor.dim":
            self.values[op.results[0]] = b.index(self.sizes(op.operands[0])[constant_int(op.operands[1]) or 0])
        elif op.name == "tensor.extract":
            self.values[op.results[0]] = self.held(op.operands[0]).load(b, self.mapped(groups["indices"]))
        elif op.name in UPDATES:
            self.update(op)
        elif op.name == "cf.assert":
            b.op("rt.assert", [self.values[op.operands[0]]], message=prop(op, "msg"))
        elif op.name.startswith(("arith.", "math.", "ub.")) and not any(map(types.is_shaped, op.result_types)):
            b.clone(op, self.values)
        else:
            raise Error(located(position(op), f"{op.name} cannot be run in a function on tensors"))

    def take_or_copy(self, op: Operation) -> None:
        """Gives each result of an op that works in place the storage of its operand, or else a copy of that."""
        for whole, result in updated(op):
            self.dims[result] = self.sizes(whole)
            if origin(whole) in self.owned and self.life.may_take(op, origin(whole)):
                self.owned[result], self.values[result] = self.owned.pop(origin(whole)), self.values[origin(whole)]
            else:
                self.held(whole).copied_to(self.b, self.target, self.allocate(op, result).pointer)

    def independent_loop(self, op: Operation) -> None:
        """The outermost such loop runs on threads, and one inside it in vectors."""
        b, block, length = self.b, body(op), self.values[op.operands[1]]
        self.take_or_copy(op)
        parts = [part for result in op.results for part in self.held(result).parts(b, result.type)]
        if any(linalg.INDEPENDENT in outer.attributes for outer in ancestors(op)):
            iterations = each_lane(b, length)
        else:
            ends = (self.values.get(inner.operands[1], SHORT_LOOP) for inner in walk(op, "scf.for"))
            iterations = b.parallel(length, reduce(b.mul, (b.min(end, 1 << 12) for end in ends), b.index(4)))
        with iterations as index:
            self.walk(block, self.receive(block.args, [index, *parts]))

    def update(self, op: Operation) -> None:
        source, (result,), b = op.operands[0], op.results, self.b
        self.take_or_copy(op)
        if op.name == "tensor.insert":
            self.held(result).store(b, self.values[source], self.mapped(op.operands[2:]))
            return
        offsets, strides = (self.mapped(mixed(op, name)) for name in ("offsets", "strides"))
        self.held(result).insert(b, self.target, self.held(source), kept_axes(op, source.type), offsets, strides)
