"""Gives the tensors between dispatches memory, and makes a program's functions take pointers.

    func @main(%x: tensor<?x4xf32>) -> tensor<8xf32>   ->   func @main(%slots: ptr)      see `runtime.abi.Routine`

A tensor becomes a pointer and its dynamic sizes. `storage` decides where each one lives.
"""

import time
from collections.abc import Callable
from functools import reduce
from itertools import count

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
from lowtide.dialects.spec import mixed, operand, operand_groups, prop, variadic
from lowtide.errors import Error, located
from lowtide.frontends.tensor.dispatch.lifetimes import ALIASES, UPDATES, origin
from lowtide.frontends.tensor.to_loops import tensor_memory
from lowtide.frontends.tensor.to_loops.dispatch_to_loops import dispatch_to_loops
from lowtide.frontends.tensor.to_loops.storage import TensorStorage, lowered_types
from lowtide.rewrite.addressing import kept_axes
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.functions import add_function
from lowtide.rewrite.loops import each_lane
from lowtide.rewrite.passes import Context
from lowtide.runtime.abi import ENTRY, Site

SHORT_LOOP = 16
"""The cost model assumes this length for a loop whose end is not known where its nest starts."""


def flow_to_memory(module: ModuleOp, context: Context) -> None:
    dispatch_to_loops(module, context)
    (function,) = (each for each in control.functions(module) if prop(each, "sym_visibility") != "private")
    block = Block(arg_types=[ptr.POINTER])
    _FunctionLowering(Builder(block, None, function.location), function, context).run()
    add_function(Builder.at(function), ENTRY, block)
    erase(function)


class _FunctionLowering:
    def __init__(self, b: Builder, function: Operation, context: Context) -> None:
        self.b, self.function, self.context, self.target = b, function, context, context.target
        self.storage = TensorStorage(b, function, context.target)

    def run(self) -> None:
        storage, b, block, slots = self.storage, self.b, body(self.function), count()

        def slot(type: Type) -> Value:
            return tensor_memory.read(b, b.advance(b.block.args[0], 8 * next(slots)), type)

        storage.bind(block.args, [slot(type) for argument in block.args for type in lowered_types(argument.type)])
        storage.results = [slot(ptr.POINTER) for _ in terminator(block).operands]
        self.clock = slot(ptr.POINTER) if self.context.is_timed else None
        allocation = b.op("rt.allocate", [b.index(0)], [ptr.POINTER])
        storage.arena = allocation.results[0]
        self.walk(block, dict.fromkeys(storage.plan.writable, False), self.give_results)
        self.read_clock(terminator(block))
        b.op("func.return")
        allocation.operands = [Builder.at(allocation).index(storage.places.size)]

    def read_clock(self, op: Operation) -> None:
        """Records when one of the function's own steps starts, if the code is timed."""
        if self.clock and op.parent is body(self.function):
            b, steps = self.b, self.context.steps
            arguments = [b.constant(time.CLOCK_MONOTONIC, types.i32), b.advance(self.clock, 16 * len(steps))]
            b.op("llvm.call", [arguments], [types.i32], callee="clock_gettime")
            steps.append(Site("step", scope_of(op.location), position(op)))

    # Blocks

    def walk(
        self, block: Block, owned: dict[Value, bool], finish: Callable[[Operation], list[Value]] | None = None
    ) -> list[Value]:
        """Lowers a block's ops, and returns the lowered parts of what it yields."""
        storage = self.storage
        end = terminator(block)
        with storage.scope(block, owned):
            for op in body_ops(block):
                with self.b.located(op):
                    self.lower(op)
                    storage.release_after(op)
            parts = finish(end) if finish else storage.transfer(end, end.operands)
        return parts

    def give_results(self, end: Operation) -> list[Value]:
        storage = self.storage
        b, dynamic, copies = self.b, [], []
        for number, (value, place) in enumerate(zip(end.operands, storage.results)):
            if not types.is_tensor(value.type):
                tensor_memory.write(b, storage.values[value], place)
            elif not storage.plan.has_memory(number):
                dynamic.append((value, place))
            elif (dense := storage.dense(value)).pointer is not place and not storage.plan.stays(number):
                if storage.plan.is_overwritten(origin(value)):
                    dense = dense.copied_to(b, self.target, tensor_memory.allocate(b, dense.sizes, dense.element))
                copies.append((dense, place))
        owned = [(pair, storage.transfer(end, pair[:1])[0]) for pair in dynamic]  # Before any argument is overwritten.
        for dense, place in copies:
            dense.copied_to(b, self.target, place)
        for (value, place), pointer in owned:
            given = b.value("rt.give_away", [pointer], ptr.POINTER)
            for n, field in enumerate([given, *map(b.index, storage.sizes(value))]):
                tensor_memory.write(b, field, b.advance(place, 8 * n))
        return []

    def control(self, op: Operation) -> None:
        storage, b = self.storage, self.b

        def region(number: int, end: str, owned: dict[Value, bool] | None = None) -> Block:
            block = body(op, number)
            arguments = [part for type in block.arg_types for part in lowered_types(type)]
            return b.region(
                arguments, end, lambda *parts: self.walk(block, storage.bind(block.args, parts) | (owned or {}))
            )

        operands = storage.transfer(op, op.operands)
        if op.name == "scf.if":
            taken = storage.give_to_branch(op)
            has_else = op.regions[1].first_block is not None
            regions = [
                region(0, "scf.yield", taken),
                region(1, "scf.yield", taken) if has_else else b.region([], "scf.yield", list),
            ]
        else:
            regions = [region(n, terminator(body(op, n)).name) for n in range(len(op.regions))]
        lowered = b.op(op.name, [operands], [x for type in op.result_types for x in lowered_types(type)], *regions)
        if linalg.SCAN in op.attributes:
            linalg.mark(lowered, linalg.SCAN)
        storage.owned |= storage.bind(op.results, lowered.results)

    # Ops

    def lower(self, op: Operation) -> None:
        storage, b, groups = self.storage, self.b, operand_groups(op)
        if op.name in ("flow.dispatch", "tensor.insert_slice", *control.STRUCTURED):
            self.read_clock(op)
        if linalg.INDEPENDENT in op.attributes:
            self.independent_loop(op)
        elif op.name in control.STRUCTURED:
            self.control(op)
        elif op.name in ALIASES:
            storage.values.update(
                {new: storage.values[old] for old, new in zip(op.operands, op.results) if not types.is_tensor(new.type)}
            )
        elif op.name == "flow.dispatch":
            arguments = [storage.values[origin(value)] for value in groups["arguments"]]
            b.op(
                "func.call",
                [[*arguments, *(storage.allocate(op, x).pointer for x in op.results)]],
                callee=prop(op, "callee"),
            )
        elif linalg.UNREAD in op.attributes:
            storage.allocate(op, op.results[0])
        elif op.name in ("tensor.empty", "flow.tensor.splat"):  # An empty one may be read, so it gets zeros.
            is_splat = op.name == "flow.tensor.splat"
            value = storage.values[operand(op, "value")] if is_splat else b.zero(types.element(op.results[0].type))
            storage.allocate(op, op.results[0]).fill(b, self.target, value)
        elif op.name == "tensor.dim":
            axis = constant_int(operand(op, "axis")) or 0
            storage.values[op.results[0]] = b.index(storage.sizes(operand(op, "source"))[axis])
        elif op.name == "tensor.extract":
            storage.values[op.results[0]] = storage.dense(operand(op, "source")).load(
                b, storage.mapped(groups["indices"])
            )
        elif op.name in UPDATES:
            self.update(op)
        elif op.name == "cf.assert":
            b.op("rt.assert", [storage.values[operand(op, "condition")]], message=prop(op, "msg"))
        elif op.name.startswith(("arith.", "math.", "ub.")) and not any(map(types.is_shaped, op.result_types)):
            b.clone(op, storage.values)
        else:
            raise Error(located(position(op), f"{op.name} cannot be run in a function on tensors"))

    def independent_loop(self, op: Operation) -> None:
        """Lowers a loop of independent iterations: the outermost runs on threads, and one inside it in vectors."""
        storage = self.storage
        b, block, length = self.b, body(op), storage.values[operand(op, "upper")]
        storage.take_or_copy(op)
        parts = [part for result in op.results for part in storage.dense(result).parts(b, result.type)]
        if any(linalg.INDEPENDENT in outer.attributes for outer in ancestors(op)):
            iterations = each_lane(b, length)
        else:
            ends = (storage.values.get(operand(inner, "upper"), SHORT_LOOP) for inner in walk(op, "scf.for"))
            iterations = b.parallel(length, reduce(b.mul, (b.min(end, 1 << 12) for end in ends), b.index(4)))
        with iterations as index:
            self.walk(block, storage.bind(block.args, [index, *parts]))

    def update(self, op: Operation) -> None:
        storage = self.storage
        (result,), b = op.results, self.b
        storage.take_or_copy(op)
        if op.name == "tensor.insert":
            storage.dense(result).store(
                b, storage.values[operand(op, "value")], storage.mapped(variadic(op, "indices"))
            )
            return
        source = operand(op, "source")
        offsets, strides = (storage.mapped(mixed(op, name)) for name in ("offsets", "strides"))
        storage.dense(result).insert(
            b, self.target, storage.dense(source), kept_axes(op, source.type), offsets, strides
        )
