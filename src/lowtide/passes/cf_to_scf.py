"""Turns the branches that Triton makes for early returns into nested `scf.if`s.

    cf.cond_br %done, ^exit, ^rest        scf.if %done {
    ^exit: return                   ->    } else { ... }
    ^rest: ...; return                    return

A block with one way in is nested at the branch that leads to it. A block with several is a *join*:
it comes after the code of its immediate dominator, under a flag that says whether it was reached.
The function's exit is the last join. Nothing is duplicated.
"""

from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter

from lowtide.dialects import control, types
from lowtide.dialects.core import Block, ModuleOp, Operation, Value, blocks, body, body_ops, position, terminator, walk
from lowtide.dialects.spec import operand
from lowtide.errors import Error, located
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.passes import Context

Jumps = dict[Block, list[Value]]
"""Maps each join block that some code may jump to, to a flag for whether it did and then the block's arguments."""


def cf_to_scf(module: ModuleOp, context: Context) -> None:
    for function in reversed(walk(module)):  # Also the bodies of `tt.map_elementwise` and the like.
        if len(function.regions) == 1 and len(blocks(function)) > 1:
            _Structurizer(function).run()


class _Structurizer:
    def __init__(self, function: Operation) -> None:
        self.function = function
        self.end = next(end for end in map(terminator, blocks(function)) if not end.successors)
        self.exit = Block(arg_types=self.end.operand_types)
        self.entry = Block(arg_types=body(function).arg_types)
        self.b = Builder(self.entry, None, function.location)

        ways_in: dict[Block, list[Block]] = {body(function): []}
        stack = [body(function)]
        while stack:
            for target, _ in self.targets(block := stack.pop()):
                if target not in ways_in and target is not self.exit:
                    stack.append(target)
                ways_in.setdefault(target, []).append(block)
        try:
            order = list(TopologicalSorter(ways_in).static_order())
        except CycleError:
            raise Error(located(position(function), "a loop made of branches is not supported")) from None

        dominators: dict[Block, list[Block]] = {}
        self.joins_after: dict[Block, list[Block]] = {block: [] for block in order}
        self.joins = {block for block in order if len(ways_in[block]) > 1} | {self.exit}
        for block in order:
            chains = [dominators[source] for source in ways_in[block]]
            shared = [step[0] for step in zip(*chains) if len(set(step)) == 1]
            dominators[block] = [*shared, block]
            if block in self.joins and block is not self.exit:
                self.joins_after[shared[-1]].append(block)

    def targets(self, block: Block) -> list[tuple[Block, Sequence[Value]]]:
        end = terminator(block)
        return control.successors(end) or [(self.exit, tuple(end.operands))]

    def run(self) -> None:
        old = blocks(self.function)
        self.b.remake(self.end, self.emit(old[0], self.entry.args)[self.exit][1:])
        for block in old:
            self.function.regions[0].detach_block(block).drop_all_references()
        self.function.regions[0].add_block(self.entry)

    def emit(self, block: Block, arguments: Sequence[Value]) -> Jumps:
        """Moves the code of a block, and of all that it dominates, to the builder, and returns the jumps that
        leave it.
        """
        for old, new in zip(block.args, arguments, strict=True):
            old.replace_all_uses_with(new)
        self.b.move(*body_ops(block))
        targets = self.targets(block)
        if len(targets) == 1:
            jumps = self.jump(*targets[0])
        else:
            arms = [Block(), Block()]
            taken = []
            for arm, target in zip(arms, targets):
                with self.b.inside(arm):
                    taken.append(self.jump(*target))
            jumps = self.merge(operand(terminator(block), "condition"), arms, taken)
        for join in self.joins_after[block]:
            reached, *values = jumps.pop(join)
            with self.b.inside(arm := Block()):
                onward = self.emit(join, values)
            jumps = self.merge(reached, [arm, Block()], [onward, jumps])
        return jumps

    def jump(self, target: Block, arguments: Sequence[Value]) -> Jumps:
        if target in self.joins:
            return {target: [self.b.constant(1, types.i1), *arguments]}
        return self.emit(target, arguments)

    def merge(self, condition: Value, arms: list[Block], taken: list[Jumps]) -> Jumps:
        """Put two blocks into an `scf.if` that yields the jumps of the one that ran."""
        b, joins = self.b, list(taken[0] | taken[1])
        shapes = {join: [types.i1, *join.arg_types] for join in joins}
        for arm, jumps in zip(arms, taken):
            with b.inside(arm):
                b.op("scf.yield", [jumps.get(join) or [*map(b.zero, shapes[join])] for join in joins])
        results = iter(b.op("scf.if", [condition], [type for join in joins for type in shapes[join]], *arms).results)
        return {join: [next(results) for _ in shapes[join]] for join in joins}
