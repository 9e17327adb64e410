"""Estimates the cost of a statement, and the extra cost of its accesses when one loop is vectorized."""

from collections.abc import Iterable

from lowtide.codegen.costs import scalar_cost_of
from lowtide.codegen.vectorize.accesses import MAX_SHUFFLED_STEP
from lowtide.dialects import types
from lowtide.frontends.c.model.model import CALLS, CHECKED_ROOT, Access, Apply, Statement, iterator

SHUFFLE, GATHER, SCATTER = 1, 4, 12


def cost(expr: Apply) -> int:
    is_root = expr.name in CALLS and expr.properties.get("callee") == CHECKED_ROOT
    return scalar_cost_of("math.sqrt" if is_root else expr.name)


def operations(statements: Iterable[Statement]) -> int:
    """Returns the cost of running each statement once, in scalar operations, without address arithmetic."""
    total = 0
    for each in statements:
        total += len({read.cell for read in each.reads}) + len(each.targets)
        total += sum(cost(part) for part in each.parts if isinstance(part, Apply))
    return total


def step(access: Access, axis: int) -> int | None:
    """Returns the access's stride along an axis in elements, or None if it varies.

    A clamp counts as a stride of one.
    """
    if axis not in access.depths:
        return 0
    if axis < access.array.rank:
        return 1
    offset = access.offset.poly
    total = offset.step(iterator(axis))
    for symbol in offset.symbols:
        if symbol.value and not symbol.is_parameter and axis in symbol.value.depths:
            if symbol.value.reads or getattr(symbol.value, "name", None) not in ("arith.select", "arith.remsi"):
                return None
            total += offset.step(symbol)
    elements = total.divided(types.size(access.type))
    return elements.number if elements else None


def _may_be_contiguous(access: Access, axis: int) -> bool:
    """Returns whether the stride is a parameter, as in `x[i * step]`, which the vectorizer tests for being one."""
    offset, is_last = access.offset.poly, axis == max(access.depths, default=None)
    steps = [offset.step(iterator(each)) for each in access.depths]
    is_flat = access.array.pointer is not None and not access.array.rows
    return is_last and is_flat and all(each.is_invariant and each.symbols for each in steps)


def penalty(statements: Iterable[Statement], axis: int) -> int:
    """Returns the cost of the shuffles, gathers and scatters that vectorizing along an axis would need."""
    total = 0
    for each in statements:
        for accesses, scattered in ((each.reads, GATHER), (each.targets, SCATTER)):
            for access in {access.cell: access for access in accesses}.values():
                size = 2 if _may_be_contiguous(access, axis) else step(access, axis)
                if size is None or abs(size) > MAX_SHUFFLED_STEP:
                    total += scattered
                elif abs(size) > 1:
                    total += SHUFFLE
    return total


def suits_vectors(statements: Iterable[Statement], axis: int) -> bool:
    statements = list(statements)
    return not any(each.needs_thread_errno for each in statements) and penalty(statements, axis) <= operations(
        statements
    )
