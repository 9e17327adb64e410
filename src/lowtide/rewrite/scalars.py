"""Computes a scalar earlier than where it stands, by repeating the pure ops behind it."""

from lowtide.dialects import types
from lowtide.dialects.core import Operation, Value, ancestors, producer, walk
from lowtide.dialects.spec import Effect, own_effect
from lowtide.rewrite.builder import Builder


class Scalars:
    """Knows the order of the ops that a function has now. One that is added later is taken to dominate."""

    def __init__(self, function: Operation) -> None:
        self._order = {op: number for number, op in enumerate(walk(function))}

    def is_known_at(self, value: Value, place: Operation) -> bool:
        """Returns whether a value is defined before an op, or can be computed there."""
        return self._missing(value, place) is not None

    def at(self, b: Builder, value: Value, place: Operation) -> Value:
        """Returns a value that is known at `place`, for a builder that stands there or later."""
        mapping: dict[Value, Value] = {}
        for op in self._missing(value, place) or ():
            b.clone(op, mapping)
        return mapping.get(value, value)

    def _missing(self, value: Value, place: Operation) -> list[Operation] | None:
        found: set[Operation] = set()
        around, stack = [place, *ancestors(place)], [value]
        while stack:
            if self._dominates(value := stack.pop(), around) or (op := producer(value)) in found:
                continue
            if op is None or op.regions or own_effect(op) != Effect.NONE:
                return None
            if any(types.is_shaped(each.type) for each in op.operands):
                return None
            found.add(op)
            stack += op.operands
        return sorted(found, key=self._order.__getitem__)

    def _dominates(self, value: Value, around: list[Operation]) -> bool:
        if (op := producer(value)) is None:
            return any(each.parent is value.owner for each in around)
        return op not in self._order or any(
            each.parent is op.parent and self._order[op] < self._order[each] for each in around
        )
