"""Picks the axis of the grid along which a thread runs programs, so that one tile continues the rows of the last.

A GPU runs all the tiles at once, so kernels number them in any order. Here, going down a column of tiles would leave
each page after a few cache lines. A kernel whose programs wait for each other, or print, keeps the order of their ids.
"""

from collections import Counter

from lowtide.dialects import control, types
from lowtide.dialects.arith import constant_int
from lowtide.dialects.core import ModuleOp, Operation, Value, walk
from lowtide.dialects.spec import prop
from lowtide.frontends.triton.addresses.origins import Origins
from lowtide.frontends.triton.to_llvm.ahead import ops_behind
from lowtide.frontends.triton.to_llvm.streams import SHORT_ROW, streams
from lowtide.rewrite.passes import Context

_KEEP_STEP = ("arith.addi", "ptr.ptr_add", "arith.extsi", "arith.extui", "arith.trunci", "arith.index_cast")


def order_grid(module: ModuleOp, context: Context) -> None:
    (kernel,) = control.functions(module)
    axes = sorted({prop(op, "axis") for op in walk(kernel, "rt.program_id")})
    if len(axes) < 2 or context.may_wait or walk(kernel, "rt.print"):
        return
    continued = Counter[int]()
    for stream in streams(kernel, Origins(kernel), "ptr.load", "ptr.store"):
        ops = ops_behind(stream.address, kernel) if stream.is_tile else None
        continued.update(axis for axis in axes if ops and 0 < (_step(stream.address, ops, axis) or 0) <= SHORT_ROW)
    context.fastest_axis = max(range(3), key=continued.__getitem__)


def _step(address: Value, ops: list[Operation], axis: int) -> int | None:
    """Returns the bytes by which an address moves from one program to the next along an axis, if that is constant."""
    steps: dict[Value, int | None] = {}
    for op in ops:
        moves = [steps.get(each, 0) for each in op.operands]
        known = [each for each in moves if each is not None]
        step: int | None = None
        if op.name == "rt.program_id":
            step = int(prop(op, "axis") == axis)
        elif known == moves and (op.name in _KEEP_STEP or not any(known)):
            step = sum(known)
        elif known == moves and op.name == "arith.muli" and not types.is_shaped(op.results[0].type):
            factors = [constant_int(each) for each in op.operands]
            step = next((move * factor for move, factor in zip(known, factors[::-1]) if move and factor), None)
        steps.update(dict.fromkeys(op.results, step))
    return steps.get(address, 0)
