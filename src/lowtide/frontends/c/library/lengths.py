"""The lengths that a function's parameters declare for its arrays, as in `void f(int n, float a[n + 1][2 * n])`.

C turns such a parameter into a pointer, so neither the IR nor the debug information has them. They are read from the
source as clang prints it back, without macros and with constant lengths worked out.
"""

import ast
import operator
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from lowtide.frontends.c.importer.llvm_text import split

_BRACKETS = "][(){}"
_QUALIFIERS = re.compile(r"\b(static|const|volatile|(__)?restrict)\b")
_WIDE_CAST = re.compile(r"\(((unsigned|int|long|s?size_t|ptrdiff_t|u?int(32|64|ptr)_t) ?)+\)")
_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.Mod: operator.mod,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
}


@dataclass(frozen=True)
class Length:
    text: str
    """This is the C expression between the brackets."""

    @property
    def is_static(self) -> bool:
        """Returns whether the declaration promises an array, and so forbids a null pointer."""
        return "static" in self.text.split()

    @cached_property
    def _tree(self) -> ast.expr | None:
        text = _WIDE_CAST.sub("", _QUALIFIERS.sub("", self.text))
        text = re.sub(r"\b[A-Za-z_]\w*", r"_\g<0>", re.sub(r"\b(\d+)[UL]+\b", r"\1", text))  # `in` is a name in C.
        with suppress(SyntaxError, ValueError):
            return ast.parse(text.strip(), mode="eval").body
        return None

    def value(self, numbers: Mapping[str, int]) -> int | None:
        """Returns the length, or None if it is more than arithmetic on the named numbers."""
        try:
            return None if self._tree is None else _evaluate(self._tree, numbers)
        except (LookupError, ArithmeticError, ValueError):
            return None


def _evaluate(node: ast.expr, numbers: Mapping[str, int]) -> int:
    match node:
        case ast.Constant(int(number)):
            return number
        case ast.Name(name):
            return numbers[name[1:]]
        case ast.BinOp(left, op, right):
            x, y = _evaluate(left, numbers), _evaluate(right, numbers)
            if isinstance(op, ast.Div | ast.Mod) and min(x, y) < 0:
                raise ValueError("C and Python round these differently")
            if isinstance(op, ast.LShift) and y >= 64:
                raise ValueError("C gives this no value")
            return _OPERATORS[type(op)](x, y)
    raise ValueError("it is not arithmetic")


def _brackets(text: str) -> list[Length]:
    """Returns the length in each outermost pair of brackets."""
    return [Length(each) for each in re.findall(r"\[((?:[^][]|\[[^]]*\])*)\]", text)]


class Declarations:
    def __init__(self, printed: str) -> None:
        """Takes the output of `clang -ast-print`, in which each declaration of the file starts a line."""
        typedefs = re.finditer(r"^typedef ([^;{\n]*?(\w+)(?:\)?\[.*\])?);$", printed, re.MULTILINE)
        self._typedefs = {each[2]: each[1] for each in typedefs}
        self._heads = re.findall(r"^(\w.*\).*(?:\n    .*;)*\n? \{)$", printed, re.MULTILINE)

    def lengths(self, function: str, parameter: str) -> list[Length]:
        """Returns the length of each axis of a parameter, outermost first. A pointer is an axis without a length."""
        for head in self._heads:
            if function in head and (found := re.search(rf"\b{re.escape(function)}(?=\()", head)):
                first, *old_style = head[found.end() :].split("\n")
                listed = split(split(first, " ", _BRACKETS)[0][1:-1], ",", _BRACKETS)
                declared = [each.strip(" ;") for each in old_style[:-1]] or listed
                for each in declared:
                    if (axes := self._axes(each, parameter)) is not None:
                        return axes
        return []

    def _axes(self, declaration: str, name: str) -> list[Length] | None:
        """Returns the lengths that a declaration gives `name`, or None if it is for another name or no plain array."""
        found = re.fullmatch(rf"([\w ]+? )(\(?\*[\w ]*?)?\b{re.escape(name)}\b\)?(\[.*\])?( __attr.*)?", declaration)
        if found is None:
            return None
        element, pointer, own = found[1].split(), found[2], _brackets(found[3] or "")
        if pointer and not pointer.startswith("(") and own:  # The elements are pointers.
            return own
        alias = next((each for each in element if each in self._typedefs and each != name), None)
        is_alias = alias and {"struct", "union", "enum"}.isdisjoint(element)
        inner = (self._axes(self._typedefs[alias], alias) if alias and is_alias else None) or []
        return [Length(""), *own, *inner] if pointer else [*own, *inner]
