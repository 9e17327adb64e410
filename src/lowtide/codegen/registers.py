"""Splits long vectors into registers, for instructions that LLVM does not split by itself."""

from collections.abc import Callable, Sequence

from lowtide.dialects import types
from lowtide.dialects.core import Value
from lowtide.rewrite.builder import Builder


def per_register(b: Builder, lanes: int, operands: Sequence[Value], build: Callable[..., Value]) -> Value:
    """Applies an operation that exists only for vectors of `lanes` elements to longer ones, a register at a time."""
    half = types.count(operands[0].type) // 2
    if half < lanes:
        return build(*operands)
    halves = ([b.shuffle(each, each, range(start, start + half)) for each in operands] for start in (0, half))
    low, high = (per_register(b, lanes, part, build) for part in halves)
    return b.shuffle(low, high, range(2 * half))
