"""Guesses the axis along which a block's elements are neighbours in memory. Only speed depends on it."""

from lowtide.dialects import tt, types
from lowtide.dialects.arith import constant
from lowtide.dialects.core import Operation, Value, walk
from lowtide.dialects.spec import is_elementwise

_KEEPS_STEP = ("tt.addptr", "arith.addi", "arith.subi", "arith.select", "arith.minsi", "arith.maxsi", "tt.bitcast")
_KEEPS_STEP_OF_FIRST = ("arith.extsi", "arith.extui", "arith.trunci", "arith.remsi", "arith.remui")


def unit_axes(function: Operation) -> dict[Value, frozenset[int]]:
    """Returns, for each integer and pointer block of a `tt` function, the axes along which it mostly grows by one."""
    found: dict[Value, frozenset[int]] = {}
    none = frozenset[int]()
    for op in walk(function):
        if len(op.results) != 1 or not types.is_tensor(op.results[0].type):
            continue
        operands = [found.get(operand, none) for operand in op.operands]
        if op.name == "tt.make_range":
            found[op.results[0]] = frozenset({0})
        elif op.name in tt.REARRANGEMENTS:
            moved = enumerate(tt.source_axes(op) or ())
            found[op.results[0]] = frozenset(new for new, axis in moved if axis in operands[0])
        elif op.name in _KEEPS_STEP_OF_FIRST or (op.name == "arith.muli" and constant(op.operands[1]) == 1):
            found[op.results[0]] = operands[0]
        elif op.name in _KEEPS_STEP and is_elementwise(op):
            found[op.results[0]] = none.union(*operands)
    return found
