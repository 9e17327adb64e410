"""Converts the model's conditions and polynomials to isl's sets and maps, and answers questions about those."""

from collections.abc import Iterable, Sequence
from functools import reduce

import islpy as isl

from lowtide.frontends.c.model.model import RESULT, Apply, Constant, Expr, Index, Poly, Scope, Symbol, compare, iterator

SET, PARAMETER = isl.dim_type.set, isl.dim_type.param
_RELATIONS = {"eq": "=", "ne": "!=", "slt": "<", "sle": "<=", "sgt": ">", "sge": ">="}


class _Writer:
    """Writes isl's notation. A function of iterators becomes a bound variable, constrained by its definition."""

    def __init__(self) -> None:
        self.symbols: dict[Symbol, None] = {}
        self.definitions: list[str] = []

    def poly(self, poly: Poly) -> str:
        for symbol in poly.symbols:
            if symbol not in self.symbols:
                self.symbols[symbol] = None
                if symbol.definition:
                    self.definitions.append(self.condition(symbol.definition).replace(RESULT.name, symbol.name))
        return repr(poly)

    def condition(self, expr: Expr, holds: bool = True) -> str:
        if isinstance(expr, Constant):
            return "0 = 0" if bool(expr.number) == holds else "0 = 1"
        assert isinstance(expr, Apply)
        x, y = expr.arguments
        if expr.name == "arith.xori":
            return self.condition(x, not holds)
        if isinstance(x, Index) and isinstance(y, Index):
            text = f"{self.poly(x.poly)} {_RELATIONS[expr.properties['predicate']]} {self.poly(y.poly)}"
            return text if holds else f"not ({text})"
        word = "and" if (expr.name == "arith.andi") == holds else "or"
        return f"({self.condition(x, holds)} {word} {self.condition(y, holds)})"


def relation(depth: int, constraints: Iterable[Expr], outputs: Sequence[Poly] = ()) -> isl.Map:
    """Returns the map from the iterations of `depth` loops that meet the constraints to the values of the outputs."""
    writer = _Writer()
    parts = [*map(writer.condition, constraints), *(f"o{n} = {writer.poly(each)}" for n, each in enumerate(outputs))]
    text = " and ".join([*parts, *writer.definitions, "0 = 0"])
    if bound := [each.name for each in writer.symbols if each.definition]:
        text = f"exists ({', '.join(bound)} : {text})"
    parameters = ", ".join(each.name for each in writer.symbols if each.is_parameter)
    sides = ", ".join(iterator(n).name for n in range(depth)), ", ".join(f"o{n}" for n in range(len(outputs)))
    return isl.Map(f"[{parameters}] -> {{ [{sides[0]}] -> [{sides[1]}] : {text} }}").coalesce()


def domain(scope: Scope) -> isl.Set:
    return relation(len(scope.loops), scope.constraints).domain().coalesce()


def values(scope: Scope, poly: Poly) -> isl.Set:
    """Returns the set of values that an affine polynomial takes in a scope."""
    return relation(len(scope.loops), scope.constraints, [poly]).range()


def where(points: isl.Set, condition: str, *parameters: Symbol) -> isl.Set:
    """Returns the points for which a condition on the iterators `i0`, `i1`, ... holds."""
    names = ", ".join(iterator(n).name for n in range(points.dim(SET)))
    return points.intersect(isl.Set(f"[{', '.join(map(str, parameters))}] -> {{ [{names}] : {condition} }}"))


def axis(points: isl.Set, dim: int) -> isl.Set:
    """Returns the projection of the points onto one coordinate."""
    return points.project_out(SET, dim + 1, points.dim(SET) - dim - 1).project_out(SET, 0, dim)


def union(sets: Iterable[isl.Set]) -> isl.Set:
    return reduce(isl.Set.union, sets).coalesce()


def without(points: isl.Set, *symbols: Symbol) -> isl.Set:
    """Projects out some parameters, leaving the points that are in the set for any value of them."""
    for symbol in symbols:
        if (place := points.find_dim_by_name(PARAMETER, symbol.name)) >= 0:
            points = points.project_out(PARAMETER, place, 1)
    return points


def constant_bounds(line: isl.Set) -> tuple[int | None, int | None]:
    """Returns the least and greatest member of a one-dimensional set over all parameters, with None for no bound."""
    free = line.project_out(PARAMETER, 0, line.dim(PARAMETER))
    low, high = (each.to_python() if each.is_int() else None for each in (free.dim_min_val(0), free.dim_max_val(0)))
    return low, high


def constant_extent(line: isl.Set) -> int | None:
    """Returns a constant bound on the length of a one-dimensional set, or None if there is none."""
    high = constant_bounds(isl.Map.from_domain_and_range(line, line).deltas())[1]
    return None if high is None else high + 1


def reach(function: Symbol) -> int:
    """Returns how many values a function of data can take when every iterator and parameter is zero."""
    depth = max(Index(Poly.of(function)).depths, default=-1) + 1
    line = relation(depth, [compare("eq", iterator(n), 0) for n in range(depth)], [Poly.of(function)]).range()
    line = reduce(lambda each, n: each.fix_val(PARAMETER, n, 0), range(line.dim(PARAMETER)), line)
    return constant_extent(line) or 0


def filled(line: isl.Set) -> isl.Set:
    """Returns every number from the least member of a one-dimensional set to the greatest."""
    above, below = (line.apply(isl.Map(f"{{ [x] -> [y] : y {side} x }}")) for side in (">=", "<="))
    return above.intersect(below).coalesce()


def has_no_gaps(line: isl.Set) -> bool:
    return filled(line).is_subset(line)


def is_box_along(points: isl.Set, dim: int) -> bool:
    """Returns whether one coordinate takes the same values whatever the others are."""
    line = axis(points, dim).insert_dims(SET, 0, dim).add_dims(SET, points.dim(SET) - dim - 1)
    return points.eliminate(SET, dim, 1).intersect(line).is_subset(points)


def contains(line: isl.Set, symbol: Symbol) -> isl.Set:
    """Returns the condition that a symbol is a member of a one-dimensional set."""
    return where(line, f"i0 = {symbol}", symbol).params()
