"""Applies rules until none does anything, folding ops and dropping dead ones along the way."""

from collections.abc import Callable

from lowtide.dialects.core import Operation, Value, erase, operands_of, position, producer, replace, users, walk
from lowtide.dialects.folds import fold
from lowtide.dialects.spec import Effect, effect, is_terminator
from lowtide.errors import InternalError, located
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.rules import Changed, Declined, Rules, State

Filter = Callable[[Operation], bool]
REWRITES_PER_OP = 20
"""The most rewrites for each op. More are taken as proof of rules that undo each other and would run for ever."""


def is_dead(op: Operation) -> bool:
    for result in op.results:
        if result.first_use is not None:
            return False
    return not is_terminator(op) and effect(op) != Effect.WRITE


def apply_greedily(root: Operation, rules: Rules[State], state: State, where: Filter = lambda op: True) -> None:
    """Applies the rules to a fixed point, leaving alone the ops for which `where` is false."""
    pending = dict.fromkeys(reversed(walk(root)))  # An ordered set, taken from the end.
    budget = REWRITES_PER_OP * (len(pending) + sum(map(len, map(operands_of, pending))) + 1)
    while pending:
        op, _ = pending.popitem()
        if op.parent is None or not where(op):
            continue
        touched = _visit(op, rules, state)
        if touched is not None:
            pending.update(dict.fromkeys(reversed(touched)))
            budget -= 1
            if budget < 0:
                raise InternalError(located(position(op), f"the rules for {op.name} do not converge"))


def _visit(op: Operation, rules: Rules[State], state: State) -> list[Operation] | None:
    """Simplifies one op, and returns the ops that are worth another look, or None if nothing changed."""
    if is_dead(op):
        touched = _neighbours(op)
        erase(op)
        return touched
    folded = fold(op.name, operands_of(op), op.results[0].type, op.properties) if len(op.results) == 1 else None
    if folded is None and op.name not in rules:
        return None
    b, touched = Builder.at(op), _neighbours(op)
    if folded is not None:
        replace(op, [folded if isinstance(folded, Value) else b.constant(folded, op.results[0].type)])
        return b.created + touched
    outcome = rules.apply(b, op, state)
    if isinstance(outcome, Declined):
        return None
    if isinstance(outcome, Changed):
        return [*b.created, op, *touched]
    replace(op, outcome)
    return b.created + touched


def _neighbours(op: Operation) -> list[Operation]:
    operands = [value for inner in ((op, *walk(op)) if op.regions else (op,)) for value in operands_of(inner)]
    found = [*map(producer, operands), *(user for result in op.results for user in users(result))]
    parent = op.parent_op()
    return [other for other in (*found, parent) if other is not None and (other is not parent or _is_last(op))]


def _is_last(op: Operation) -> bool:
    """Returns whether only a terminator would be left in the op's block, so that its parent may have become dead."""
    return op.prev_op is None and op.next_op is not None and op.next_op.next_op is None
