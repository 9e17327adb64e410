"""Finds which iterations must keep their order, because they touch one element and at least one writes it.

The result is exact for affine code. Different arrays are taken not to overlap, and subscripts to stay in their rows.
`checks.py` tests both.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from itertools import product, takewhile

import islpy as isl

from lowtide.frontends.c.model import sets, subscripts
from lowtide.frontends.c.model.model import Access, Array, Nest, Poly, Statement, Unsupported, iterator

IN, OUT = isl.dim_type.in_, isl.dim_type.out


@dataclass(frozen=True, eq=False)
class Piece:
    """A piece is a subset of a statement's iteration domain."""

    statement: Statement
    points: isl.Set


@cache
def _source_order(first: int, second: int, shared: int, is_earlier: bool) -> isl.Map:
    """Returns the relation "runs before" between two statements at these depths, with `shared` loops in common."""
    equal = [f"i{n} = o{n}" for n in range(shared)]
    cases = [[*equal[:n], f"i{n} < o{n}"] for n in range(shared)]
    if is_earlier:
        cases.append([*equal, "0 = 0"])
    text = " or ".join(f"({' and '.join(case)})" for case in cases) or "0 = 1"
    sides = (", ".join(f"{letter}{n}" for n in range(depth)) for letter, depth in (("i", first), ("o", second)))
    return isl.Map("{{ [{}] -> [{}] : {} }}".format(*sides, text))


def _crosses(relation: isl.Map, axis: int) -> bool:
    return not (relation.order_lt(IN, axis, OUT, axis).is_empty() and relation.order_gt(IN, axis, OUT, axis).is_empty())


def shared_loops(statements: Iterable[Statement]) -> int:
    return len([*takewhile(lambda loops: len(set(loops)) == 1, zip(*(each.scope.loops for each in statements)))])


class Dependences:
    def __init__(self, nest: Nest) -> None:
        self.numbers = {each: n for n, each in enumerate(nest.statements)}
        self.layouts = {each: subscripts.layout(nest.accesses(each)) for each in nest.arrays if each.pointer}
        self.subscripts: dict[tuple[Statement, Access], Sequence[Poly]] = {}
        """This has the subscripts of each access to a temporary or to an array that is written."""
        for array in (each for each in nest.arrays if each in nest.written or not each.pointer):
            pairs = [(each, access) for each in nest.statements for access in each.accesses if access.array is array]
            if not array.pointer:
                own = [Poly.of(iterator(n)) for n in range(array.rank)]
                self.subscripts.update((pair, [*own, pair[1].offset.poly]) for pair in pairs)
            elif self.layouts[array].is_uniform:
                self.subscripts.update(zip(pairs, self.layouts[array].subscripts))
            else:
                place = next(each.position for each, access in pairs if access in each.targets)
                raise Unsupported("the array that {} writes is accessed in elements of several sizes", place)
        has_calls = any(each.is_opaque for each in nest.statements)
        visible = (x for x in nest.statements if x.is_opaque or any(target.array.pointer for target in x.targets))
        self.ordered = {*visible} if has_calls else set()
        """These statements keep their order with every opaque call, which could read what they write."""
        self.touched = cache(self._touched)
        self._of_statements = cache(self._between_statements)
        self.between = cache(self._between)
        self._crosses = cache(self._crosses_axis)
        for loop, depth, place in nest.untiled:
            inside = [Piece(each, sets.domain(each.scope)) for each in nest.statements if loop in each.scope.loops]
            for x, y in product(inside, repeat=2):
                axis = x.statement.scope.loops.index(loop)
                if self.runs_backward(x, y, frozenset(range(depth)), (axis, axis)):
                    raise Unsupported("the result depends on the size of the tiles in {}", place)

    def _touched(self, statement: Statement, access: Access) -> isl.Map:
        """Returns the access relation, which maps iterations to the elements that they touch."""
        constraints = statement.scope_of(access).constraints
        return sets.relation(statement.depth, constraints, self.subscripts[statement, access])

    def _between_statements(self, first: Statement, second: Statement, ignored: frozenset[Array]) -> isl.Map | None:
        pairs = dict.fromkeys([*product(first.targets, second.accesses), *product(first.reads, second.targets)])
        conflicts = [
            self.touched(first, x).apply_range(self.touched(second, y).reverse())
            for x, y in pairs
            if x.array is y.array and x.array not in ignored
        ]
        if (first.is_opaque or second.is_opaque) and {first, second} <= self.ordered:
            conflicts.append(isl.Map.from_domain_and_range(*(sets.domain(each.scope) for each in (first, second))))
        if not conflicts:
            return None
        is_earlier = self.numbers[first] < self.numbers[second]
        order = _source_order(first.depth, second.depth, shared_loops([first, second]), is_earlier)
        return reduce(isl.Map.union, conflicts).intersect(order).coalesce()

    def _between(self, first: Piece, second: Piece, fixed: frozenset[int]) -> isl.Map | None:
        """Returns the dependences from one piece to another that no fixed axis carries, or None if there are none."""
        if fixed:
            found = self.between(first, second, fixed - {(last := max(fixed))})
            found = None if found is None else found.equate(IN, last, OUT, last)
        elif (found := self._of_statements(first.statement, second.statement, frozenset())) is not None:
            found = found.intersect_domain(first.points).intersect_range(second.points)
        return None if found is None or found.is_empty() else found

    def _crosses_axis(self, first: Piece, second: Piece, fixed: frozenset[int], axis: int) -> bool:
        found = self.between(first, second, fixed)
        return found is not None and _crosses(found, axis)

    def is_parallel(self, pieces: Collection[Piece], fixed: frozenset[int], axis: int) -> bool:
        return not any(self._crosses(x, y, fixed, axis) for x, y in product(pieces, repeat=2))

    def is_parallel_but_for(
        self, arrays: Iterable[Array], pieces: Collection[Piece], fixed: frozenset[int], axis: int
    ) -> bool:
        """Returns whether an axis carries no dependence through any array but those given."""
        ignored = frozenset(arrays)
        for x, y in product(pieces, repeat=2):
            if (found := self._of_statements(x.statement, y.statement, ignored)) is not None:
                found = found.intersect_domain(x.points).intersect_range(y.points)
                if _crosses(reduce(lambda each, n: each.equate(IN, n, OUT, n), fixed, found), axis):
                    return False
        return True

    def runs_backward(self, first: Piece, second: Piece, fixed: frozenset[int], axes: tuple[int, int]) -> bool:
        """Returns whether fusing an axis of each piece into one loop would reverse a dependence."""
        found = self.between(first, second, fixed)
        return found is not None and not found.order_gt(IN, axes[0], OUT, axes[1]).is_empty()

    def components(
        self, pieces: Sequence[Piece], fixed: frozenset[int], ties: Collection[tuple[Piece, Piece]] = ()
    ) -> list[list[Piece]]:
        """Returns the strongly connected components of the dependence graph, in topological order."""
        before = {
            y: {x for x in pieces if x is y or (x, y) in ties or self.between(x, y, fixed) is not None} for y in pieces
        }
        for middle, last in product(pieces, repeat=2):
            if middle in before[last]:
                before[last] |= before[middle]
        groups, left = [], list(pieces)
        while left:
            first = next(y for y in left if all(y in before[x] for x in before[y] if x in left))
            groups.append([each for each in left if each in before[first]])
            left = [each for each in left if each not in before[first]]
        return groups

    def is_unaliased(self, target: Access, owner: Statement, slices: Iterable[Piece]) -> bool:
        """Returns whether no access in the slices reaches an element that `target` writes by other subscripts."""
        slices = list(slices)
        written = sets.union(
            each.points.apply(self.touched(owner, target)) for each in slices if each.statement is owner
        )
        return all(
            each.points.apply(self.touched(each.statement, access)).is_disjoint(written)
            for each in slices
            for access in each.statement.accesses
            if access.array is target.array and access.cell != target.cell
        )
