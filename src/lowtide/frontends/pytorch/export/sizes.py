"""A function that reads its sizes off its arguments and checks them, where a part of a graph is told them."""

import ast
from collections.abc import Mapping, Sequence
from typing import Any

import sympy

from lowtide.dialects import types
from lowtide.dialects.core import Value
from lowtide.errors import Error
from lowtide.frontends.pytorch.export.arithmetic import as_float, as_truth, as_whole, evaluate
from lowtide.frontends.pytorch.export.names import Leaf
from lowtide.frontends.pytorch.layouts import Shape, Size, python
from lowtide.frontends.pytorch.lowerings import Function, Tensor, Unsupported
from lowtide.frontends.pytorch.lowerings.function import TYPES
from lowtide.frontends.pytorch.private import bound_sympy
from lowtide.rewrite.dynamic_tensors import all_sizes, reshaped, tensor_type
from lowtide.rewrite.terms import Term


class WholeFunction(Function):
    def __init__(self, ranges: Mapping[Any, Any]) -> None:
        super().__init__(ranges)
        self.conditions: list[str] = []
        """What the function checks on entry, in words."""
        self._terms: dict[str, Term] = {}
        """The value of each symbol, and of each size under the names that guards have for it."""
        self._titles: dict[str, str] = {}
        """What the user calls each of those."""
        self._given: list[tuple[Size, Term, str]] = []

    def _argument(self, number: Size) -> Value:
        if number not in self.numbers:
            convert = as_whole if number.is_integer else as_float
            self.numbers[number] = convert(evaluate(self._top, python(number), self._terms)).value
        return self.numbers[number]

    # Arguments and results, which unlike other tensors of the IR keep their axes of size 1

    def add_tensor(self, shape: Shape, dtype: Any, leaf: Leaf | None = None) -> Value:
        known = [size if isinstance(size, int) else types.DYNAMIC for size in shape]
        argument = self.block.insert_arg(types.tensor(tuple(known), TYPES[dtype]), len(self.block.args))
        if leaf:
            for axis, (size, value) in enumerate(zip(shape, all_sizes(self._top, argument))):
                spellings = [f"{each}.size()[{axis}]" for each in leaf.spellings]
                self._give(size, self._top.index(value), f"{leaf.name}.shape[{axis}]", spellings)
        return argument

    def add_number(self, size: Size, leaf: Leaf) -> None:
        argument = self.block.insert_arg(types.i64, len(self.block.args))
        self._give(size, self._top.index(argument), leaf.name, leaf.spellings)

    def received(self, argument: Value, shape: Shape, dtype: Any) -> Tensor:
        value = self.tied(argument, shape)
        return Tensor.of(
            self, reshaped(self.b, value, *self.type_of(shape, dtype)) if 1 in shape else value, dtype, shape
        )

    def result(self, x: Tensor) -> Value:
        sizes = [*map(self.size, x.shape)]
        return reshaped(self.b, x.stored(), tensor_type(sizes, TYPES[x.dtype]), sizes) if 1 in x.shape else x.stored()

    # Checks

    def _give(self, size: Size, value: Value, title: str, spellings: Sequence[str]) -> None:
        term = Term(self._top, value)
        self._terms |= dict.fromkeys(spellings, term)
        self._titles |= dict.fromkeys(spellings, title)
        if not isinstance(size, int):
            self._given.append((size, term, title))

    def check_sizes(self) -> None:
        """Gives each symbol its value from the first size that tells it, and checks all the others against those."""
        for size, term, title in sorted(self._given, key=lambda each: not each[0].is_Symbol):
            unknown = [symbol for symbol in size.free_symbols if str(symbol) not in self._terms]
            if not unknown:
                self._check(
                    term.equals(self._evaluate(python(size))), f"{title} must equal {self._shown(python(size))}"
                )
                continue
            symbol, bounds = unknown[0], bound_sympy(size, self._ranges)
            step, start = size.coeff(symbol), size.subs(symbol, 0)
            if len(unknown) > 1 or not (step.is_Integer and start.is_Integer and size == step * symbol + start):
                raise Error(f"{title} is {size}, from which Lowtide cannot tell {symbol}")
            low, is_bounded = int(bounds.lower), isinstance(bounds.upper, sympy.Integer)
            if is_bounded:
                self._check(
                    (term >= low) & (term <= int(bounds.upper)), f"{title} must be from {low} to {bounds.upper}"
                )
            else:
                self._check(term >= low, f"{title} must be at least {low}")
            self._terms[str(symbol)] = value = (term - int(start)) / int(step)
            self._titles[str(symbol)] = python((sympy.Symbol(title, integer=True) - start) // step)
            if step != 1:
                multiple = f"a multiple of {step}{f', plus {start}' if start else ''}"
                self._check((value * int(step) + int(start)).equals(term), f"{title} must be {multiple}")

    def check_guard(self, guard: str) -> None:
        self._check(as_truth(self._evaluate(guard)), f"the model was traced for {self._shown(guard)}")

    def _evaluate(self, text: str) -> Term:
        try:
            return evaluate(self._top, text, self._terms)
        except Unsupported as reason:
            raise Error(f"the model was traced for {self._shown(text)}, but {reason}") from None

    def _check(self, condition: Term, message: str) -> None:
        if condition.value not in self._checked:
            self._checked.add(condition.value)
            self._top.op("cf.assert", [condition.value], msg=message)
            self.conditions.append(message)

    def _shown(self, text: str) -> str:
        """Rewrites an expression in the names of the user's arguments."""
        titles = self._titles

        class Renamer(ast.NodeTransformer):
            def visit(self, node: ast.AST) -> Any:
                title = titles.get(ast.unparse(node)) if isinstance(node, ast.expr) else None
                if title is None:
                    return self.generic_visit(node)
                return ast.Name(f"({title})" if " " in title else title)

        return ast.unparse(Renamer().visit(ast.parse(text, mode="eval")))
