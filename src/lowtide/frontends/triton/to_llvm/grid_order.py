"""Picks the axis of the grid along which a thread runs programs, so that each continues the rows of the last.

A GPU runs all the tiles at once, so kernels number them in any order. Here, going down a column of tiles would leave
each page after a few cache lines. A kernel whose programs wait for each other, or print, keeps the order of their ids.
"""

from collections import Counter
from dataclasses import dataclass

from lowtide.dialects import control, types
from lowtide.dialects.arith import constant_int
from lowtide.dialects.core import ModuleOp, Operation, Value, walk
from lowtide.dialects.spec import prop
from lowtide.frontends.triton.addresses.origins import Origins
from lowtide.frontends.triton.to_llvm.ahead import ops_behind
from lowtide.frontends.triton.to_llvm.streams import SHORT_ROW, Stream, streams
from lowtide.rewrite.passes import Context

_KEEP_STEP = ("arith.addi", "ptr.ptr_add", "arith.extsi", "arith.extui", "arith.trunci", "arith.index_cast")


def order_grid(module: ModuleOp, context: Context) -> None:
    (kernel,) = control.functions(module)
    axes = sorted({prop(op, "axis") for op in walk(kernel, "rt.program_id")})
    if len(axes) < 2 or context.may_wait or walk(kernel, "rt.print"):
        return
    votes = Counter[int]()
    for stream in streams(kernel, Origins(kernel), "ptr.load", "ptr.store"):
        if ops := ops_behind(stream.address, kernel):
            steps = {axis: _step(stream.address, ops, axis) for axis in axes}
            votes.update(axis for axis in axes if _continues(stream, steps, axis))
    context.fastest_axis = max(range(3), key=votes.__getitem__)


@dataclass(frozen=True)
class _Step:
    """Stands for a number of bytes: a constant, times values that are known only at run time, such as strides."""

    constant: int
    factors: frozenset[Value] = frozenset()

    def is_inside(self, other: "_Step") -> bool:
        """Returns whether the other step is a multiple of this one, as that of an outer dimension is."""
        return self != other and self.factors <= other.factors and other.constant % self.constant == 0


_STILL = _Step(0)


def _continues(stream: Stream, steps: dict[int, _Step | None], axis: int) -> bool:
    """Returns whether the next program along an axis is likely to take up a stream where this one leaves it."""
    if (step := steps[axis]) is None or step.constant <= 0:
        return False
    if stream.is_tile:
        return not step.factors and step.constant <= SHORT_ROW
    others = [each for other, each in steps.items() if other != axis and each != _STILL]
    is_short_row = stream.rows is None and stream.has_short_rows
    return is_short_row and bool(others) and all(each and step.is_inside(each) for each in others)


def _step(address: Value, ops: list[Operation], axis: int) -> _Step | None:
    """Returns how far an address moves from one program to the next along an axis, if that is one product."""
    steps: dict[Value, _Step | None] = {}
    for op in ops:
        moving = [each for each in op.operands if steps.get(each, _STILL) != _STILL]
        step = _total([steps[each] for each in moving])
        if op.name == "rt.program_id":
            step = _Step(int(prop(op, "axis") == axis))
        elif step and len(moving) == 1 and op.name == "arith.muli" and not types.is_shaped(op.results[0].type):
            (factor,) = (each for each in op.operands if each not in moving)
            if (constant := constant_int(factor)) is None:
                step = _Step(step.constant, step.factors | {factor})
            else:
                step = _Step(step.constant * constant, step.factors)
        elif moving and op.name not in _KEEP_STEP:
            step = None
        steps.update(dict.fromkeys(op.results, step))
    return steps.get(address, _STILL)


def _total(steps: list[_Step | None]) -> _Step | None:
    known = [each for each in steps if each]
    if known != steps or len({each.factors for each in known}) > 1:
        return None
    return _Step(sum(each.constant for each in known), known[0].factors) if known else _STILL
