"""Turns a kernel's promises to the compiler into assertions.

    llvm.intr.assume %c                          ->    tt.assert %c
    %x = ... {tt.contiguity = dense<16>}         ->    tt.assert %x[i] == %x[i - i % 16] + i % 16

Triton keeps a hint about a block as an attribute of the op that makes it. `plugin.hints` adds the hint's own line,
and writes a hint about a scalar as an assumption, since that survives on arguments and loop variables.

Matmuls commonly wrap or clamp the indices of their last tile, as in `max_contiguous(rows % m, BLOCK)`, and throw away
what those lanes load. The hint is then checked on the indices as they were before.
"""

from collections.abc import Callable, Sequence
from typing import Any

from lowtide.dialects import arith, tt, types
from lowtide.dialects.core import ModuleOp, Operation, Value, call_stack, location_at, producer, walk
from lowtide.dialects.spec import operand, optional
from lowtide.errors import Position
from lowtide.frontends.triton.addresses.block_pointers import indices_along
from lowtide.frontends.triton.hint_marks import NAMES, WIDEST_ACCESS, mark_name
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.passes import Context
from lowtide.rewrite.static_tensors import is_uniform
from lowtide.rewrite.terms import Term


def check_hints(module: ModuleOp, context: Context) -> None:
    for op in walk(module):
        if op.name == "llvm.intr.assume":
            condition = producer(operand(op, "condition"))
            is_divisibility = condition is not None and mark_name("multiple_of") in condition.attributes
            _assert(Builder.at(op), operand(op, "condition"), "multiple_of" if is_divisibility else "assume")
        elif len(op.results) == 1 and types.is_tensor(op.results[0].type):
            for hint, attribute in NAMES.items():
                if attribute in op.attributes:
                    _check_block(op, hint, arith.elements(op.attributes[attribute]))


def _assert(b: Builder, condition: Value, hint: str) -> None:
    b.op("tt.assert", [condition], message=f"this tl.{hint} is false, and a GPU would rely on it (the check 'hints')")


def _before_wrapping(indices: Value) -> Value:
    op = producer(indices, "arith.remsi", "arith.remui", "arith.minsi", "arith.select")
    varying = [each for each in op.operands[-2:] if not is_uniform(each)] if op else []
    return _before_wrapping(varying[0]) if len(varying) == 1 else indices


def _check_block(op: Operation, hint: str, numbers: Sequence[Any]) -> None:
    b, block = Builder.after(op.results[0]), _before_wrapping(op.results[0])
    if types.is_float(block.type) or len(numbers) != len(types.shape(block.type)):
        return
    if (mark := op.attributes.get(mark_name(hint))) and (stack := call_stack(op.location)):
        b.location = location_at(Position(stack[0].file, *map(int, arith.elements(mark))))
    is_pointer = tt.is_pointer(block.type)
    x = Term(b, b.convert("tt.ptr_to_int", block, types.i64) if is_pointer else b.cast(block, types.i64))
    step = types.size(tt.pointee(block.type)) if is_pointer else 1
    tests = [
        _TESTS[hint](x, axis, min(n, WIDEST_ACCESS) if is_pointer and hint == "multiple_of" else n, step).value
        for axis, n in enumerate(int(n) & -int(n) for n in numbers)  # A GPU uses only the factors of 2.
        if n > 1
    ]
    if not tests or (hint == "max_contiguous" and is_uniform(block)):
        return
    holds = b.negate(b.all(*map(b.negate, tests))) if hint == "multiple_of" else b.all(*tests)
    load = producer(block, "tt.load")
    if load and (mask := optional(load, "mask")):
        holds = b.apply("arith.ori", holds, b.negate(mask))
    _assert(b, holds, hint)


def _place(x: Term, axis: int) -> Term:
    return Term(x.b, indices_along(x.b, types.shape(x.type), axis))


def _is_divisible(x: Term, axis: int, divisor: int, step: int) -> Term:
    """Only the first of a group of neighbours must be a multiple, so the remainder is the low bits of the index."""
    remainder = x & divisor - 1
    difference = remainder ^ _place(x, axis).cast(types.i64) * step
    return difference.equals(0) | ((difference & -difference) > remainder)


def _grows_by(x: Term, axis: int, length: int, step: int) -> Term:
    place = _place(x, axis)
    first = Term(x.b, x.b.value("tt.gather", [x.value, (place & -length).value], x.type, axis=axis))
    return x.equals(first + (place & length - 1).cast(types.i64) * step)


_TESTS: dict[str, Callable[[Term, int, int, int], Term]] = {
    "multiple_of": _is_divisible,
    "max_contiguous": _grows_by,
    "max_constancy": lambda x, axis, length, _: _grows_by(x, axis, length, 0),
}
