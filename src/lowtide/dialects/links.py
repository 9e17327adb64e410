"""Holds every use of the private fields by which xDSL links ops, values and uses.

xDSL's own methods go through several layers of properties and checks for each link, which would take a third of a
compile. These functions leave the same fields as those methods would, and `tests/dialects/test_links.py` compares them.
"""

from collections.abc import Collection, Mapping, Sequence
from operator import attrgetter
from typing import Any

from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Attribute, Block, Operation, OpResult, Region, SSAValue, SSAValues, Use
from xdsl.irdl import IRDLOperation


def _use_native_accessors() -> None:
    """Replaces some of xDSL's one-line methods by built-in ones that mean the same."""
    kind: Any
    for kind in (SSAValue, Operation, Block, Region, Use):
        kind.__hash__, kind.__eq__ = object.__hash__, object.__eq__
    fields = {
        SSAValue: ("type",),
        Operation: ("next_op", "prev_op"),
        Block: ("first_op", "last_op", "args", "next_block"),
        Region: ("first_block",),
        Use: ("operation", "index"),
    }
    for kind, names in fields.items():
        for name in names:
            setattr(kind, name, property(attrgetter(f"_{name}")))


_use_native_accessors()


class _Values(SSAValues[Any]):
    """Indexes as quickly as a tuple does. xDSL's own ops cannot have it, since they ask a slice for its `types`."""

    __getitem__ = tuple.__getitem__  # type: ignore[assignment]


def operands_of(op: Operation) -> Sequence[SSAValue]:
    """Returns the operands that an op has now, where `op.operands` makes a view that follows later changes."""
    return op._operands


def create(
    kind: type[Operation],
    operands: Sequence[SSAValue],
    properties: Mapping[str, Attribute],
    results: Sequence[Attribute],
    location: LocationAttr,
) -> Operation:
    """Returns a new op without regions or successors."""
    values = SSAValues if IRDLOperation in kind.__mro__ else _Values
    op, uses = object.__new__(kind), list[Use]()
    for operand in operands:
        following = operand.first_use
        use = operand.first_use = Use(op, len(uses), None, following)
        if following is not None:
            following._prev_use = use
        uses.append(use)
    op._operands, op._operand_uses = values(operands), tuple(uses)
    if len(results) == 1:
        op.results = values((OpResult(results[0], op, 0),))
    else:
        op.results = values([OpResult(each, op, index) for index, each in enumerate(results)])
    op.properties, op.attributes, op.location = dict(properties), {}, location
    op.regions, op.parent, op._next_op, op._prev_op = (), None, None, None
    return op


def insert(op: Operation, block: Block, before: Operation | None) -> None:
    """Links a detached op into a block, before one of its ops or at its end."""
    assert op.parent is None and (before is None or before.parent is block)
    if before is None:
        previous, block._last_op = block._last_op, op
    else:
        previous, before._prev_op = before._prev_op, op
    if previous is None:
        block._first_op = op
    else:
        previous._next_op = op
    op.parent, op._prev_op, op._next_op = block, previous, before


def erase(op: Operation) -> None:
    """Removes an op whose results have no uses outside it."""
    op.detach()
    op.drop_all_references()
    for result in op.results:
        if result.first_use is not None:
            raise ValueError(f"a result of {op.name} is erased while it still has uses")


def replace_uses(old: SSAValue, new: SSAValue) -> None:
    if old is new:
        return
    use, old.first_use = old.first_use, None
    while use is not None:
        following, user = use._next_use, use._operation
        operands = list(user._operands)
        operands[use._index] = new
        user._operands = type(user._operands)(operands)
        new.add_use(use)
        use = following


def collect(block: Block, names: Collection[str], found: list[Operation]) -> None:
    """Appends the ops in a block that have one of the names, or all if there are none, each before those inside it."""
    op = block._first_op
    while op is not None:
        if not names or op.name in names:
            found.append(op)
        if op.regions:
            for region in op.regions:
                inner = region._first_block
                while inner is not None:
                    collect(inner, names, found)
                    inner = inner._next_block
        op = op._next_op
