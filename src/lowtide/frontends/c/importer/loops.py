"""Finds the natural loops in a function's control-flow graph."""

from collections.abc import Collection, Iterable

from lowtide.errors import Position
from lowtide.frontends.c.importer.llvm_text import LlvmFunction, Module
from lowtide.graphs import reverse_postorder


class NaturalLoop:
    def __init__(self, header: str, blocks: set[str], entries: list[str], latches: list[str]) -> None:
        self.header, self.blocks, self.latches = header, blocks, latches
        self.entries = entries
        """These are the blocks outside the loop that jump to its header."""
        self.inner: list[NaturalLoop] = []


class Graph:
    def __init__(self, function: LlvmFunction) -> None:
        self.function = function
        self.successors = {label: block.successors for label, block in function.blocks.items()}
        self.predecessors: dict[str, list[str]] = {label: [] for label in self.successors}
        for label, targets in self.successors.items():
            for target in targets:
                self.predecessors[target].append(label)
        reached = reverse_postorder(next(iter(self.successors)), self.successors.__getitem__)
        self.order = {label: n for n, label in enumerate(reached)}
        self.loops = {loop.header: loop for loop in map(self._loop_at, self.order) if loop}
        self.outermost: list[NaturalLoop] = []
        around: list[NaturalLoop] = []
        for loop in self.loops.values():
            parent = next((each for each in reversed(around) if loop.header in each.blocks), None)
            (parent.inner if parent else self.outermost).append(loop)
            around.append(loop)

    def _loop_at(self, header: str) -> NaturalLoop | None:
        """Returns the loop with this header, or None if there is none or a `goto` enters it in the middle."""
        latches = [each for each in self.predecessors[header] if self.order.get(each, -1) >= self.order[header]]
        blocks, stack = {header}, list(latches)
        while stack:
            if (label := stack.pop()) not in blocks:
                if self.order.get(label, -1) < self.order[header]:
                    return None
                blocks.add(label)
                stack += self.predecessors[label]
        entries = [each for each in self.predecessors[header] if each not in blocks]
        return NaturalLoop(header, blocks, entries, latches) if latches else None

    def exits(self, loop: NaturalLoop) -> list[tuple[str, str]]:
        return [(each, to) for each in loop.blocks for to in self.successors[each] if to not in loop.blocks]

    def join(self, arms: Iterable[str], stop: str | None, ignored: Collection[tuple[str, str]] = ()) -> str | None:
        """Returns the first block that every path from the arms passes through, or None. Paths end at `stop`."""
        frontier = set(arms)
        while len(frontier) > 1:
            first = min(frontier - {stop}, key=self.order.__getitem__)
            onward = [(first, to) for to in self.successors[first]]
            edges = self.exits(self.loops[first]) if first in self.loops else onward
            following = [to for source, to in edges if (source, to) not in ignored]
            if not following or any(each != stop and self.order[each] <= self.order[first] for each in following):
                return None
            frontier = frontier - {first} | set(following)
        return frontier.pop()

    def hints(self, module: Module, loop: NaturalLoop) -> list[str]:
        """Returns the metadata that clang attached to the loop: its place in the source, then any pragmas."""
        return module.members(self.function.blocks[loop.latches[0]].instructions[-1].attached("llvm.loop"))[1:]

    def position(self, module: Module, loop: NaturalLoop) -> Position | None:
        nodes = [
            *self.hints(module, loop),
            *(i.attached("dbg") for i in self.function.blocks[loop.header].instructions),
        ]
        return next(filter(None, map(module.position, nodes)), None)
