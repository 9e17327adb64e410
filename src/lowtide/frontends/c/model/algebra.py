"""Recognises patterns in expressions: choices that are a minimum or maximum, reductions, and contractions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from lowtide.dialects import types
from lowtide.dialects.arith import Number
from lowtide.dialects.core import Type
from lowtide.frontends.c.model.model import CALLS, Access, Apply, Constant, Expr, Statement, same

FUSED = "llvm.intr.fmuladd"
LONGEST_SELECT = 40
"""A choice whose arms have more parts than this stays a branch."""
_ASSOCIATIVE = ("addi", "muli", "andi", "ori", "xori", "minsi", "maxsi", "minui", "maxui", "minnumf", "maxnumf")


def apply(name: str, operands: Sequence[Expr], type: Type, properties: Mapping[str, Any]) -> Expr:
    """Returns an op as an expression. A choice becomes a minimum, a maximum or a select where that is safe."""
    if name in ("scf.if", "arith.select"):
        test, yes, no = operands
        if isinstance(test, Apply) and (extreme := _extreme(test, yes, no)):
            return extreme
        if all(any(_same_read(read, x) for x in test.reads) for read in (*yes.reads, *no.reads)):
            is_plain = not any(
                isinstance(x, Apply) and x.name in ("scf.if", *CALLS) for x in (*yes.parts, *no.parts, *test.parts)
            )
            is_short = len({*yes.parts, *no.parts} - {*test.parts}) <= LONGEST_SELECT
            name = "arith.select" if is_plain and is_short else name
    return Apply(name, tuple(operands), type, properties)


def _extreme(test: Apply, yes: Expr, no: Expr) -> Expr | None:
    """Returns `x < y ? x : y` and the like as a minimum or maximum, or None. Floats need `nnan` and `nsz`."""
    is_float = test.name == "arith.cmpf" and relaxes(test, "nnan") and relaxes(test, "nsz")
    order = test.properties["predicate"] if is_float or test.name == "arith.cmpi" else ""
    for is_swapped, pair in enumerate(((yes, no), (no, yes))):
        if order[1:] in ("lt", "le", "gt", "ge") and all(map(_same_read, test.arguments, pair)):
            name = (
                "arith."
                + ("min" if (order[1] == "l") != is_swapped else "max")
                + ("numf" if is_float else f"{order[0]}i")
            )
            return Apply(name, test.arguments, yes.type, {"fastmath": test.properties["fastmath"]} if is_float else {})
    return None


def _same_read(x: Expr, y: Expr) -> bool:
    return same(x, y) and [each.epoch for each in x.reads] == [each.epoch for each in y.reads]


def without_copies(statement: Statement) -> Statement | None:
    """Returns the statement without its assignments of a temporary to itself, or None if nothing is left."""
    pairs = [(x, y) for x, y in zip(statement.targets, statement.values) if x.array.pointer or not same(x, y)]
    targets, values = tuple(x for x, _ in pairs), tuple(y for _, y in pairs)
    return replace(statement, targets=targets, values=values) if pairs else None


def relaxes(expr: Apply, flag: str) -> bool:
    return flag in expr.properties.get("fastmath", ())


@dataclass(frozen=True)
class Reduction:
    """A reduction is `target = combiner(target, element)`, where the combiner may take its elements in any order."""

    combiner: str
    element: Expr


def reduction(target: Access, value: Expr) -> Reduction | None:
    if not isinstance(value, Apply):
        return None
    if value.name in ("scf.if", "arith.select"):  # `if (test) sum += x`
        test, yes, no = value.arguments
        for adds_if_true, update, other in ((True, yes, no), (False, no, yes)):
            inner = reduction(target, update) if same(other, target) and not _uses(test, target) else None
            if inner and inner.combiner in ("arith.addi", "arith.addf"):
                zero = Constant(-0.0, value.type)
                chosen = (inner.element, zero) if adds_if_true else (zero, inner.element)
                return Reduction(inner.combiner, Apply(value.name, (test, *chosen), value.type))
        return None
    is_reordered = value.name in ("arith.addf", "arith.mulf") and relaxes(value, "reassoc")
    if value.name.removeprefix("arith.") in _ASSOCIATIVE or is_reordered:
        for own, other in (value.arguments, value.arguments[::-1]):
            if not _uses(other, target):
                if same(own, target):
                    return Reduction(value.name, other)
                if (inner := reduction(target, own)) and inner.combiner == value.name:
                    return Reduction(value.name, Apply(value.name, (inner.element, other), value.type))
    if value.name == "arith.subi" or (value.name == "arith.subf" and relaxes(value, "reassoc")):
        own, other = value.arguments
        if same(own, target) and not _uses(other, target):
            return Reduction(value.name.replace("sub", "add"), _negative(other))
    return None


def identity(combiner: str) -> Number | None:
    """Returns the element that changes no total, or None if any earlier total will do, as for a maximum."""
    return {"addf": -0.0, "addi": 0, "xori": 0, "mulf": 1, "muli": 1}.get(combiner.removeprefix("arith."))


def _uses(expr: Expr, target: Access) -> bool:
    return any(read.cell == target.cell for read in expr.reads)


def _negative(expr: Expr) -> Expr:
    if types.is_float(expr.type):
        return Apply("arith.negf", (expr,), expr.type)
    return Apply("arith.subi", (Constant(0, expr.type), expr), expr.type)


@dataclass(frozen=True)
class MatrixUpdate:
    """A contraction sets `target(row, column) = f(target, lefts(row, term), rights(term, column))` for each term."""

    row: int
    column: int
    term: int
    lefts: tuple[Expr, ...]
    rights: tuple[Expr, ...]
    is_product: bool = False
    """This says that f adds the product of the only left operand and the only right one."""
    is_fused: bool = False


def contraction(statement: Statement, row: int, column: int, term: int) -> MatrixUpdate | None:
    """Returns the statement as a contraction over the loops at these three depths, or None if it is not one."""
    (target, *others), value = statement.targets, statement.values[0]
    if others or statement.scope.guards or target.depths & {row, column, term} != {row, column}:
        return None
    if not _uses(value, target) or not _is_lanewise(target) or types.bits(target.type) < 32:
        return None
    lefts, rights, stack, seen = list[Expr](), list[Expr](), [value], set()
    while stack:
        if (part := stack.pop()) in seen or same(part, target) or isinstance(part, Constant):
            continue
        seen.add(part)
        if not {row, column} <= part.depths and _is_lanewise(part):
            side = rights if column in part.depths else lefts
            if not any(same(part, each) for each in side):
                side.append(part)
        elif isinstance(part, Apply) and part.name not in ("scf.if", *CALLS):
            stack += part.arguments
        else:
            return None
    if not any({row, term} <= x.depths for x in lefts) or not any(term in x.depths for x in rights):
        return None
    if any(isinstance(part, Apply) and part.name in CALLS for part in value.parts):
        return None
    if (found := _product(target, value)) is not None:
        first, second, is_fused = found
        for x, y in ((first, second), (second, first)):
            if column not in x.depths and row not in y.depths:
                return MatrixUpdate(row, column, term, (x,), (y,), True, is_fused)
    return MatrixUpdate(row, column, term, tuple(lefts), tuple(rights))


def _is_lanewise(expr: Expr) -> bool:
    return (types.is_float(expr.type) or types.is_integer(expr.type)) and not types.is_bool(expr.type)


def _product(target: Access, value: Expr) -> tuple[Expr, Expr, bool] | None:
    """Returns the factors of `target + x * y` and whether the two may be fused, or None for another form."""
    if not isinstance(value, Apply):
        return None
    if value.name == FUSED:
        return (value.arguments[0], value.arguments[1], True) if same(value.arguments[2], target) else None
    is_sum = value.name in ("arith.addf", "arith.addi")
    if is_sum or value.name in ("arith.subf", "arith.subi"):
        lhs, rhs = value.arguments
        for own, other in [(lhs, rhs), (rhs, lhs)] if is_sum else [(lhs, rhs)]:
            if same(own, target) and isinstance(other, Apply) and other.name in ("arith.mulf", "arith.muli"):
                x, y = other.arguments
                return x if is_sum else _negative(x), y, relaxes(value, "contract") and relaxes(other, "contract")
    return None
