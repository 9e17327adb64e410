"""Turns a select into a branch where its condition holds for a whole run, so that only one arm is computed.

%y = exp %x;  select %c, %a, %y    ->    scf.if %c { %a } else { exp %x }
"""

from lowtide.codegen.costs import EXPENSIVE, cost
from lowtide.codegen.vectorize.lanes import Lanes
from lowtide.dialects.core import Block, Operation, Value, producer, replace, users
from lowtide.dialects.spec import Effect, effect
from lowtide.rewrite.builder import Builder


def branch_on_uniform_selects(block: Block, lanes: Lanes) -> bool:
    """Returns whether it changed the block, which `lanes` then no longer describes."""
    has_changed = False
    for op in [op for op in block.ops if op.name == "arith.select" and lanes.step(op.operands[0]) == 0]:
        condition, *arms = op.operands
        behind = [_only_for(arm, op) for arm in arms]
        if op.parent is block and max(sum(map(cost, ops)) for ops in behind) >= 2 * EXPENSIVE:
            b, has_changed = Builder.at(op), True

            def fill(
                n: int, b: Builder = b, arms: list[Value] = arms, behind: list[list[Operation]] = behind
            ) -> list[Value]:
                b.move(*behind[n])
                return [arms[n]]

            replace(op, b.branch(condition, lambda: fill(0), lambda: fill(1)))
    return has_changed


def _only_for(arm: Value, select: Operation) -> list[Operation]:
    """Returns, in order, the pure ops of the select's block that only this arm needs."""
    root = producer(arm)
    if root is None or root.parent is not select.parent or users(arm) != [select]:
        return []
    found: dict[Operation, None] = {}
    op: Operation | None = root
    while op is not None:
        needed_by = [user for result in op.results for user in users(result)]
        is_own = op is root or (needed_by and all(user in found for user in needed_by))
        if is_own and effect(op) == Effect.NONE and not op.regions:
            found[op] = None
        op = op.prev_op
    return [*reversed(found)]
