"""Imports one loop nest, or one whole function, from LLVM IR as a `func.func` of `scf`, `arith` and `memref` ops.

Its arguments are the values that the code takes from outside, then a pointer for each value that it leaves behind.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from lowtide.dialects import control, llvm, llvm_types, types
from lowtide.dialects.core import Block, ModuleOp, Operation, Type, Value, body, location_at
from lowtide.frontends.c.importer import instructions
from lowtide.frontends.c.importer.llvm_text import LOCAL, Instruction, Module, split
from lowtide.frontends.c.importer.loops import Graph, NaturalLoop
from lowtide.frontends.c.model.model import Unsupported
from lowtide.passes.pointer_folds import TO_MEMREF
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.functions import add_function

MAX_OPS, MAX_CASES, MAX_BLOCKS = 3000, 8, 200


@dataclass(frozen=True)
class Imported:
    module: ModuleOp
    inputs: dict[str, Type]
    """The inputs and the outputs are keyed by their text in LLVM IR."""
    outputs: dict[str, Type]

    @property
    def function(self) -> Operation:
        return control.functions(self.module)[0]


def import_loop(module: Module, graph: Graph, loop: NaturalLoop) -> Imported:
    importer, blocks = _Importer(module, graph), graph.function.blocks
    if [blocks[each].instructions[-1].opcode for each in loop.entries] != ["br"]:
        raise Unsupported("it is entered from several places")
    importer.loop(loop, importer.incoming(loop.header, loop.entries[0]))
    outside = (each for label, block in blocks.items() if label not in loop.blocks for each in block.instructions)
    used = {name for each in outside for name in LOCAL.findall(each.operands)}
    defined = [each.result for each in blocks[loop.header].instructions if each.result and each.result in used]
    return importer.finish({each: importer.values[each] for each in defined})


def import_function(module: Module, graph: Graph) -> Imported:
    importer, function = _Importer(module, graph), graph.function
    for words in (split(each, " ") for each in function.parameters):
        importer.value(words[-1], instructions.scalar_type(words[0]))
    results = importer.sequence(next(iter(function.blocks)), [], None)
    return importer.finish(dict(zip(["result"], results)))


class _Importer:
    def __init__(self, module: Module, graph: Graph) -> None:
        self.module, self.graph, self.entry = module, graph, Block()
        self.b = Builder(self.entry)
        self.blocks = 0
        self.values: dict[str, Value] = {}
        self.inputs: dict[str, Value] = {}
        self.variables = {each.result: each for each in graph.function.instructions if each.opcode == "alloca"}

    def finish(self, outputs: dict[str, Value]) -> Imported:
        b = self.b
        for value in outputs.values():
            if types.is_bool(value.type) or llvm_types.is_pointer(value.type):
                raise Unsupported("a pointer or a flag that it computes is used after it")
            place = self.entry.insert_arg(llvm.POINTER, len(self.entry.args))
            b.store(value, b.value(TO_MEMREF, [place], types.plain_memref([types.DYNAMIC], value.type)), [b.index(0)])
        b.op("func.return")
        add_function(Builder(body(module := ModuleOp([]))), "nest", self.entry)
        return Imported(module, *({key: v.type for key, v in each.items()} for each in (self.inputs, outputs)))

    def value(self, text: str, type: Type) -> Value:
        if text in self.values:
            return self.values[text]
        if not llvm_types.is_pointer(type) and (number := instructions.literal(text)) is not None:
            return self.b.constant(number, type)
        if text not in self.inputs:
            self.inputs[text] = self.entry.insert_arg(type, len(self.entry.args))
        return self.inputs[text]

    def incoming(self, label: str, predecessor: str) -> list[Value]:
        """Returns the values that a block's phis take when it is entered from the predecessor."""
        phis = self.graph.function.blocks[label].phis
        kinds = (split(instructions.without_flags(phi)[1], " ")[0] for phi in phis)
        return [self.value(p.incoming()[predecessor], instructions.scalar_type(k)) for p, k in zip(phis, kinds)]

    def block(self, label: str, arguments: Sequence[Value]) -> Instruction:
        """Imports a block's instructions, with the arguments as its phis, and returns its terminator."""
        *work, end = self.graph.function.blocks[label].instructions
        self.values.update((phi.result or "", value) for phi, value in zip(work, arguments))
        for each in work[len(arguments) :]:
            if each.opcode == "alloca" or "@llvm.lifetime." in each.operands:
                self.declaration(each)
            elif (value := instructions.translate(self, each)) is not None:
                self.values[each.result or ""] = value
        self.blocks += 1
        if len(self.b.created) > MAX_OPS or self.blocks > MAX_BLOCKS:
            raise Unsupported("it is too long")
        if end.opcode not in ("br", "switch", "ret"):
            raise Unsupported(f"it contains LLVM's {end.opcode} instruction")
        return end

    def declaration(self, instruction: Instruction) -> None:
        """Declares an array whose life starts inside the nest. It is private to one iteration, and is dead after it."""
        name = instruction.result or LOCAL.findall(instruction.operands)[-1]
        if instruction.result or "lifetime.start" in instruction.operands:
            if name not in self.variables or len(parts := split(self.variables[name].operands)) > 2:
                raise Unsupported("it declares an array of variable length")
            if name in self.inputs:
                raise Unsupported("a jump passes over the declaration of an array")
            type, one = instructions.memory_type(self.module, parts[0]), self.b.constant(1, types.i64)
            self.values[name] = self.b.value("llvm.alloca", [one], llvm.POINTER, elem_type=type)
        elif name not in self.values:
            raise Unsupported("it ends the life of a variable")

    def sequence(self, label: str, arguments: list[Value], stop: str | None) -> list[Value]:
        """Imports the blocks from `label` until `stop`.

        Returns the values of the phis there, or the function's result.
        """
        while label != stop:
            if label in self.graph.loops:
                following = self.loop(self.graph.loops[label], arguments)
                label, arguments = following, self.incoming(following, label)
                continue
            end, targets = self.block(label, arguments), self.graph.successors[label]
            if end.opcode == "ret":
                return [] if end.operands == "void" else [instructions.typed(self, end.operands)]
            join = self.graph.join(targets, stop)
            if join is None or (len(targets) == 1 and join != stop and self._goes_back(label, join)):
                raise Unsupported("its branches do not nest")
            arguments = self.incoming(join, label) if len(targets) == 1 else self.branch(label, end, join)
            label = join
        return arguments

    def _goes_back(self, source: str, target: str) -> bool:
        return self.graph.order[target] <= self.graph.order[source]

    def branch(self, label: str, end: Instruction, join: str) -> list[Value]:
        """Imports a branch as `scf.if`.

        A block that both arms reach before they join, as after `&&`, goes into each.
        """
        b, targets = self.b, self.graph.successors[label]
        if any(each != join and self._goes_back(label, each) and each not in self.graph.loops for each in targets):
            raise Unsupported("its branches do not nest")
        if len(targets) > MAX_CASES:
            raise Unsupported("it has a long switch")
        value = instructions.typed(self, split(end.operands)[0])
        if end.opcode == "switch":
            numbers = re.findall(r"i\d+ (-?\d+), label", end.operands.partition("[")[2])
            tests, targets = [b.compare("eq", value, int(each)) for each in numbers], [*targets[1:], targets[0]]
        else:
            tests = [value]

        def arm(n: int) -> list[Value]:
            return self.sequence(targets[n], self.incoming(targets[n], label), join)

        def choose(n: int) -> list[Value]:
            return arm(n) if n == len(tests) else list(b.branch(tests[n], lambda: arm(n), lambda: choose(n + 1)))

        return choose(0)

    def loop(self, loop: NaturalLoop, initial: Sequence[Value]) -> str:
        """Imports a loop as `scf.while`, and its header again for the values used after it.

        Returns the exit's label.
        """
        b, graph, header = self.b, self.graph, loop.header
        exits, targets = graph.exits(loop), graph.successors[header]
        is_test = graph.function.blocks[header].instructions[-1].opcode == "br" and header not in loop.latches
        if [source for source, _ in exits] != [header] or not is_test:
            raise Unsupported("a loop ends elsewhere than at a test before its body")
        hints = (self.module.nodes.get(each, "") for each in graph.hints(self.module, loop))
        if any("llvm.loop." in hint and "mustprogress" not in hint for hint in hints):
            raise Unsupported("a loop has a pragma")
        if any(each.opcode == "store" for each in graph.function.blocks[header].instructions):
            raise Unsupported("the test of a loop writes to memory")
        inside = next(each for each in targets if each in loop.blocks)

        def test(*carried: Value) -> Value:
            condition = instructions.typed(self, split(self.block(header, carried).operands)[0])
            return condition if inside == targets[0] else b.negate(condition)

        def step(*carried: Value) -> list[Value]:
            self.block(header, carried)
            return self.sequence(inside, self.incoming(inside, header), header)

        around, b.location = b.location, location_at(graph.position(self.module, loop))
        self.block(header, b.repeat(initial, test, step))
        b.location = around
        return exits[0][1]
