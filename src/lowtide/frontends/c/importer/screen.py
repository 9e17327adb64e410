"""Rules out, from LLVM's text alone, the loops that have nothing to gain.

Most loops in most programs search, parse, copy or call. Loading the optimiser takes longer than clang takes for a
file, so they are turned away here, by code that imports nearly nothing. In doubt, a loop passes.
"""

import re
from collections.abc import Iterable, Iterator
from math import inf

from lowtide.frontends.c.importer.exits import has_cleanups, is_fatal
from lowtide.frontends.c.importer.llvm_text import Instruction, LlvmFunction, Module, called
from lowtide.frontends.c.importer.loop_facts import LoopFacts, cost
from lowtide.frontends.c.importer.loops import Graph, NaturalLoop

MAX_INLINED = 150
"""A function with more instructions than this is not inlined into a loop."""
UNROLLED = 7
"""An inner loop with no more iterations than this is unrolled, and so does not make a nest."""
LIGHTEST_LOOP, LIGHTEST_INTEGER_LOOP, LIGHTEST_SUM = 5, 6, 3
"""A single loop with fewer operations in an iteration is bound by memory."""
LEAST_IN_NEST, LEAST_IN_LOOP = 30_000, 400_000
"""No run-time gate lets a nest, or a single loop, through with fewer operations than these."""
_FLOAT = re.compile(r"\b(float|double)\b")
_REPLACEABLE = re.compile(r"\b(weak|linkonce|extern_weak)\b")
_FINAL = re.compile(r"\b(internal|private|dso_local|hidden|available_externally|linkonce_odr|weak_odr)\b")


class Screen:
    def __init__(self, module: Module) -> None:
        self.module = module
        self._graphs: dict[LlvmFunction, Graph] = {}
        self._closures: dict[str, set[str] | None] = {}
        self._loops: dict[NaturalLoop, LoopFacts] = {}

    def graph(self, function: LlvmFunction) -> Graph:
        if function not in self._graphs:
            self._graphs[function] = Graph(function)
        return self._graphs[function]

    def graphs(self) -> Iterator[Graph]:
        """Yields the functions that clang will optimise and emit, and that may have a loop."""
        for function in self.module.functions.values():
            is_emitted = "available_externally" not in function.prefix
            if is_emitted and function.jumps_back and "optnone" not in self.module.attributes(function):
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
        helping = [each for other in graphs for each in other.function.instructions]
        is_integer = not any(_FLOAT.search(each.operands) for each in (*facts.instructions, *helping))
        if not all(each.is_counted for each in (facts, *inner)):
            is_unclear = inner and not is_integer and has_cleanups(graph, loop)  # A `return` may be for an error.
            return None if is_unclear else "the number of its iterations depends on data"
        is_nest = any(each.trips > UNROLLED for each in inner)
        in_call = inf if any(each.loops for each in graphs) else sum(map(cost, helping))
        if self._most_work(graph, loop, in_call) < (LEAST_IN_NEST if is_nest else LEAST_IN_LOOP):
            return "it is too small to gain anything"
        if any(each.operands.startswith("ptr") for each in facts.stores if facts.is_varying(each)):
            return "it writes pointers"
        if is_integer and all(each.is_sequential for each in (facts, *inner) if each is facts or each.trips > UNROLLED):
            return "each iteration depends on the one before"
        lightest = LIGHTEST_SUM if facts.only_sums else LIGHTEST_INTEGER_LOOP if is_integer else LIGHTEST_LOOP
        if is_integer and facts.exits > 1:
            return "it can end early"
        if not inner and facts.operations < lightest:
            return "it is already in its best order"
        return None

    def stubborn_call(self, graph: Graph, loop: NaturalLoop) -> str | None:
        """Names a call that is neither of mathematics nor of a helper, if the loop has one."""
        from lowtide.frontends.c.model.excerpts import quote  # Only a remark needs it.

        for call in _calls(graph, sorted(loop.blocks, key=graph.order.__getitem__)):
            if self._helpers_for(call) is None:
                name = found[1] if (found := called(call.operands)) else "a function through a pointer"
                place = self.module.position(call.attached("dbg"))
                is_exported = name in self.module.functions and not is_final(self.module, self.module.functions[name])
                is_flag = is_exported and self.module.flags.get("SemanticInterposition") == "i32 1"
                why = ", which -fsemantic-interposition lets another library replace" if is_flag else ""
                return f"{quote(place)} calls {name}{why}"
        return None

    def helpers(self, graph: Graph, labels: Iterable[str]) -> set[str] | None:
        """Returns the functions to inline so that the blocks call only mathematics, or None if that cannot be done."""
        names = set[str]()
        for call in _calls(graph, labels):
            if (needed := self._helpers_for(call)) is None:
                return None
            names |= needed
        return names

    def _helpers_for(self, call: Instruction) -> set[str] | None:
        if (found := called(call.operands)) is None:  # `callees.py` may vouch for one that returns a float.
            return set() if _FLOAT.search(call.operands.partition("%")[0]) else None
        _, name, arguments = found
        if name in self.module.functions:
            return self._closure(name)
        return set() if name.startswith("llvm.") or _may_be_mathematics(arguments) else None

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

    def _facts(self, graph: Graph, loop: NaturalLoop) -> LoopFacts:
        if loop not in self._loops:
            self._loops[loop] = LoopFacts(self.module, graph, loop)
        return self._loops[loop]

    def _most_work(self, graph: Graph, loop: NaturalLoop, in_call: float) -> float:
        """Returns a bound on the operations of a whole nest, given one on those of a call."""
        facts = self._facts(graph, loop)
        own = sum(cost(each) + (in_call if each.opcode in ("call", "invoke") else 0) for each in facts.instructions)
        return max(facts.trips, 1) * (own + sum(self._most_work(graph, each, in_call) for each in loop.inner))


def is_final(module: Module, function: LlvmFunction) -> bool:
    """As in clang, an exported function of a shared library is final unless `-fsemantic-interposition` is given."""
    is_bound = _FINAL.search(function.prefix) or module.flags.get("SemanticInterposition") != "i32 1"
    return bool(is_bound) and not _REPLACEABLE.search(function.prefix)


def _calls(graph: Graph, labels: Iterable[str]) -> Iterator[Instruction]:
    return (call for label in labels for call in graph.function.blocks[label].calls)


def _may_be_mathematics(arguments: list[str]) -> bool:
    return any(map(_FLOAT.search, arguments)) and not any(each.startswith("ptr") for each in arguments)
