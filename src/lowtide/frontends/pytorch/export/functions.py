"""Lowers a whole traced graph to one function on tensors.

    func @decode(%cache, %ids) -> (%cache, %logits)

The buffers of the state come first among both its arguments and its results, and its weights are constants.
"""

import operator
from typing import Any

import sympy
import torch
from torch.fx import Node, map_arg

from lowtide.dialects import types
from lowtide.dialects.core import ModuleOp, Value, body, location_at
from lowtide.dialects.resources import Blob, Resource
from lowtide.errors import Error
from lowtide.frontends.pytorch.export.bounds import ranges_for
from lowtide.frontends.pytorch.export.graphs import Owned, Traced, cannot_compile
from lowtide.frontends.pytorch.export.sizes import WholeFunction
from lowtide.frontends.pytorch.export.tensors import Tensors
from lowtide.frontends.pytorch.layouts import Layout, size_of, why_not_plain
from lowtide.frontends.pytorch.levels import levels_of
from lowtide.frontends.pytorch.lowerings import TABLE, Tensor, Unsupported, lower, require
from lowtide.frontends.pytorch.lowerings.elements import full, to
from lowtide.frontends.pytorch.lowerings.quantized import with_levels
from lowtide.frontends.pytorch.nodes import is_bookkeeping, is_random, is_uninitialized, position_of, value_of
from lowtide.frontends.pytorch.partition import require_plain, with_visible_storage
from lowtide.frontends.tensor.library.source import Interface
from lowtide.passes.canonicalize import dce
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.functions import add_function
from lowtide.rewrite.passes import Context
from lowtide.runtime import host
from lowtide.runtime.abi import Parameter

_NUMBERS = torch.SymInt | torch.SymFloat | torch.SymBool | int | float


def lower_function(module: ModuleOp, name: str, graph: Traced, tensors: Tensors, may_be_one: bool) -> Interface:
    """Adds the function to the module, and returns how its callers see it."""
    lowering = _Lowering(graph, tensors, ranges_for(graph, may_be_one))
    lowering.run()
    add_function(Builder(body(module)), name, lowering.f.block)
    dce(module, Context(host.target()))
    return Interface(
        {leaf.name: _parameter(value_of(node)) for node, leaf in graph.inputs.items()},
        {title: _parameter(_traced(x)) for title, x in graph.outputs.items()},
        [*lowering.state.values()],
        lowering.f.conditions,
    )


def _traced(x: Any) -> Any:
    return value_of(x) if isinstance(x, Node) else x


def _parameter(x: Any) -> Parameter:
    if not isinstance(x, torch.Tensor):
        is_float, is_bool = isinstance(x, torch.SymFloat | float), isinstance(x, torch.SymBool | bool)
        return Parameter("float64" if is_float else "bool" if is_bool else "int64", None)
    shape = tuple(size if isinstance(size, int) else None for size in Layout.of(x).shape)
    return Parameter(str(x.dtype).removeprefix("torch."), shape)


class _Lowering:
    def __init__(self, graph: Traced, tensors: Tensors, ranges: dict[Any, Any]) -> None:
        self.f, self._graph, self._tensors, self._symbols = WholeFunction(ranges), graph, tensors, set(ranges)
        numbers = {node: tensors.state_number(owned) for node, owned in graph.owned.items()}
        self.state = {node: number for node, number in numbers.items() if number is not None}
        self._values: dict[Node, Any] = {}
        self._visible = with_visible_storage(graph.module.graph)

    def run(self) -> None:
        f, graph = self.f, self._graph
        arguments = self._receive()
        for node in graph.module.graph.nodes:
            if node.op == "call_function" and not is_bookkeeping(node):
                with f.b.placed(location_at(position_of(node), "")):
                    try:
                        self._values[node] = self._lower(node)
                    except Unsupported as reason:
                        raise cannot_compile(node, reason) from None
        for guard in graph.guards:
            f.check_guard(guard)
        state = [self._updated(node) if node in graph.updates else arguments[node] for node in self.state]
        f.b.op("func.return", [[*state, *map(self._result, graph.outputs.values())]])

    def _receive(self) -> dict[Node, Value]:
        f, arguments = self.f, {}
        for node in (*self.state, *self._graph.inputs):
            x, leaf = value_of(node), self._graph.inputs.get(node)
            if leaf and isinstance(x, torch.SymInt | int):
                f.add_number(size_of(x), leaf)
                self._values[node] = size_of(x)
            elif leaf and (reason := why_not_plain(x) if isinstance(x, torch.Tensor) else "it is no tensor or integer"):
                raise Error(f"the argument {leaf.name} cannot be exported, because {reason}")
            else:
                arguments[node] = f.add_tensor(Layout.of(x).shape, x.dtype, leaf)
        f.check_sizes()
        for node, argument in arguments.items():
            self._values[node] = f.received(argument, Layout.of(value_of(node)).shape, value_of(node).dtype)
        return arguments

    def _lower(self, node: Node) -> Any:
        value = value_of(node)
        if isinstance(value, _NUMBERS):
            number = value.node.expr if hasattr(value, "node") else sympy.sympify(value)
            require(number.free_symbols <= self._symbols, "it makes a Python number from a tensor's elements")
            if isinstance(value, torch.SymBool):
                return sympy.Piecewise((1, number), (0, True))
            return float(number) if number.is_Float else size_of(number)
        if node.target is operator.getitem:
            return self._value(node.args[0])[node.args[1]]
        if node.target not in TABLE:
            require(not is_random(node), "it draws random numbers; is the model in `eval()` mode?")
            require(is_uninitialized(node), "Lowtide has no lowering for it")
        require_plain(node, self._symbols, self._visible)
        if is_uninitialized(node):
            return full(self.f, Layout.of(value).shape, 0, value.dtype)
        return lower(self.f, node, *map_arg((node.args, node.kwargs), self._value))

    def _value(self, node: Node) -> Any:
        if node not in self._values:
            require(node in self._graph.owned, "an argument is no tensor or number")
            self._values[node] = self._constant(self._graph.owned[node])
        return self._values[node]

    def _constant(self, owned: Owned) -> Tensor:
        shape, dtype = tuple(owned.tensor.shape), owned.tensor.dtype
        if 0 in shape:
            return full(self.f, shape, 0, dtype)
        name, (type, _) = self._tensors.resource(owned), self.f.type_of(shape, dtype)
        content = Resource(Blob(name, type, self._tensors.resources[name]))
        x = Tensor.of(self.f, self.f.b.op("arith.constant", [], [type], value=content).results[0], dtype, shape)
        return with_levels(x, levels_of(owned.tensor))

    def _updated(self, node: Node) -> Value:
        layout = Layout.of(value_of(node))
        return self.f.result(to(self._value(self._graph.updates[node]), layout.dtype).expand(layout.shape))

    def _result(self, x: Any) -> Value:
        value = self._value(x) if isinstance(x, Node) else x
        if isinstance(value, Tensor):
            return self.f.result(value)
        try:
            number = self.f.number(sympy.sympify(value + 0))
        except Unsupported as reason:
            raise cannot_compile(x, reason) from None
        return (number.cast(types.i1) if _parameter(_traced(x)).dtype == "bool" else number).value
