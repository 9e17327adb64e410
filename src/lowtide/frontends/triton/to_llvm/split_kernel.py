"""Cuts a huge kernel into functions of a few thousand ops, since LLVM is quadratic in a function's size.

    %y = ...many ops on %x...   ->   %status = llvm.call @part(%x, %slot);  rt.exit_with %status;  %y = llvm.load %slot

A part is a run of one block's ops, so a loop that is shorter than a part is never cut. A part that stops the program
returns its status, and its caller returns that in turn.
"""

from collections.abc import Iterator, Sequence

from lowtide.dialects import control, llvm, llvm_types, types
from lowtide.dialects.core import Block, ModuleOp, Operation, Value, blocks, body, body_ops, producer, walk
from lowtide.dialects.spec import prop
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.functions import add_function
from lowtide.rewrite.passes import Context

HUGE = 16_000
"""A kernel with fewer ops than this stays whole, so that LLVM can optimise across all of it."""
PART = 2_000
"""A block is cut if it holds this many ops, into runs of at least as many. Beside those, a call costs nothing."""
_ALIGNMENT = 64


def split_kernel(module: ModuleOp, context: Context) -> None:
    for function in control.functions(module):
        if len(walk(function)) >= HUGE:
            _Splitter(function).split(body(function))


class _Splitter:
    def __init__(self, function: Operation) -> None:
        self._function, self._count = function, 0

    def split(self, block: Block) -> int:
        """Moves a block's long runs into parts, the innermost first, and returns how many ops it still holds."""
        run: list[Operation] = []
        size = 0
        for op in body_ops(block):
            if op.name == "arith.constant":  # A part makes its own.
                continue
            run.append(op)
            size += 1 + sum(map(self.split, blocks(op)))
            if size >= PART:
                self._outline(run)
                run, size = [], 0
        return size

    def _outline(self, run: Sequence[Operation]) -> None:
        inside = dict.fromkeys(inner for op in run for inner in (op, *walk(op)))
        outputs = [x for op in run for x in op.results if any(use.operation not in inside for use in x.uses)]
        slots = [self._slot(value) for value in outputs]
        free = dict.fromkeys(_free_values(inside))
        constants = [op for value in free if (op := producer(value, "arith.constant"))]
        inputs = [value for value in free if not producer(value, "arith.constant")] + slots

        self._count += 1
        name = f"{prop(self._function, 'sym_name')}.{self._count}"
        caller = Builder.at(run[-1])
        caller.op("rt.exit_with", caller.op("llvm.call", [inputs], [types.index], callee=name).results)
        for value, slot in zip(outputs, slots):
            loaded = caller.value("llvm.load", [slot], value.type, alignment=_ALIGNMENT)
            value.replace_uses_with_if(loaded, lambda use: use.operation not in inside)

        part = Block(arg_types=[value.type for value in inputs])
        b, mapping = Builder(part, None, run[0].location), dict[Value, Value](zip(inputs, part.args))
        for constant in constants:
            b.clone(constant, mapping)
        b.move(*run)
        for op in inside:
            if not mapping.keys().isdisjoint(op.operands):
                op.operands = [mapping.get(value, value) for value in op.operands]
        for value, slot in zip(outputs, slots):
            b.op("llvm.store", [value, mapping[slot]], alignment=_ALIGNMENT)
        b.op("func.return", [b.index(0)])
        home = Builder.at(self._function)
        home.location = run[0].location
        add_function(home, name, part, "nested")  # LLVM would inline a private function that has one caller.

    def _slot(self, value: Value) -> Value:
        """Returns memory for one result of a part. It is on the kernel's own stack frame, outside every loop."""
        b = Builder(body(self._function), body(self._function).first_op, self._function.location)
        size = types.count(value.type) * llvm_types.allocation_size(types.element(value.type))
        count = b.constant(size, types.i32)
        return b.value("llvm.alloca", [count], llvm.POINTER, elem_type=types.i8, alignment=_ALIGNMENT)


def _free_values(ops: dict[Operation, None]) -> Iterator[Value]:
    for op in ops:
        for value in op.operands:
            owner = value.owner
            if (owner.parent_op() if isinstance(owner, Block) else owner) not in ops:
                yield value
