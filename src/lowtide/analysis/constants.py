"""Which values of a tensor program are the same on every call."""

from lowtide.dialects import control, types
from lowtide.dialects.core import Operation, Value, body, free_operands

CONSTANT = "lowtide.constant"
"""Marks an argument whose value is given at compile time."""
MAY_FAIL = "lowtide.may_fail"
"""Marks a dispatch that has an assertion."""
_OPAQUE = ("util.optimization_barrier", "scf.while")
"""The second may never end."""


def constants(function: Operation) -> dict[Value, None]:
    """In the order of their definitions. Inside a loop or branch, only what cannot depend on a test before it."""
    found: dict[Value, None] = dict.fromkeys(
        body(function).args[n] for n in sorted(control.marked_arguments(function, CONSTANT))
    )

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
            for inner in (inner for region in op.regions for block in region.blocks for inner in block.ops):
                visit(inner, True)

    for op in body(function).ops:
        visit(op, False)
    return found
