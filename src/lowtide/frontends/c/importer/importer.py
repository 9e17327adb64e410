"""Imports one loop nest, or one whole function, from LLVM IR as a `func.func` of `scf`, `arith` and `memref` ops.

Its arguments are the values that the code takes from outside, then a pointer for each value that it leaves behind.
An exit for an error becomes an `rt.assert` that it is not taken.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from lowtide.dialects import control, llvm, llvm_types, types
from lowtide.dialects.core import Block, ModuleOp, Operation, Type, Value, body, location_at
from lowtide.frontends.c.importer import instructions, pragmas
from lowtide.frontends.c.importer.exits import Edge, own_exits
from lowtide.frontends.c.importer.llvm_text import LOCAL, Instruction, Module, split
from lowtide.frontends.c.importer.loops import Graph, NaturalLoop
from lowtide.frontends.c.importer.readable import readable_bytes
from lowtide.frontends.c.model.model import DEREFERENCEABLE, NO_ERROR, Unsupported
from lowtide.passes.pointer_folds import TO_MEMREF
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.functions import add_function

MAX_OPS, MAX_CASES, MAX_BLOCKS = 3000, 16, 200
_BY_NUMBER = re.compile(r"i(32|64) (\d\d?, %\S+|%\S+, \d\d?)$")
_EFFECTS = ("memref.store", "scf.while", "llvm.call", "llvm.alloca", "rt.assert")


@dataclass(frozen=True)
class Imported:
    module: ModuleOp
    inputs: dict[str, Type]
    """The inputs and the outputs are keyed by their text in LLVM IR."""
    outputs: dict[str, Type]
    exit: Edge

    @property
    def function(self) -> Operation:
        return control.functions(self.module)[0]


def import_loop(module: Module, graph: Graph, loop: NaturalLoop) -> Imported:
    importer, blocks = _Importer(module, graph), graph.function.blocks
    if [blocks[each].instructions[-1].opcode for each in loop.entries] != ["br"]:
        raise Unsupported("it is entered from several places")
    importer.errors = {*graph.exits(loop)} - {*own_exits(graph, loop)}
    exit = importer.loop(loop, importer.incoming(loop.header, loop.entries[0]))
    importer.b.location = location_at(graph.position(module, loop))
    return importer.finish(
        {each: importer.values[each] for each in importer.results(loop, exit)}, exit, loop.entries[0]
    )


def import_function(module: Module, graph: Graph) -> Imported:
    importer, function = _Importer(module, graph), graph.function
    for words in (split(each, " ") for each in function.parameters):
        importer.value(words[-1], instructions.scalar_type(words[0]))
    results = importer.sequence(next(iter(function.blocks)), [], None)
    return importer.finish(dict(zip(["result"], results)), Edge("", ""))


class _Importer:
    def __init__(self, module: Module, graph: Graph) -> None:
        self.module, self.graph, self.entry = module, graph, Block()
        self.b = Builder(self.entry)
        self.blocks = 0
        self.values: dict[str, Value] = {}
        self.pairs: dict[str, list[Value]] = {}
        self.inputs: dict[str, Value] = {}
        self.errors: set[tuple[str, str]] = set()
        code = graph.function.instructions
        self.definitions = {each.result: each for each in code if each.result}
        self.variables = {each.result: each for each in code if each.opcode == "alloca"}
        self.multiples = {x.result: x for x in code if x.opcode in ("mul", "shl") and _BY_NUMBER.search(x.operands)}
        """These are computed again inside the nest, so that the model knows how `m` and `2 * m` are related."""

    def finish(self, outputs: dict[str, Value], exit: Edge, entry: str | None = None) -> Imported:
        b, top = self.b, Builder(self.entry, self.entry.first_op)
        if any(name in self.values for name in self._sources_of_inputs() if name in self.variables):
            raise Unsupported("the address of an array that it declares is computed before it")
        for text, value in self.inputs.items():
            if llvm_types.is_pointer(value.type) and (size := readable_bytes(self.module, self.graph, text, entry)):
                top.op("llvm.call", [[value, top.constant(size, types.i64)]], callee=DEREFERENCEABLE)
        for value in outputs.values():
            if types.is_bool(value.type):
                raise Unsupported("a flag that it computes is used after it")
            place = self.entry.insert_arg(llvm.POINTER, len(self.entry.args))
            b.store(value, b.value(TO_MEMREF, [place], types.plain_memref([types.DYNAMIC], value.type)), [b.index(0)])
        b.op("func.return")
        add_function(Builder(body(module := ModuleOp([])), None, b.location), "nest", self.entry)
        taken, left = ({key: value.type for key, value in each.items()} for each in (self.inputs, outputs))
        return Imported(module, taken, left, exit)

    def _sources_of_inputs(self) -> set[str]:
        """Returns all that the inputs are computed from. LLVM may move an address out of the loop that uses it."""
        found, stack = set[str](), [*self.inputs]
        while stack:
            if (name := stack.pop()) not in found and (definition := self.definitions.get(name)):
                found.add(name)
                stack += LOCAL.findall(definition.operands) if definition.opcode not in ("load", "call") else []
        return found

    @contextmanager
    def at(self, instruction: Instruction) -> Iterator[None]:
        """Gives an instruction's place in the source to the ops that are built, and to any refusal."""
        place = self.module.position(instruction.attached("dbg"))
        with self.b.placed(location_at(place) if place and place.line else self.b.location), Unsupported.at(place):
            yield

    def value(self, text: str, type: Type) -> Value:
        if text in self.values:
            return self.values[text]
        if not llvm_types.is_pointer(type) and (number := instructions.literal(text)) is not None:
            return self.b.constant(number, type)
        if (multiple := self.multiples.get(text)) and isinstance(
            value := instructions.translate(self, multiple), Value
        ):
            return value
        if text not in self.inputs:
            self.inputs[text] = self.entry.insert_arg(type, len(self.entry.args))
        return self.inputs[text]

    def incoming(self, label: str, predecessor: str) -> list[Value]:
        """Returns the values that a block's phis take when it is entered from the predecessor."""
        phis = self.graph.function.blocks[label].phis
        return [self.value(each.incoming()[predecessor], instructions.phi_type(each)) for each in phis]

    def block(self, label: str, arguments: Sequence[Value]) -> Instruction:
        """Imports a block's instructions, with the arguments as its phis, and returns its terminator."""
        *work, end = self.graph.function.blocks[label].instructions
        self.values.update((phi.result or "", value) for phi, value in zip(work, arguments))
        for each in work[len(arguments) :]:
            with self.at(each):
                if each.opcode == "alloca" or "@llvm.lifetime." in each.operands:
                    self.declaration(each)
                elif isinstance(value := instructions.translate(self, each), list):
                    self.pairs[each.result or ""] = value
                elif value is not None:
                    self.values[each.result or ""] = value
        self.blocks += 1
        if len(self.b.created) > MAX_OPS or self.blocks > MAX_BLOCKS:
            raise Unsupported("it is too long")
        if end.opcode not in ("br", "switch", "ret"):
            with self.at(end):
                raise instructions.unknown(end)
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

    def sequence(self, label: str, arguments: Sequence[Value], stop: str | None) -> list[Value]:
        """Imports the blocks from `label` until `stop`.

        Returns the values of the phis there, or the function's result.
        """
        while label != stop:
            if label in self.graph.loops:
                source, label = self.loop(self.graph.loops[label], arguments)
                arguments = self.incoming(label, source)
            elif (end := self.block(label, arguments)).opcode == "ret":
                return [] if end.operands == "void" else [instructions.typed(self, end.operands)]
            else:
                label, arguments = self.leave(label, end, stop)
        return list(arguments)

    def leave(self, label: str, end: Instruction, stop: str | None) -> tuple[str, list[Value]]:
        """Imports all from a block's terminator to where its arms join. Returns that block, and its phis' values."""
        everywhere = self.graph.successors[label]
        targets = [each for each in everywhere if (label, each) not in self.errors]
        with self.at(end):
            join = self.graph.join(targets, stop, self.errors) if targets else None
            if join is None or (len(targets) == 1 and join != stop and self._goes_back(label, join)):
                raise Unsupported("{} jumps into or out of a branch")
            if len(everywhere) == 1:
                return join, self.incoming(join, label)
            if end.opcode == "br" and len(targets) == 1:
                self.b.op("rt.assert", [self.goes_to(end, label, join)], message=NO_ERROR)
                return join, self.incoming(join, label)
            return join, self.branch(label, end, join)

    def goes_to(self, end: Instruction, label: str, target: str) -> Value:
        condition = instructions.typed(self, split(end.operands)[0])
        return condition if target == self.graph.successors[label][0] else self.b.negate(condition)

    def _goes_back(self, source: str, target: str) -> bool:
        return self.graph.order[target] <= self.graph.order[source]

    def branch(self, label: str, end: Instruction, join: str) -> list[Value]:
        """Imports a branch as `scf.if`.

        A block that both arms reach before they join, as after `&&`, goes into each.
        """
        b, targets = self.b, self.graph.successors[label]
        if any(each != join and self._goes_back(label, each) and each not in self.graph.loops for each in targets):
            raise Unsupported("{} jumps into or out of a branch")
        if len(targets) > MAX_CASES:
            raise Unsupported(f"{{}} has more than {MAX_CASES} cases")
        if any((label, each) in self.errors for each in targets):
            raise Unsupported("{} has a case that leaves the loop")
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

    # Loops

    def exit(self, loop: NaturalLoop) -> Edge:
        """Returns the edge by which a loop ends, which must come from a test that every iteration makes."""
        graph = self.graph
        exits = sorted(
            (Edge(*each) for each in graph.exits(loop) if each not in self.errors), key=lambda x: graph.order[x.source]
        )
        if not exits:
            raise Unsupported("a loop has no test that ends it")
        end = graph.function.blocks[exits[-1].source].end
        if len(exits) > 1 or end.opcode != "br" or any(exits[0].source in each.blocks for each in loop.inner):
            with self.at(end):
                raise Unsupported("{} can end a loop early")
        return exits[0]

    def results(self, loop: NaturalLoop, exit: Edge) -> list[str]:
        """Returns the names of the values that a loop computes for the code after it."""
        blocks = self.graph.function.blocks
        used = {phi.incoming()[exit.source] for phi in blocks[exit.target].phis}
        labels = sorted(loop.blocks, key=self.graph.order.__getitem__)
        return [x.result for label in labels for x in blocks[label].instructions if x.result and x.result in used]

    def until(self, loop: NaturalLoop, carried: Sequence[Value], source: str) -> Instruction:
        """Imports the blocks of an iteration from its header to `source`, and returns that one's terminator."""
        end = self.block(loop.header, carried)
        if source == loop.header:
            return end
        return self.block(source, self.sequence(*self.leave(loop.header, end, source), source))

    def loop(self, loop: NaturalLoop, initial: Sequence[Value]) -> Edge:
        """Imports a loop as `scf.while`, and returns its exit. The values that are used after it are then defined."""
        graph, exit = self.graph, self.exit(loop)
        place, blocks = graph.position(self.module, loop), graph.function.blocks
        if reason := pragmas.objection(self.module, graph, loop):
            raise Unsupported(reason, place)
        inside = next(each for each in graph.successors[exit.source] if each in loop.blocks)
        is_empty = len(blocks[inside].instructions) == 1 and graph.successors[inside] == [loop.header]
        with self.b.placed(location_at(place)):
            if inside == loop.header or is_empty:
                self.tested_last(loop, initial, exit, inside)
            else:
                self.tested_first(loop, initial, exit, inside)
        return exit

    def tested_first(self, loop: NaturalLoop, initial: Sequence[Value], exit: Edge, inside: str) -> None:
        """The test is imported three times: for itself, for the body, and for the values that are used afterwards."""

        def test(*carried: Value) -> Value:
            first, end = len(self.b.created), self.until(loop, carried, exit.source)
            with self.at(end):
                if any(each.name in _EFFECTS for each in self.b.created[first:]):
                    raise Unsupported("{} ends a loop in the middle of an iteration")
                return self.goes_to(end, exit.source, inside)

        def step(*carried: Value) -> list[Value]:
            self.until(loop, carried, exit.source)
            return self.sequence(inside, self.incoming(inside, exit.source), loop.header)

        self.until(loop, self.b.repeat(initial, test, step), exit.source)

    def tested_last(self, loop: NaturalLoop, initial: Sequence[Value], exit: Edge, inside: str) -> None:
        """Imports a `do` loop. It carries the outcome of its test, and each value that is used after it."""
        b, latch = self.b, exit.source if inside == loop.header else inside
        following = [phi.incoming()[latch] for phi in self.graph.function.blocks[loop.header].phis]
        others = [each for each in self.results(loop, exit) if each not in following]
        kinds = {
            phi.incoming()[exit.source]: instructions.phi_type(phi)
            for phi in self.graph.function.blocks[exit.target].phis
        }
        if any(llvm_types.is_pointer(kinds[each]) for each in others):
            raise Unsupported("a pointer from the middle of its last iteration is used after it")

        def step(_: Value, *carried: Value) -> list[Value]:
            end = self.until(loop, carried[: len(initial)], exit.source)
            with self.at(end):
                goes_on = self.goes_to(end, exit.source, inside)
            return [goes_on, *self.incoming(loop.header, latch), *(self.values[each] for each in others)]

        first = [b.constant(1, types.i1), *initial, *(b.constant(0, kinds[each]) for each in others)]
        _, *last = b.repeat(first, lambda goes_on, *_: goes_on, step)
        results = self.results(loop, exit)
        self.values.update((name, value) for name, value in zip([*following, *others], last) if name in results)
