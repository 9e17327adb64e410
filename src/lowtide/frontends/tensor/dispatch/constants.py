"""Finds the values of a tensor program that are the same on every call."""

from itertools import takewhile

from lowtide.dialects import control, types
from lowtide.dialects.core import Operation, Value, blocks, body, free_operands
from lowtide.dialects.spec import operand

CONSTANT = "lowtide.constant"
"""This attribute marks an argument whose value is given at compile time."""
MAY_FAIL = "lowtide.may_fail"
"""This attribute marks a dispatch that has an assertion."""
_OPAQUE = ("util.optimization_barrier", "scf.while")
"""These are never evaluated at compile time: a barrier forbids it, and an `scf.while` may never end."""


def constants(function: Operation) -> dict[Value, None]:
    """Returns the constant values in program order. Inside a loop or branch, it takes only those safe to speculate."""
    found: dict[Value, None] = dict.fromkeys(
        body(function).args[n] for n in sorted(control.marked_arguments(function, CONSTANT))
    )

    def may_stop(op: Operation) -> bool:
        """Returns whether the op is a constant assertion, without which the ops after it may be out of bounds."""
        return op.name == "cf.assert" and operand(op, "condition") in found

    def visit(op: Operation, is_nested: bool) -> None:
        needs = op.operands if op.name in control.ISOLATED else free_operands(op)
        is_static = all(types.DYNAMIC not in types.shape(type) for type in op.result_types)
        is_safe = not is_nested or (
            op.name not in ("tensor.extract", *control.STRUCTURED)
            and all(types.is_tensor(x.type) for x in needs)
            and MAY_FAIL not in op.attributes
        )
        if is_static and is_safe and all(x in found for x in needs) and not any(x.name in _OPAQUE for x in op.walk()):
            found.update(dict.fromkeys(op.results))
        elif op.name in control.STRUCTURED:
            for inner in (inner for block in blocks(op) for inner in takewhile(lambda x: not may_stop(x), block.ops)):
                visit(inner, True)

    for op in body(function).ops:
        visit(op, False)
    return found
