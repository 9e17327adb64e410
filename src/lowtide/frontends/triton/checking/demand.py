"""Finds the elements of a load that the kernel can use. One that it throws away may race without harm.

%x = tt.load %p
tt.store %q, %x * 2, %mask          only the elements of %x under %mask count
"""

from collections.abc import Iterable

from lowtide.dialects import tt, types
from lowtide.dialects.core import Operation, Use, Value, producer
from lowtide.dialects.spec import Effect, is_elementwise, operand, optional, own_effect
from lowtide.rewrite.builder import Builder

MAX_VALUES = 100
"""A load that flows into more values than this counts as used everywhere."""

MAX_CASES = 4

Case = frozenset[tuple[Value, bool]]
"""A case holds where each of these masks has the given truth."""
Cases = frozenset[Case]
"""An element is used only where at least one of these cases holds."""
ALWAYS: Cases = frozenset({frozenset()})


def used_elements(b: Builder, load: Operation) -> Value:
    """Returns a mask for a load's live elements whose values may matter. The builder inserts directly before it."""
    mask = optional(load, "mask") or b.constant(1, types.like(load.results[0].type, types.i1))
    demand, used = _Demand(b, load), b.zero(mask.type)
    cases = _fewest(case - demand.case(mask) for case in demand.of(load.results[0]))
    for case in sorted(sorted((demand.numbers[value], truth) for value, truth in case) for case in cases):
        holds, conditions = b.constant(1, mask.type), list(demand.numbers)
        for number, truth in case:
            if copy := demand.available(conditions[number]):
                copy = copy if types.same(copy.type, mask.type) else b.value("tt.splat", [copy], mask.type)
                holds = b.all(holds, copy if truth else b.negate(copy))
        used = b.apply("arith.ori", used, holds)
    return b.all(mask, used)


def _fewest(cases: Iterable[Case]) -> Cases:
    """Drops the cases that imply others. Too many are replaced by what they have in common."""
    given = set(cases)
    kept = frozenset(case for case in given if not any(other < case for other in given))
    return kept if len(kept) <= MAX_CASES else frozenset({frozenset.intersection(*kept)})


class _Demand:
    def __init__(self, b: Builder, load: Operation) -> None:
        self._b, self._load = b, load
        self._known: dict[Value, Cases] = {}
        self._copies: dict[Value, Value | None] = {}
        self.numbers: dict[Value, int] = {}
        """Numbers the masks as they are met, so that the code does not depend on the order within a set."""

    def of(self, value: Value) -> Cases:
        if value not in self._known:
            self._known[value] = ALWAYS
            if len(self._known) < MAX_VALUES and value.uses:
                self._known[value] = _fewest([case for use in value.uses for case in self._through(use)])
        return self._known[value]

    def case(self, condition: Value, truth: bool = True) -> Case:
        if parts := producer(condition, "arith.andi" if truth else "arith.ori"):
            return self.case(parts.operands[0], truth) | self.case(parts.operands[1], truth)
        self.numbers.setdefault(condition, len(self.numbers))
        return frozenset({(condition, truth)})

    def _through(self, use: Use) -> Cases:
        op = use.operation
        if op.name in (*tt.ACCESSES, "rt.check_access"):
            mask = operand(op, "mask") if op.name == "rt.check_access" else optional(op, "mask")
            is_guarded = use.index == 0 or (use.index == 1 and op.name not in ("tt.load", "tt.atomic_load"))
            return frozenset({self.case(mask)}) if mask and is_guarded else ALWAYS
        if not is_elementwise(op) or own_effect(op) != Effect.NONE or len(op.results) != 1:
            return ALWAYS
        later = self.of(op.results[0])
        if op.name == "arith.select" and use.index > 0:
            return frozenset(case | self.case(op.operands[0], use.index == 1) for case in later)
        return later

    def available(self, value: Value) -> Value | None:
        """Returns a value as it can be had before the load, or None if it depends on something that comes later."""
        if value not in self._copies:
            self._copies[value] = None
            op = producer(value)
            if _precedes(value, self._load):
                self._copies[value] = value
            elif op and not op.regions and own_effect(op) == Effect.NONE and len(self._copies) < MAX_VALUES:
                operands = [*filter(None, map(self.available, op.operands))]
                if len(operands) == len(op.operands):
                    self._copies.update(zip(op.results, self._b.remake(op, operands)))
        return self._copies[value]


def _precedes(value: Value, op: Operation) -> bool:
    owner = value.owner
    block = owner.parent if isinstance(owner, Operation) else owner
    beside = block.find_ancestor_op_in_block(op) if block else None
    return beside is not None and (not isinstance(owner, Operation) or owner.is_before_in_block(beside))
