"""Rough costs, in the time of one vector add."""

from math import prod
from typing import NamedTuple

from lowtide.dialects import math, ptr, simd, types
from lowtide.dialects.arith import DIVISIONS, constant_int
from lowtide.dialects.core import Block, Operation, blocks
from lowtide.dialects.spec import SPECS, is_terminator, operand, prop

EXPENSIVE = 8
"""The cost from which it pays to store a result rather than compute it twice."""
MIN_VECTOR_AXIS = 4
"""The shortest axis that is worth vectorizing. Along a shorter one, most lanes would be idle."""
UNBOUNDED = 1 << 40
TYPICAL_TRIPS = 8
"""The length of a loop that only the arguments decide, where a guess is more useful than `UNBOUNDED`."""
TYPICAL_SIDE = 128
"""The length that is assumed for a side of a block that a mask has made dynamic."""

_FREE = ("arith.constant", "tensor.splat", "tensor.empty", "tensor.extract_slice", "linalg.generic", "arith.bitcast")
_CHEAP_MATH = ("math.absf", "math.absi", "math.fma", "math.floor", "math.ceil", "math.copysign")
CALL = 40
"""The cost of a call to the C library from a C nest."""


class _Cost(NamedTuple):
    vector: int
    """The cost in a kernel or a dispatch, where math functions are inlined on vectors and a call is made for
    each lane.
    """
    scalar: int = 1
    """The cost in one iteration of a C nest, where math functions stay calls to the C library."""


_COSTS = {
    **{name: _Cost(2 * EXPENSIVE) for name in SPECS if name.startswith("math.")},
    **dict.fromkeys(math.TRANSCENDENTAL, _Cost(2 * EXPENSIVE, CALL)),
    **dict.fromkeys(_CHEAP_MATH, _Cost(1)),
    "math.sqrt": _Cost(2 * EXPENSIVE, EXPENSIVE),
    **dict.fromkeys(_FREE, _Cost(0)),
    **{f"arith.{name}": _Cost(EXPENSIVE, EXPENSIVE) for name in (*DIVISIONS, "divf")},
    **dict.fromkeys(("arith.remf", "rt.atomic_rmw", "rt.atomic_cas"), _Cost(100)),
    "rt.update": _Cost(3),
    "rt.libm": _Cost(100, CALL),
    "llvm.call": _Cost(1, CALL),
    "rt.print": _Cost(10_000),
    "rt.atomic_poll": _Cost(UNBOUNDED),
}
_PLAIN = _Cost(1)


def cost(op: Operation) -> int:
    """Returns the cost of computing one element of an op, without its regions."""
    if op.name == "ptr.gather":
        return 2 * EXPENSIVE if ptr.unit_axis(op) is None else 3
    return 0 if is_terminator(op) else cost_of(op.name)


def cost_of(name: str) -> int:
    return _COSTS.get(name, _PLAIN).vector


def scalar_cost_of(name: str) -> int:
    """Returns the cost of an op in one iteration of a C nest, in the time of one scalar add."""
    return _COSTS.get(name, _PLAIN).scalar


def total_cost(block: Block, lanes: int, unknown: int = UNBOUNDED) -> int:
    """Returns the cost of running a block once, after bufferization. A loop with no bound runs `unknown` times."""
    total = 0
    for op in block.ops:
        once = sum(total_cost(inner, lanes, unknown) for inner in blocks(op))
        total += cost(op) + _bulk_work(op) // lanes + once * trips(op, lanes, unknown)
    return min(total, UNBOUNDED)


def _bulk_work(op: Operation) -> int:
    """Returns how many elements a copy moves or how many terms a matrix product adds, and 0 for any other op."""
    if op.name == "linalg_ext.matmul_into":
        return types.count(operand(op, "c").type) * types.shape(operand(op, "a").type)[-1]
    if op.name == "memref.copy":
        return prod(TYPICAL_SIDE if size == types.DYNAMIC else size for size in types.shape(operand(op, "source").type))
    return 0


def trips(op: Operation, lanes: int, unknown: int = UNBOUNDED) -> int:
    """Returns how often an op runs its regions."""
    if op.name in simd.LOOPS:
        return -(-(constant_int(operand(op, "count")) or prop(op, "at_most", unknown)) // lanes)
    if op.name == "scf.for":
        start, stop, step = (constant_int(operand(op, name)) for name in ("lower", "upper", "step"))
        stop = simd.most_rows(op) if stop is None else stop
        return unknown if start is None or stop is None or not step else len(range(start, stop, step))
    return unknown if op.name == "scf.while" else 1
