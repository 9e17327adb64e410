"""Writes the formula of a packed right side on whole vectors, so that its levels are widened in registers."""

from collections.abc import Sequence

from lowtide.dialects import types
from lowtide.dialects.core import Value
from lowtide.frontends.tensor.formulas.indices import stride
from lowtide.frontends.tensor.formulas.nodes import ONE, ZERO, Formula, in_order, loop
from lowtide.frontends.tensor.to_loops.kernel import DispatchWriter


class WordVector:
    """A vector has a word for each of `lanes` columns, and a word has `members` neighbours along the depth."""

    def __init__(self, lanes: int, members: int) -> None:
        self.lane, self.member, self._lanes, self._members = loop(lanes), loop(members), lanes, members

    def _varying(self, roots: Sequence[Formula]) -> list[Formula]:
        return in_order(roots, lambda x: not types.is_index(x.type) and (x.uses(self.lane) or x.uses(self.member)))

    def is_dense(self, x: Formula) -> bool:
        """Returns whether a load reads one element for each member, in the order of the vector."""
        along = ONE if self._members == 1 else stride(x.address, self.member)
        return along is ONE and stride(x.address, self.lane) is self.member.length

    def can_write(self, roots: Sequence[Formula]) -> bool:
        def is_allowed(x: Formula) -> bool:
            if x.kind == "load":
                return self.is_dense(x) or (stride(x.address, self.lane) is ONE and not x.uses(self.member))
            return x.kind.startswith("arith.") and not any(types.is_index(each.type) for each in x.operands)

        return all(map(is_allowed, self._varying(roots)))

    def write(self, k: DispatchWriter, roots: Sequence[Formula]) -> list[Value]:
        b, count, vectors = k.b, self._lanes * self._members, dict[Formula, Value]()

        def vector(x: Formula) -> Value:
            return vectors.get(x) or b.spread(k(x), types.vector(count, x.type))

        with k.given(dict.fromkeys((self.lane, self.member), k(ZERO))):
            for x in self._varying(roots):
                if x.kind != "load":
                    operands = [*map(vector, x.operands)]
                    vectors[x] = b.encoded(x.kind, operands, dict(x.data), types.vector(count, x.type))
                elif self.is_dense(x):
                    vectors[x] = b.value("vector.load", [k.memory[x.data], [k(x.address)]], types.vector(count, x.type))
                else:
                    own = b.value("vector.load", [k.memory[x.data], [k(x.address)]], types.vector(self._lanes, x.type))
                    vectors[x] = b.shuffle(own, own, [n // self._members for n in range(count)])
            return [*map(vector, roots)]
