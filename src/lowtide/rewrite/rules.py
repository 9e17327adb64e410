"""A rule is a small function in a table keyed by op name.

It gets a builder that inserts before the op, with the op's location, and gives one of:

- the values that replace the op's results (none for an op without results);
- `CHANGED`, having changed the op in place;
- `Declined(reason)`. Whatever it built by then is removed.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from lowtide.dialects.core import Operation, Value, check_op_names, position, replace
from lowtide.errors import Error, InternalError, located
from lowtide.rewrite.builder import Builder

State = TypeVar("State")


@dataclass(frozen=True)
class Declined:
    reason: str


class Changed:
    pass


CHANGED = Changed()
Outcome = Value | Sequence[Value] | Changed | Declined
Rule = Callable[[Builder, Operation, State], Outcome]


class Rules(Generic[State]):
    """Holds rewrite rules by op name. They share a kind of state, such as the target or an analysis."""

    def __init__(self, *included: "Rules[State]") -> None:
        self._table: dict[str, list[Rule[State]]] = defaultdict(list)
        for other in included:
            for name, rules in other._table.items():
                self._table[name] += rules

    def on(self, *names: str) -> Callable[[Rule[State]], Rule[State]]:
        check_op_names(names)

        def add(rule: Rule[State]) -> Rule[State]:
            for name in names:
                self._table[name].append(rule)
            return rule

        return add

    def __contains__(self, name: str) -> bool:
        return name in self._table

    def apply(self, b: Builder, op: Operation, state: State) -> Sequence[Value] | Changed | Declined:
        """Tries the op's rules in order, and returns the first outcome that is no refusal.

        The caller replaces the op.
        """
        reasons = []
        for rule in self._table.get(op.name, ()):
            outcome = _run(rule, b, op, state)
            if not isinstance(outcome, Declined):
                return [outcome] if isinstance(outcome, Value) else outcome
            reasons.append(outcome.reason)
            b.undo()
        return Declined("; ".join(reasons) or "no rule applies")


def _run(rule: Rule[State], b: Builder, op: Operation, state: State) -> Outcome:
    try:
        return rule(b, op, state)
    except (Error, InternalError):
        raise
    except Exception as error:
        raise InternalError(located(position(op), f"the rule {rule.__name__} failed on {op.name}")) from error


def rewrite_each(ops: Sequence[Operation], rules: Rules[State], state: State) -> list[tuple[Operation, Declined]]:
    """Applies the rules to each op once, in order, and returns the ops for which they declined."""
    declined = []
    for op in ops:
        if op.name in rules and op.parent is not None:
            outcome = rules.apply(Builder.at(op), op, state)
            if isinstance(outcome, Declined):
                declined.append((op, outcome))
            elif not isinstance(outcome, Changed):
                replace(op, outcome)
    return declined
