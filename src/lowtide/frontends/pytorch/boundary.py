"""The arguments and results of a compiled part. Each tensor crosses as it lies in memory, without a copy."""

from collections.abc import Mapping, Sequence
from typing import Any

import sympy
import torch
from torch.fx import Node

from lowtide.dialects import control, linalg
from lowtide.dialects.core import ModuleOp, Value, body, walk
from lowtide.frontends.pytorch.layouts import Layout, Shape, Size, python, size_of
from lowtide.frontends.pytorch.lowerings import Function, Tensor, require
from lowtide.frontends.pytorch.lowerings.elements import to
from lowtide.frontends.pytorch.lowerings.quantized import expect_levels, with_levels
from lowtide.frontends.pytorch.lowerings.views import strided
from lowtide.frontends.pytorch.nodes import title_of, value_of
from lowtide.frontends.pytorch.plan import Argument, Part, variable
from lowtide.frontends.tensor.compile import compile_alone
from lowtide.frontends.tensor.dispatch.constants import CONSTANT
from lowtide.intervals import Interval
from lowtide.passes.canonicalize import dce
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.functions import add_function
from lowtide.rewrite.passes import Context


def _contiguous(layout: Layout) -> Layout:
    strides = (size_of(sympy.prod(layout.shape[axis + 1 :])) for axis in range(len(layout.shape)))
    return Layout(layout.dtype, layout.shape, tuple(strides))


class Boundary:
    def __init__(
        self, numbers: Mapping[Node, int], frozen: Mapping[Node, Interval | None], ranges: Mapping[Any, Any]
    ) -> None:
        self.f, self._numbers, self._frozen = Function(ranges), numbers, frozen
        self._tensors: dict[Node, tuple[Value, Shape]] = {}
        self._reads: dict[Node, None] = {}
        self._updates: dict[Node, Value] = {}
        self._levels: dict[Tensor, Interval] = {}

    def receive(self, node: Node) -> Tensor:
        """Adds an argument for a tensor from outside. One with gaps is passed as the whole span that it lies in."""
        layout = Layout.of(value_of(node))
        shape = (layout.span,) if layout.order is None else tuple(layout.shape[axis] for axis in layout.order)
        argument = self.f.block.insert_arg(self.f.type_of(shape, layout.dtype)[0], len(self.f.block.args))
        value = self.f.tied(argument, shape)
        self._tensors[node], self._reads[node] = (argument, shape), None
        if layout.order is None:
            return strided(Tensor.of(self.f, value, layout.dtype, shape), layout.shape, layout.strides, 0)
        x = Tensor(self.f, value, layout.dtype, layout.shape, tuple(((axis, 1),) for axis in layout.order))
        if (levels := self._frozen.get(node)) and all(isinstance(size, int) for size in shape):
            self._levels[x] = levels
        return with_levels(x, self._levels.get(x))

    def update(self, target: Node, source: Tensor) -> Tensor:
        """Has the part write an input of the graph in place."""
        layout = Layout.of(value_of(target))
        require(target in self._tensors and target.op == "placeholder", "its target is not an input of the graph")
        require(layout.is_dense, "its target has gaps between its elements")
        source = to(source, layout.dtype).expand(layout.shape)
        self._updates[target] = source.permute(layout.permutation).stored()
        return source

    def number(self, node: Node) -> Size:
        """Returns a symbol for a float or bool that PyTorch has computed, so that it has Python's own rounding."""
        self._reads[node] = None
        return sympy.Symbol(variable(self._numbers[node]), integer=isinstance(value_of(node), torch.SymBool))

    def finish(
        self, nodes: Sequence[Node], results: Mapping[Node, Tensor], aliases: Mapping[Node, Node], context: Context
    ) -> Part | None:
        """Compiles the part, unless it has nothing to do."""
        f, layouts = self.f, {node: Layout.of(value_of(node)) for node in results}
        layouts = {node: layout if layout.is_dense else _contiguous(layout) for node, layout in layouts.items()}
        values = [
            *self._updates.values(),
            *(x.permute(layouts[node].permutation).stored() for node, x in results.items()),
        ]
        if not values and not walk(f.block, "cf.assert"):
            return None
        for weight, levels in self._levels.items():  # These run with the packing. Here they part no dispatches.
            expect_levels(weight, levels)
        f.b.op("func.return", [values])
        function = add_function(Builder(body(module := ModuleOp([]))), name := title_of(nodes), f.block)
        dce(module, context)
        arguments = self._arguments()
        weights = {self._numbers[node] for node in self._frozen}
        frozen = [n for n, x in enumerate(arguments) if x.node in weights and not x.numbers]
        control.update_function_type(function)
        control.mark_arguments(function, frozen, CONSTANT)
        linalg.mark(function, linalg.IN_PLACE, len(self._updates))
        return Part(
            name,
            compile_alone(module.clone, name, context),
            tuple(self._numbers[node] for node in nodes),
            tuple(self._numbers[node] for node in self._reads),
            tuple(argument for n, argument in enumerate(arguments) if n not in frozen),
            tuple(node for n in frozen if (node := arguments[n].node) is not None),
            len(self._updates),
            tuple((self._numbers[node], tuple(map(python, layout.strides))) for node, layout in layouts.items()),
            tuple((self._numbers[node], self._numbers[target]) for node, target in aliases.items()),
        )

    def _arguments(self) -> list[Argument]:
        """Drops the function's unused arguments, and puts those that it updates first."""
        block = self.f.block
        described = {argument: Argument(None, (python(number),)) for number, argument in self.f.numbers.items()}
        for node, (argument, shape) in self._tensors.items():
            sizes = tuple(python(size) for size in shape if not isinstance(size, int))
            described[argument] = Argument(self._numbers[node], sizes)
        for position, node in enumerate(self._updates):
            old = self._tensors[node][0]
            old.replace_all_uses_with(new := block.insert_arg(old.type, position))
            described[new] = described[old]
        for argument in block.args[len(self._updates) :][::-1]:
            if not argument.uses:
                block.erase_arg(argument)
        return [described[argument] for argument in block.args]
