"""Estimates the register pressure of a `simd` loop's body, which limits how far the loop is unrolled."""

from itertools import accumulate

from lowtide.codegen.vectorize.lanes import Lanes, Unknown
from lowtide.dialects import types
from lowtide.dialects.core import Block, Value, walk
from lowtide.target import Target

OVERBOOKING = 2
"""Live values may fill the vector registers this many times, since LLVM folds and sinks many of the loads."""


def most_lanes(block: Block, lanes: Lanes, target: Target) -> int:
    """Returns the greatest power of two of lanes that can run together with few spills."""
    room = OVERBOOKING * target.registers * target.lanes * 4
    return 1 << (room // max(_live_bytes(block, lanes), 1) | 1).bit_length() - 1


def _live_bytes(block: Block, lanes: Lanes) -> int:
    """Returns the most bytes of varying values that one lane holds at once, with the ops in their written order."""
    ops = walk(block)
    born: dict[Value, int] = {}
    last_use: dict[Value, int] = {}
    for n, op in enumerate(ops):
        last_use.update(dict.fromkeys(op.operands, n))
        born.update((each, n) for each in op.results if lanes.step(each) is Unknown.VARYING)
    changes = [0] * len(ops)
    for value, n in born.items():
        changes[n] += types.size(value.type)
        changes[last_use.get(value, n)] -= types.size(value.type)
    return max(accumulate(changes))
