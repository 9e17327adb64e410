"""Reductions and scans in vectors, for any combiner."""

from collections.abc import Sequence

from lowtide.codegen.vectorize.widen import Widener
from lowtide.dialects import types
from lowtide.dialects.arith import Number, identity
from lowtide.dialects.core import Block, Value, body_ops, producer, terminator
from lowtide.rewrite.builder import Builder


def _identities(block: Block) -> list[Number] | None:
    """Returns the identity of each result, or None unless each is one known op on its own two arguments."""
    results, found = terminator(block).operands, []
    for result, *pair in zip(results, block.args, block.args[len(results) :]):
        op = producer(result)
        if op is None or set(op.operands) != set(pair) or (number := identity(op.name, result.type)) is None:
            return None
        found.append(number)
    return found if len(body_ops(block)) == len(results) else None


class Combiner:
    """Combines partial results, each a vector for every result. If the combiner has no known identity, one more vector
    says which lanes hold anything yet.
    """

    def __init__(self, b: Builder, block: Block) -> None:
        self._b, self._block, self._identities = b, block, _identities(block)
        self._types = terminator(block).operand_types

    def empty(self, width: int) -> list[Value]:
        b, vectors = self._b, [types.vector(width, type) for type in self._types]
        if self._identities is None:
            return [*map(b.zero, vectors), b.zero(types.vector(width, types.i1))]
        return [*map(b.constant, self._identities, vectors)]

    def partial(self, elements: Sequence[Value], mask: Value | None) -> list[Value]:
        b, width = self._b, types.count(elements[0].type)
        if self._identities is None:
            return [*elements, mask or b.constant(1, types.vector(width, types.i1))]
        return [b.select(mask, x, empty) if mask else x for x, empty in zip(elements, self._identities)]

    def values(self, partial: Sequence[Value]) -> Sequence[Value]:
        return partial[: len(self._types)]

    def merge(self, first: Sequence[Value], second: Sequence[Value]) -> list[Value]:
        b = self._b
        both = b.all(first[-1], second[-1]) if self._identities is None else None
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
