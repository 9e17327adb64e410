"""The registry of rows, and what calls one."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch.fx import Node

from lowtide.frontends.pytorch.layouts import DTYPES, Layout, Shape
from lowtide.frontends.pytorch.lowerings.elements import to
from lowtide.frontends.pytorch.lowerings.function import Function, require
from lowtide.frontends.pytorch.lowerings.tensors import Tensor
from lowtide.frontends.pytorch.nodes import value_of
from lowtide.frontends.pytorch.private import overloads

Rule = TypeVar("Rule", bound=Callable[..., Any])


@dataclass(frozen=True)
class Call:
    """One use of an op, with what tracing found out about its results."""

    f: Function
    node: Node
    results: Sequence[Layout | None]

    @property
    def _first(self) -> Layout:
        return next(filter(None, self.results))

    @property
    def shape(self) -> Shape:
        return self._first.shape

    @property
    def dtype(self) -> Any:
        return self._first.dtype

    def wants(self, number: int) -> bool:
        """Returns whether the graph uses one of several results."""
        return any(user.args[1] == number and user.users for user in self.node.users)


@dataclass(frozen=True)
class Row:
    rule: Callable[..., Any]
    dtypes: Collection[Any]


TABLE: dict[Any, Row] = {}


def lowers(names: str, gives: Collection[Any] = DTYPES) -> Callable[[Rule], Rule]:
    """Adds a row for some ops. `gives` has the dtypes of the first result for which PyTorch has a kernel.

    The rule gets a `Call`, and then every argument of the schema by position. Its results are converted and reshaped
    to what tracing found, so it may leave them in their working type, and need not mind axes of size 1.
    """

    def add(rule: Rule) -> Rule:
        TABLE.update(dict.fromkeys(overloads(names), Row(rule, gives)))
        return rule

    return add


def lower(f: Function, node: Node, arguments: Sequence[Any], options: Mapping[str, Any]) -> Any:
    row, value, rest = TABLE[node.target], value_of(node), node.target._schema.arguments[len(arguments) :]
    is_many = isinstance(value, list | tuple)
    op = Call(f, node, [Layout.of(x) if isinstance(x, torch.Tensor) else None for x in (value if is_many else [value])])
    require(not any(op.results) or op.dtype in row.dtypes, f"it has no lowering for {any(op.results) and op.dtype}")
    results = row.rule(op, *arguments, *(options.get(each.name, each.default_value) for each in rest))
    fitted = [
        to(x, layout.dtype).reshape(layout.shape) if x and layout else None
        for x, layout in zip(results if is_many else [results], op.results, strict=True)
    ]
    return fitted if is_many else fitted[0]


def same_dtype(*tensors: Tensor | None) -> None:
    require(len({x.dtype for x in tensors if x}) == 1, "its arguments are of different dtypes")


def static(*numbers: Any) -> None:
    require(all(isinstance(each, int | float) for each in numbers), "one of its settings changes from call to call")
