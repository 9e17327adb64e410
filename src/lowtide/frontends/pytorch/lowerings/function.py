"""The function that is being built for one part of a graph, and the sizes and numbers that it takes from its caller."""

from collections.abc import Hashable, Mapping, Sequence
from functools import lru_cache, reduce
from typing import Any

import sympy
import torch

from lowtide.dialects import linalg, types
from lowtide.dialects.core import Block, Type, Value
from lowtide.dialects.spec import Index
from lowtide.frontends.pytorch.layouts import Shape, Size, size_of
from lowtide.frontends.pytorch.private import bound_sympy
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.dynamic_tensors import tensor_type
from lowtide.rewrite.terms import Term

TYPES = {
    torch.bool: types.i1,
    torch.uint8: types.i8,
    torch.int8: types.i8,
    torch.int16: types.i16,
    torch.int32: types.i32,
    torch.int64: types.i64,
    torch.float16: types.f16,
    torch.bfloat16: types.bf16,
    torch.float32: types.f32,
    torch.float64: types.f64,
}
MISFIT = "the shapes of its arguments do not fit"


class Unsupported(Exception):
    """Why an op is left to PyTorch, worded to follow "because". A row must raise it before it starts a region."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Unsupported(reason)


@lru_cache(1024)
def _factors(size: Size) -> tuple[Size, ...]:
    """Splits a size into factors that cannot be split further, as 12 s t + 12 s is into 12, s and t + 1."""
    powers = (each.as_base_exp() for each in sympy.Mul.make_args(size.factor() if size.has(sympy.Add) else size))
    found = [(base, size_of(power)) for base, power in powers]
    if not all(base.is_integer and isinstance(power, int) and power > 0 for base, power in found):
        return (size,)
    return tuple(size_of(base) for base, power in found for _ in range(power))


class Function:
    """A size is a product of arguments, each of which the caller computes. So index arithmetic can cancel them."""

    def __init__(self, ranges: Mapping[Any, Any]) -> None:
        self.block, self._ranges = Block(), dict(ranges)
        self.b = Builder(self.block)
        self._top = Builder(self.block, self.b.op("ub.poison", [], [types.index]))
        self.numbers: dict[Size, Value] = {}
        """The argument for each expression that the caller computes."""
        self.results: dict[Hashable, Any] = {}
        """What each op gave, by the op and its arguments."""
        self._sizes: dict[Size, Value] = {}
        self._checked: set[Value] = set()

    def is_natural(self, size: Size) -> bool:
        """Returns whether the guards make it certain that a size is not negative."""
        if isinstance(size := size_of(size), int):
            return size >= 0
        return size.free_symbols <= self._ranges.keys() and bool(bound_sympy(size.expand(), self._ranges).lower >= 0)

    def _argument(self, number: Size) -> Value:
        if number not in self.numbers:
            type = types.index if number.is_integer else types.f64
            self.numbers[number] = self.block.insert_arg(type, len(self.block.args))
        return self.numbers[number]

    def size(self, size: Size) -> Index:
        """Returns a length, which cannot be negative."""
        if isinstance(size := size_of(size), int):
            return size
        if size not in self._sizes:
            b, factors = self._top, _factors(size)
            factors = factors if len(factors) > 1 and all(map(self.is_natural, factors)) else (size,)
            parts = (b.index(each) if isinstance(each, int) else b.max(self._argument(each), 0) for each in factors)
            self._sizes[size] = reduce(b.mul, parts)
        return self._sizes[size]

    def index(self, number: Size) -> Term:
        """Returns a whole number of either sign."""
        number = size_of(number)
        value = self.size(number) if isinstance(number, int) or self.is_natural(number) else self._argument(number)
        return Term(self.b, self._top.index(value))

    def number(self, number: Size) -> Term:
        """Returns a symbolic Python number as an i64 or an f64."""
        if number.is_integer:
            return Term(self.b, self._top.cast(self.index(number).value, types.i64))
        return Term(self.b, self._argument(number))

    def type_of(self, shape: Shape, dtype: Any) -> tuple[Type, list[Index]]:
        """Returns the type of a tensor and its sizes. Axes of size 1 are left out of the IR."""
        sizes = [self.size(size) for size in shape if size != 1]
        return tensor_type(sizes, TYPES[dtype]), sizes

    def tied(self, tensor: Value, shape: Shape) -> Value:
        """Returns the tensor with its sizes in terms of the symbols, for one whose producer does not list them."""
        unknown = [self.size(size) for size in shape if not isinstance(size, int)]
        if not unknown:
            return tensor
        op = self.b.op("flow.tensor.tie_shape", [tensor, unknown], [tensor.type])  # type: ignore[list-item]
        linalg.mark(op, linalg.IN_BOUNDS)
        return op.results[0]

    def expect_equal(self, these: Sequence[Size], those: Sequence[Size]) -> None:
        """Checks sizes that tracing may have taken for granted."""
        pairs = [(x, y) for x, y in zip(these, those) if x != y]
        require(len(these) == len(those) and not any(isinstance(size_of(x - y), int) for x, y in pairs), MISFIT)
        for x, y in pairs:
            self.expect(self.index(x).equals(self.index(y)).value, MISFIT)

    def expect(self, condition: Value, problem: str) -> None:
        """Stops the code unless the condition holds. PyTorch then runs the part, and raises its own exception."""
        if condition not in self._checked:
            self._checked.add(condition)
            self.b.op("cf.assert", [condition], msg=problem)
