"""The registry of rows, and what calls one."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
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
    """Returns a node's result, or a list of them. One that repeats an earlier op emits nothing."""
    row, value, rest = TABLE[node.target], value_of(node), node.target._schema.arguments[len(arguments) :]
    arguments = [*arguments, *(options.get(each.name, each.default_value) for each in rest)]
    if isinstance(value, list | tuple):
        return _apply(row, Call(f, node, [*map(_layout, value)]), arguments, is_many=True)
    layout = _layout(value)
    key = node if node.target is torch.ops.aten.as_strided.default else (node.target, layout, _identity(arguments))
    if key not in f.results:
        (f.results[key],) = _apply(row, Call(f, node, [layout]), arguments, is_many=False)
    return f.results[key]


def _layout(value: Any) -> Layout | None:
    return Layout.of(value) if isinstance(value, torch.Tensor) else None


def _identity(argument: Any) -> Hashable:
    """Unlike `==`, this tells 1 from 1.0 and True, and 0.0 from -0.0."""
    if isinstance(argument, list | tuple):
        return tuple(map(_identity, argument))
    return repr(argument) if isinstance(argument, bool | float | complex) else argument


def _apply(row: Row, op: Call, arguments: Sequence[Any], *, is_many: bool) -> list[Tensor | None]:
    if any(op.results):
        require(op.dtype in row.dtypes, f"Lowtide has no lowering for it in {op.dtype}")
    results = row.rule(op, *arguments)
    pairs = zip(results if is_many else [results], op.results, strict=True)
    return [to(x, layout.dtype).reshape(layout.shape) if x and layout else None for x, layout in pairs]


def same_dtype(*tensors: Tensor | None) -> None:
    require(len({x.dtype for x in tensors if x}) == 1, "its arguments are of different dtypes")


def static(*numbers: Any) -> None:
    require(all(isinstance(each, int | float) for each in numbers), "one of its settings changes from call to call")
