"""Finds what can be told of one loop from LLVM's text, for the screen. All that is defined outside it is fixed.

A value is *varying* if it depends on what the loop carries. It is *data* if it comes from memory that differs between
iterations, or from a recurrence that is not a count.
"""

import re
from collections.abc import Iterable
from functools import cached_property
from math import inf

from lowtide.frontends.c.importer.exits import own_exits
from lowtide.frontends.c.importer.llvm_text import LOCAL, Instruction, Module, called, split
from lowtide.frontends.c.importer.loops import Graph, NaturalLoop

SLOW = 50
"""A call or a division costs no more than this many plain operations."""
_FREE = {"getelementptr", "phi", "br", "switch", "sext", "zext", "trunc"}
_ADDITIVE = {"add", "sub", "select", *_FREE}


def cost(instruction: Instruction) -> int:
    is_slow = instruction.opcode in ("call", "invoke") or instruction.opcode.endswith(("div", "rem"))
    return SLOW if is_slow and "@llvm.lifetime" not in instruction.operands else 1


def _is_free(instruction: Instruction) -> bool:
    """A test for zero comes with the operation before it."""
    return instruction.opcode in _FREE or (instruction.opcode == "icmp" and instruction.operands.endswith(", 0"))


def _address(access: Instruction) -> str:
    return split(access.operands)[1].removeprefix("ptr ")


class LoopFacts:
    def __init__(self, module: Module, graph: Graph, loop: NaturalLoop) -> None:
        self._module, self._graph, self._loop = module, graph, loop
        self._blocks = [graph.function.blocks[each] for each in sorted(loop.blocks, key=graph.order.__getitem__)]
        self.instructions = [each for block in self._blocks for each in block.instructions]
        self.stores = [each for each in self.instructions if each.opcode == "store"]
        self._definitions = {each.result: each for each in self.instructions if each.result}
        self._uses = {each: LOCAL.findall(each.operands) for each in self.instructions}
        self._carried = {phi.result or "": phi for phi in self._blocks[0].phis}
        self._users: dict[str, list[str]] = {}
        for name, each in self._definitions.items():
            for used in self._uses[each]:
                self._users.setdefault(used, []).append(name)
        self._varying = self._derived(self._carried)

    def _derived(self, seeds: Iterable[str]) -> set[str]:
        found, stack = set(), list(seeds)
        while stack:
            if (name := stack.pop()) not in found:
                found.add(name)
                stack += self._users.get(name, ())
        return found

    def _cycle(self, carried: str) -> set[str]:
        """Returns the values through which a carried value comes back to itself in one iteration."""
        later, found, stack = self._derived([carried]), set(), list(self._uses[self._carried[carried]])
        while stack:
            if (name := stack.pop()) in later and name not in found and (name == carried or name not in self._carried):
                found.add(name)
                stack += self._uses[self._definitions[name]]
        return found

    @cached_property
    def _sums(self) -> dict[str, set[str]]:
        """Returns the cycle of each carried value that is only added to, which includes the counters."""
        cycles = {name: self._cycle(name) for name in self._carried}
        return {
            name: cycle
            for name, cycle in cycles.items()
            if name in cycle
            and (self._is_extreme(cycle) or all(self._definitions[each].opcode in _ADDITIVE for each in cycle))
        }

    def _is_extreme(self, cycle: set[str]) -> bool:
        """Returns whether a carried value is only compared and replaced, as a maximum is."""
        return all(self._definitions[each].opcode in ("phi", "select", "icmp") for each in self._derived(cycle))

    @property
    def only_sums(self) -> bool:
        """Returns whether the loop stores nothing, and has sums whose terms threads may take in any order.

        A loop that only counts does not qualify, since it does next to nothing but read.
        """
        steps = [self._definitions[each] for name in self._carried for each in self._cycle(name)]
        if all(
            re.search(r", -?\d+$", each.operands) for each in steps if each.opcode in ("add", "sub", "fadd", "fsub")
        ):
            return False
        is_free = all(x.opcode in _ADDITIVE or re.match(r"fast |reassoc ", x.operands) for x in steps)
        return is_free and not self.stores and self.exits == 1

    def _place(self, value: str) -> str:
        """Returns a text for a fixed address, which is the same if it is computed twice."""
        if (each := self._definitions.get(value)) is None or each.opcode not in ("getelementptr", "load"):
            return value
        return LOCAL.sub(lambda match: f"({self._place(match[0])})", each.operands)

    def _helper(self, call: Instruction) -> str:
        """Returns the text of the function that is called, or nothing if it is not in this file."""
        found = called(call.operands) if call.opcode in ("call", "invoke") else None
        return self._module.functions[found[1]].text if found and found[1] in self._module.functions else ""

    def is_varying(self, access: Instruction) -> bool:
        return _address(access) in self._varying

    @cached_property
    def _data(self) -> set[str]:
        rewritten = {self._place(_address(each)) for each in self.stores if not self.is_varying(each)}

        def is_read(name: str, each: Instruction) -> bool:
            if name in self._varying:
                return each.opcode == "load" or " = load " in self._helper(each)
            return each.opcode == "load" and bool(rewritten) and self._place(_address(each)) in rewritten

        reads = (name for name, each in self._definitions.items() if is_read(name, each))
        found = self._derived([*reads, *(self._carried.keys() - self._sums.keys())])
        if all(found.isdisjoint(self._uses[block.end]) for block in self._blocks):
            return found
        merged = []  # These are chosen by a branch, which may be one on data.
        for block in self._blocks:
            inside = self._graph.loops.get(block.label, self._loop).blocks
            for phi in block.phis:
                if len({value for label, value in phi.incoming().items() if label in inside}) > 1:
                    merged.append(phi.result or "")
        return self._derived([*found, *merged])

    @cached_property
    def _tests(self) -> list[Instruction]:
        exits = {each.source for each in own_exits(self._graph, self._loop)}
        return [self._graph.function.blocks[each].end for each in exits]

    @property
    def exits(self) -> int:
        """Returns the number of ways out, apart from failures."""
        return len(self._tests)

    @cached_property
    def is_counted(self) -> bool:
        """Returns whether only counters and failures end the loop. A helper may keep a counter out of sight."""
        tested = {name for each in self._tests for name in self._uses[each]}
        has_counter = not tested.isdisjoint(self._varying) or any(map(self._helper, self.instructions))
        return has_counter and tested.isdisjoint(self._data)

    @cached_property
    def trips(self) -> float:
        """Returns a bound on the iterations, which is infinite unless a counter goes from one constant to another."""
        end = self._blocks[0].end
        test = self._definitions.get(self._uses[end][0]) if end in self._tests else None
        match = re.search(r"(\w+) i\d+ (%\S+), (-?\d+)$", test.operands) if test and test.opcode == "icmp" else None
        if not match or match[2] not in self._sums:
            return inf
        starts = [
            value for label, value in self._carried[match[2]].incoming().items() if label not in self._loop.blocks
        ]
        if len(starts) != 1 or not re.fullmatch(r"-?\d+", starts[0]):
            return inf
        return abs(int(match[3]) - int(starts[0])) + match[1].endswith(("le", "ge"))

    @property
    def is_sequential(self) -> bool:
        """Returns whether there is a recurrence other than a sum, a sum that is read on the way, or a scatter."""
        sums = (cycle for name, cycle in self._sums.items() if name in self._data and not self._is_extreme(cycle))
        stored = {name for each in self.stores for name in self._uses[each]}
        is_read = any(self._derived(cycle) != cycle or not stored.isdisjoint(cycle) for cycle in sums)
        return len(self._sums) < len(self._carried) or is_read or not self._data.isdisjoint(map(_address, self.stores))

    @property
    def operations(self) -> int:
        """Returns no less than the cost of an iteration without its counters and addresses, or 0 if it only copies."""
        needed, changing = set[Instruction](), self._varying | self._data
        stack = [
            *(self._data & self._carried.keys()),
            *(name for each in self.stores for name in self._uses[each][:-1]),
        ]
        while stack:
            if (name := stack.pop()) in changing and (each := self._definitions[name]) not in needed:
                needed.add(each)
                stack += self._uses[each] if each.opcode not in ("load", "getelementptr") else []
        work = {each for each in needed if not _is_free(each)} | set(filter(self._helper, self.instructions))
        return len(self.stores) + sum(map(cost, work)) if any(each.opcode != "load" for each in work) else 0
