"""Finds the values that need a temporary, because inlining them into the statements that use them is wrong or slow."""

from collections.abc import Sequence

from lowtide.codegen.costs import CALL
from lowtide.dialects import types
from lowtide.dialects.core import Value
from lowtide.frontends.c.model import costs
from lowtide.frontends.c.model.model import Apply, Expr, Scope, Statement

Origins = dict[Expr, tuple[Value, Scope]]
"""This maps an inlined expression to its value in the IR, and to the scope in which the source computes it."""


def values_to_materialize(statements: Sequence[Statement], origins: Origins) -> set[Value]:
    """Returns values of one kind at a time, since a temporary for one kind often settles the next."""
    return _recomputed(statements, origins) or _stale_loads(statements, origins) or _skipped_calls(statements, origins)


def _recomputed(statements: Sequence[Statement], origins: Origins) -> set[Value]:
    """Returns the expensive values that would be computed more often than in the source."""
    repeated, seen = set(), set()
    for statement in statements:
        for part in statement.parts:
            if isinstance(part, Apply) and types.is_float(part.type) and costs.cost(part) > 1 and part in origins:
                value, scope = origins[part]
                if len(scope.loops) < statement.depth or (part in seen and costs.cost(part) == CALL):
                    repeated.add(value)
                seen.add(part)
    return repeated


def _stale_loads(statements: Sequence[Statement], origins: Origins) -> set[Value]:
    """Returns the loads whose array may be written between their place in the source and the statement using them."""
    stale = set()
    ends = {loop: n + 1 for n, each in enumerate(statements) for loop in each.scope.loops}
    for n, statement in enumerate(statements):
        for read in (each for each in statement.reads if each in origins):
            last = max([n, *(ends[loop] for loop in statement.scope.loops if loop not in read.scope.loops)])
            if any(target.array is read.array for each in statements[read.epoch : last] for target in each.targets):
                stale.add(origins[read][0])
    return stale


def _skipped_calls(statements: Sequence[Statement], origins: Origins) -> set[Value]:
    """Returns the calls that can set `errno`, and that would be made under more conditions than in the source."""
    fewest: dict[Expr, int] = {}

    def visit(expr: Expr, conditions: int) -> None:
        if expr not in fewest or conditions < fewest[expr]:
            fewest[expr] = conditions
            for n, each in enumerate(expr.operands):
                is_arm = n > 0 and isinstance(expr, Apply) and expr.name == "scf.if"
                visit(each, conditions + 1 if is_arm else conditions)

    for each in statements:
        for value in each.values:
            visit(value, len(each.scope.constraints + each.scope.guards))
    calls = ((x, *origin) for x, origin in origins.items() if isinstance(x, Apply) and x.can_set_errno)
    return {value for x, value, scope in calls if fewest.get(x) != len(scope.constraints + scope.guards)}
