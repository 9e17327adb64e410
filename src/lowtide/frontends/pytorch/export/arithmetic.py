"""Compiles the Python expressions that PyTorch writes for sizes, numbers and guards, since no Python will be there.

Whole numbers are of type `index`, floats are f64 and truths are i1. An operator that is not listed is `Unsupported`.
"""

import ast
import operator
from collections.abc import Callable, Mapping
from functools import reduce

from lowtide.dialects import types
from lowtide.frontends.pytorch.lowerings import Unsupported, require
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.terms import Term


def as_float(x: Term) -> Term:
    return x if types.is_float(x.type) else as_whole(x).cast(types.i64).convert("arith.sitofp", types.f64)


def as_whole(x: Term) -> Term:
    """Converts as `int` does."""
    if types.is_float(x.type):
        x = x.convert("arith.fptosi", types.i64)
    return x.cast(types.index, signed=not types.is_bool(x.type))


def as_truth(x: Term) -> Term:
    return x if types.is_bool(x.type) else x.equals(0) ^ 1


def _numeric(compute: Callable[..., Term]) -> Callable[..., Term]:
    """Returns the function with its operands promoted as in Python."""

    def promoted(*operands: Term) -> Term:
        convert = as_float if any(types.is_float(x.type) for x in operands) else as_whole
        return compute(*map(convert, operands))

    return promoted


def _floor_division(x: Term, y: Term) -> Term:
    require(not types.is_float(x.type), "a size depends on the remainder of a float")
    return x.apply("arith.floordivsi", y)


def _rounding(name: str) -> Callable[[Term], Term]:
    return lambda x: as_whole(x.apply(name) if types.is_float(x.type) else x)


_OPERATORS: Mapping[type, Callable[..., Term]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda x, y: as_float(x) / as_float(y),
    ast.FloorDiv: _floor_division,
    ast.Mod: lambda x, y: x - _floor_division(x, y) * y,
    ast.Pow: lambda x, y: x.apply("math.powf" if types.is_float(x.type) else "math.ipowi", y),
    ast.USub: operator.neg,
    ast.Not: lambda x: x.equals(0),
    ast.Eq: Term.equals,
    ast.NotEq: lambda x, y: x.equals(y) ^ 1,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_FUNCTIONS: Mapping[str, Callable[..., Term]] = {
    "abs": abs,
    "float": as_float,
    "int": as_whole,
    "max": lambda *all: reduce(Term.at_least, all),
    "min": lambda *all: reduce(Term.at_most, all),
    "round": _rounding("math.roundeven"),
    "math.ceil": _rounding("math.ceil"),
    "math.floor": _rounding("math.floor"),
    "math.trunc": as_whole,
    "math.sqrt": lambda x: as_float(x).apply("math.sqrt"),
}
_SYNONYMS = {"torch.sym_float": "float", "torch.sym_max": "max", "torch.sym_min": "min", "torch._sym_sqrt": "math.sqrt"}


def evaluate(b: Builder, text: str, names: Mapping[str, Term]) -> Term:
    """Computes an expression. `names` has a value for each variable, and for any other part such as `x.size()[0]`."""

    def visit(node: ast.expr) -> Term:
        match node:
            case ast.Constant(value=int(number)):
                return Term(b, b.index(int(number)))
            case ast.Constant(value=float(number)):
                return Term(b, b.constant(number, types.f64))
            case ast.BinOp(left=x, op=op, right=y) | ast.Compare(left=x, ops=[op], comparators=[y]) if (
                type(op) in _OPERATORS
            ):
                return _numeric(_OPERATORS[type(op)])(visit(x), visit(y))
            case ast.Compare(left=x, ops=[first, second], comparators=[y, z]):
                return visit(ast.Compare(x, [first], [y])) & visit(ast.Compare(y, [second], [z]))
            case ast.UnaryOp(op=sign, operand=x) if type(sign) in _OPERATORS:
                return _numeric(_OPERATORS[type(sign)])(visit(x))
            case ast.BoolOp(op=junction, values=parts):
                combine = operator.and_ if isinstance(junction, ast.And) else operator.or_
                return reduce(combine, (as_truth(visit(part)) for part in parts))
            case ast.IfExp(test=test, body=yes, orelse=no):
                return _numeric(as_truth(visit(test)).choose)(visit(yes), visit(no))
            case ast.Call(func=callee, args=[_, *rest] as arguments, keywords=[]):
                name = _SYNONYMS.get(ast.unparse(callee), ast.unparse(callee))
                if name in _FUNCTIONS and bool(rest) == (name in ("max", "min")):
                    return _numeric(_FUNCTIONS[name])(*map(visit, arguments))
        if (source := ast.unparse(node)) not in names:
            raise Unsupported(f"Lowtide cannot compute {source}")
        return names[source]

    return visit(ast.parse(text, mode="eval").body)
