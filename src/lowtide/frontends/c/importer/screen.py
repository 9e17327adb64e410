"""Rules out, from LLVM's text alone, the loops that have nothing to gain.

Most loops in most programs search, parse, copy or call. Loading the optimiser takes longer than clang takes for a
file, so they are turned away here, by code that imports nearly nothing. In doubt, a loop passes.

A value is *data* if it comes from memory that differs between iterations, or from a recurrence that is not a count.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from math import inf

from lowtide.frontends.c.importer.exits import is_fatal, own_exits
from lowtide.frontends.c.importer.llvm_text import LOCAL, Instruction, LlvmFunction, Module, called, split
from lowtide.frontends.c.importer.loops import Graph, NaturalLoop

MAX_INLINED = 150
"""A function with more instructions than this is not inlined into a loop."""
UNROLLED = 7
"""An inner loop with no more iterations than this is unrolled, and so does not make a nest."""
LIGHTEST_LOOP, CALL_COST = 5, 50
"""A single loop with fewer operations in an iteration is bound by memory. A call or division may cost as many."""
LEAST_IN_NEST, LEAST_IN_LOOP = 30_000, 400_000
"""No run-time gate lets a nest, or a single loop, through with fewer operations than these."""
_STEPS = {"add", "sub", "getelementptr", "sext", "zext", "trunc", "phi"}
_BOOKKEEPING = {"getelementptr", "phi", "br", "switch"}
_FLOAT = re.compile(r"\b(float|double)\b")
_REPLACEABLE = re.compile(r"\b(weak|linkonce|extern_weak)\b")
_FINAL = re.compile(r"\b(internal|private|dso_local|hidden|available_externally|linkonce_odr|weak_odr)\b")


class Screen:
    def __init__(self, module: Module) -> None:
        self.module = module
        self._graphs: dict[LlvmFunction, Graph] = {}
        self._closures: dict[str, set[str] | None] = {}
        self._loops: dict[NaturalLoop, _Loop] = {}

    def graph(self, function: LlvmFunction) -> Graph:
        if function not in self._graphs:
            self._graphs[function] = Graph(function)
        return self._graphs[function]

    def graphs(self) -> Iterator[Graph]:
        """Yields the functions that clang will optimise and emit."""
        for function in self.module.functions.values():
            if "available_externally" not in function.prefix and "optnone" not in self.module.attributes(function):
                yield self.graph(function)

    def may_gain(self) -> bool:
        return any(self.objection(graph, loop) is None for graph in self.graphs() for loop in graph.loops.values())

    def objection(self, graph: Graph, loop: NaturalLoop) -> str | None:
        """Returns why the nest at a loop cannot gain, or None if it may."""
        facts = self._facts(graph, loop)
        if (helpers := self.helpers(graph, loop.blocks)) is None:
            return "it calls a function that cannot be inlined"
        graphs = [self.graph(self.module.functions[name]) for name in helpers]
        inner = [
            self._facts(graph, each) for each in graph.loops.values() if each.header in loop.blocks - {loop.header}
        ]
        inner += [self._facts(each, other) for each in graphs for other in each.loops.values()]
        if not all(each.is_counted for each in (facts, *inner)):
            return "the number of its iterations depends on data"
        is_nest = any(each.trips > UNROLLED for each in inner)
        if not helpers and self._most_work(graph, loop) < (LEAST_IN_NEST if is_nest else LEAST_IN_LOOP):
            return "it is too small to gain anything"
        if is_nest:
            return None
        code = [*facts.instructions, *(each for other in graphs for each in other.function.instructions)]
        if not any(_FLOAT.search(each.operands) for each in code) and facts.is_sequential:
            return "each iteration depends on the one before"
        if not inner and not helpers and facts.operations < LIGHTEST_LOOP:
            return "it is already in its best order"
        return None

    def helpers(self, graph: Graph, labels: Iterable[str]) -> set[str] | None:
        """Returns the functions to inline so that the blocks call only mathematics, or None if that cannot be done."""
        names = set[str]()
        for label in labels:
            for call in graph.function.blocks[label].calls:
                if (found := called(call.operands)) is None:
                    if _FLOAT.search(call.operands.partition("%")[0]):  # `callees.py` may vouch for it.
                        continue
                    return None
                _, name, arguments = found
                if name in self.module.functions:
                    if (closure := self._closure(name)) is None:
                        return None
                    names |= closure
                elif not (name.startswith("llvm.") or _may_be_mathematics(arguments)):
                    return None
        return names

    def _closure(self, name: str) -> set[str] | None:
        """Returns a function and the helpers that it needs. Its ways of reporting an error may call anything."""
        if name not in self._closures:
            self._closures[name] = None  # This is the answer for a function that calls itself.
            if self._is_inlinable(function := self.module.functions[name]):
                graph = self.graph(function)
                inner = self.helpers(graph, (each for each in graph.order if not is_fatal(graph, each)))
                self._closures[name] = None if inner is None else {name, *inner}
        return self._closures[name]

    def _is_inlinable(self, function: LlvmFunction) -> bool:
        if not is_final(self.module, function) or "noinline" in self.module.attributes(function):
            return False
        return sum(block.size for block in function.blocks.values()) <= MAX_INLINED

    def _facts(self, graph: Graph, loop: NaturalLoop) -> "_Loop":
        if loop not in self._loops:
            self._loops[loop] = _Loop(self.module, graph, loop)
        return self._loops[loop]

    def _most_work(self, graph: Graph, loop: NaturalLoop) -> float:
        facts = self._facts(graph, loop)
        return facts.trips * (sum(map(_cost, facts.instructions)) + sum(self._most_work(graph, n) for n in loop.inner))


def is_final(module: Module, function: LlvmFunction) -> bool:
    """As in clang, an exported function of a shared library is final unless `-fsemantic-interposition` is given."""
    is_bound = _FINAL.search(function.prefix) or module.flags.get("SemanticInterposition") != "i32 1"
    return bool(is_bound) and not _REPLACEABLE.search(function.prefix)


def _may_be_mathematics(arguments: list[str]) -> bool:
    return any(map(_FLOAT.search, arguments)) and not any(each.startswith("ptr") for each in arguments)


def _cost(instruction: Instruction) -> int:
    is_slow = instruction.opcode in ("call", "invoke") or instruction.opcode.endswith(("div", "rem"))
    return CALL_COST if is_slow and "@llvm.lifetime" not in instruction.operands else 1


def _address(access: Instruction) -> str:
    return split(access.operands)[1].removeprefix("ptr ")


class _Loop:
    """Holds what is known of one loop, taking all that is defined outside it as fixed."""

    def __init__(self, module: Module, graph: Graph, loop: NaturalLoop) -> None:
        self.module, self.graph, self.loop = module, graph, loop
        self.blocks = [graph.function.blocks[each] for each in sorted(loop.blocks, key=graph.order.__getitem__)]
        self.instructions = [each for block in self.blocks for each in block.instructions]
        self.definitions = {each.result: each for each in self.instructions if each.result}
        self.uses = {each: LOCAL.findall(each.operands) for each in self.instructions}
        self.carried = {phi.result or "": phi for phi in self.blocks[0].phis}

    def _derived(self, seeds: Iterable[str]) -> set[str]:
        found, size = set(seeds), 0
        while size < (size := len(found)):
            found.update(name for name, each in self.definitions.items() if not found.isdisjoint(self.uses[each]))
        return found

    def _is_additive(self, name: str) -> bool:
        """Returns whether a carried value comes back to itself through additions alone."""
        seen, stack = set(), list(self.uses[self.carried[name]])
        while stack and name not in stack:
            if (each := self.definitions.get(stack.pop())) and each.opcode in _STEPS and each not in seen:
                seen.add(each)
                stack += self.uses[each]
        return bool(stack)

    def _place(self, value: str) -> str:
        """Returns a text for a fixed address, which is the same if it is computed twice."""
        if (each := self.definitions.get(value)) is None or each.opcode not in ("getelementptr", "load"):
            return value
        return LOCAL.sub(lambda match: f"({self._place(match[0])})", each.operands)

    @cached_property
    def varying(self) -> set[str]:
        return self._derived(self.carried)

    @cached_property
    def rewritten(self) -> set[str]:
        """Returns the loads from a fixed place that the loop also stores to."""
        fixed = [each for each in self.instructions if each.opcode in ("load", "store")]
        fixed = [each for each in fixed if _address(each) not in self.varying]
        stored = {self._place(_address(each)) for each in fixed if each.opcode == "store"}
        return {each.result for each in fixed if stored and each.result and self._place(_address(each)) in stored}

    @cached_property
    def data(self) -> set[str]:
        loads = (name for name, each in self.definitions.items() if each.opcode == "load" and name in self.varying)
        found = self._derived(
            [*loads, *self.rewritten, *(each for each in self.carried if not self._is_additive(each))]
        )
        if any(not found.isdisjoint(self.uses[block.end]) for block in self.blocks):
            merges = (block for block in self.blocks if block.label not in self.graph.loops)
            found = self._derived([*found, *(phi.result or "" for block in merges for phi in block.phis)])
        return found

    @cached_property
    def is_counted(self) -> bool:
        """Returns whether only counters and errors end the loop. A helper may keep a counter out of sight."""
        exits = {each.source for each in own_exits(self.graph, self.loop)}
        tests = {name for source in exits for name in self.uses[self.graph.function.blocks[source].end]}
        callees = (called(each.operands) for block in self.blocks for each in block.calls)
        has_helper = any(each and each[1] in self.module.functions for each in callees)
        return tests.isdisjoint(self.data) and (has_helper or not tests.isdisjoint(self.varying))

    @cached_property
    def trips(self) -> float:
        """Returns a bound on the iterations, which is infinite unless a counter goes from one constant to another."""
        test = self.definitions.get(next(iter(self.uses[self.blocks[0].end]), ""))
        match = test and test.opcode == "icmp" and re.search(r"(%\S+), (-?\d+)$", test.operands)
        if (
            not match
            or match[1] not in self.carried
            or all(each in self.loop.blocks for each in self.blocks[0].successors)
        ):
            return inf
        starts = [value for label, value in self.carried[match[1]].incoming().items() if label in self.loop.entries]
        if len(starts) != 1 or not re.fullmatch(r"-?\d+", starts[0]):
            return inf
        return abs(int(match[2]) - int(starts[0])) + bool(re.search(r"\b[su][lg]e\b", test.operands if test else ""))

    @property
    def is_sequential(self) -> bool:
        """Returns whether there is a recurrence other than a sum, or a store to an address that depends on data."""
        stores = (_address(each) for each in self.instructions if each.opcode == "store")
        return not all(map(self._is_additive, self.carried)) or not self.data.isdisjoint(stores)

    @property
    def operations(self) -> int:
        """Returns no less than the cost of an iteration, without its counters and addresses."""
        stored = [self.uses[each][0] for each in self.instructions if each.opcode == "store" and self.uses[each]]
        needed, stack, changing = set(), [*stored, *self.data], self.varying | self.data
        while stack:
            if (name := stack.pop()) in changing and (each := self.definitions[name]) not in needed:
                needed.add(each)
                stack += self.uses[each] if each.opcode not in ("load", *_BOOKKEEPING) else []
        stores = sum(each.opcode == "store" for each in self.instructions)
        return stores + sum(_cost(each) for each in needed if each.opcode not in _BOOKKEEPING)
