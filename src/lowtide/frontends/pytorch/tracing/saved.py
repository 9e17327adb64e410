"""Lets the images that a forward graph saves for its backward graph keep their channels last.

Convolutions compute in that layout, and the ops after them follow. Nobody else sees a saved tensor, so transposing
it back to PyTorch's layout would only be undone again.

    forward:  return y, x        ->   return y, x.permute(0, 2, 3, 1).contiguous()
    backward: x = argument       ->   x = argument.permute(0, 3, 1, 2).contiguous()

Each of these copies fuses with its neighbours, and so costs nothing.
"""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from lowtide.frontends.pytorch.layouts import Layout, why_not_plain
from lowtide.frontends.pytorch.nodes import is_view, storage_chain, value_of
from lowtide.frontends.pytorch.private import default_partition

aten = torch.ops.aten
_UNCHANGED = (aten.detach.default, aten.alias.default)


def _images(graph: Graph) -> set[Node]:
    """Returns the results of dense convolutions, and what is computed from them with the same rank."""
    ranks: dict[Node, int] = {}
    for node in graph.nodes:
        value, given = value_of(node), [ranks[each] for each in node.all_input_nodes if each in ranks]
        if node.target is aten.convolution.default and node.args[-1] == 1:
            ranks[node] = value.ndim
        elif given and (not is_view(node) or node.target in _UNCHANGED):
            is_tuple = any(user.target is operator.getitem for user in node.users)
            if is_tuple or getattr(value, "ndim", None) == given[0]:
                ranks[node] = given[0]
    return {node for node in ranks if isinstance(x := value_of(node), torch.Tensor) and not why_not_plain(x)}


def _permuted(node: Node, order: Sequence[int]) -> Node:
    """Adds a row-major copy of a permutation of the node, at its graph's insertion point."""
    view = node.graph.call_function(aten.permute.default, (node, [*order]))
    copy = node.graph.call_function(aten.clone.default, (view,), {"memory_format": torch.contiguous_format})
    value = value_of(node).permute(*order)
    view.meta, copy.meta = ({**node.meta, "val": each} for each in (value, value.new_empty(value.shape)))
    return copy


def split(joint: GraphModule, inputs: Any, *, num_fwd_outputs: int, **options: Any) -> tuple[GraphModule, GraphModule]:
    """Splits a joint graph into its forward and backward graphs, as AOTAutograd's `partition_fn`."""
    forward, backward = default_partition(joint, inputs, num_fwd_outputs=num_fwd_outputs, **options)
    end, arguments = forward.graph.output_node(), {x.name: x for x in backward.graph.find_nodes(op="placeholder")}
    results: list[Any] = [*end.args[0]]
    visible = {storage_chain(x)[-1] for x in results[:num_fwd_outputs] if isinstance(x, Node)}
    images, copies = _images(forward.graph), dict[Node, Node]()
    for n, node in enumerate(results[num_fwd_outputs:], num_fwd_outputs):
        if node not in images or node.name not in arguments or storage_chain(node)[-1] in visible:
            continue
        rank, argument, root = value_of(node).ndim, arguments[node.name], node
        if Layout.of(value_of(node)) != Layout.of(value_of(node).new_empty(value_of(node).shape)):
            continue
        while root.target in _UNCHANGED:
            root = root.args[0]
        if root not in copies:
            with forward.graph.inserting_before(root.next):
                copies[root] = _permuted(root, [0, *range(2, rank), 1])
        results[n], users = copies[root], [*argument.users]
        argument.meta = {**argument.meta, "val": value_of(copies[root])}
        with backward.graph.inserting_before([*arguments.values()][-1].next):
            restored = _permuted(argument, [0, rank - 1, *range(1, rank - 1)])
        for user in users:
            user.replace_input_with(argument, restored)
    end.args = (tuple(results),)
    forward.recompile()
    backward.recompile()
    return forward, backward
