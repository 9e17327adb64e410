"""Reductions and scans in vectors, for any combiner."""

from collections.abc import Sequence

from lowtide.codegen.vectorize.widen import Widener
from lowtide.dialects import types
from lowtide.dialects.arith import Number, identity
from lowtide.dialects.core import Block, Value, body_ops, terminator
from lowtide.rewrite.builder import Builder


def _identity(block: Block) -> Number | None:
    ops = body_ops(block)
    if len(ops) != 1 or set(ops[0].operands) != set(block.args) or terminator(block).operands[0].owner is not ops[0]:
        return None
    return identity(ops[0].name, block.args[0].type)


class Combiner:
    """Combines partial results, each a vector for every result. If the combiner has no known identity, one more vector
    says which lanes hold anything yet.
    """

    def __init__(self, b: Builder, block: Block) -> None:
        self._b, self._block, self._identity = b, block, _identity(block)
        self._types = terminator(block).operand_types

    def empty(self, width: int) -> list[Value]:
        b, vectors = self._b, [types.vector(width, type) for type in self._types]
        if self._identity is None:
            return [*map(b.zero, vectors), b.zero(types.vector(width, types.i1))]
        return [b.constant(self._identity, vectors[0])]

    def partial(self, elements: Sequence[Value], mask: Value | None) -> list[Value]:
        b, width = self._b, types.count(elements[0].type)
        if self._identity is None:
            return [*elements, mask or b.constant(1, types.vector(width, types.i1))]
        return [b.select(mask, elements[0], self._identity) if mask else elements[0]]

    def values(self, partial: Sequence[Value]) -> Sequence[Value]:
        return partial[: len(self._types)]

    def merge(self, first: Sequence[Value], second: Sequence[Value]) -> list[Value]:
        b = self._b
        both = b.all(first[-1], second[-1]) if self._identity is None else None
        arguments = dict[Value, Value](zip(self._block.args, [*self.values(first), *self.values(second)]))
        merged = Widener(b, types.count(first[0].type)).emit(self._block, arguments, both)
        if both is None:
            return merged
        values = [b.select(second[-1], b.select(first[-1], z, y), x) for x, y, z in zip(first, second, merged)]
        return [*values, b.apply("arith.ori", first[-1], second[-1])]

    def narrow(self, partial: Sequence[Value], width: int) -> Sequence[Value]:
        """Merge the halves of a partial until it is `width` lanes wide."""
        while (half := types.count(partial[0].type) // 2) >= width:
            low, high = ([self._b.shuffle(v, v, range(start, start + half)) for v in partial] for start in (0, half))
            partial = self.merge(low, high)
        return partial

    def prefixes(self, partial: Sequence[Value]) -> Sequence[Value]:
        """Returns the inclusive scan of a partial result: each lane combined with all those before it."""
        width, distance = types.count(partial[0].type), 1
        while distance < width:
            lanes = range(width - distance, 2 * width - distance)
            partial = self.merge([self._b.shuffle(*pair, lanes) for pair in zip(self.empty(width), partial)], partial)
            distance *= 2
        return partial
