"""Leaves to PyTorch the views at the end of a graph, so that its results share memory and have strides as in eager."""

import operator
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch

aten = torch.ops.aten
_KEEP_EVERY_ELEMENT = (aten.view, aten._unsafe_view, aten.permute, aten.transpose, aten.t, aten.squeeze, aten.unsqueeze)


def _is_view(node: Any) -> bool:
    if node.target is operator.getitem:
        return _is_view(node.args[0])
    return getattr(node.target, "is_view", False) or node.target is aten._unsafe_view.default


def _chain(node: Any) -> list[Any]:
    """From a result back to the tensor that it is a view of."""
    return [node, *_chain(node.args[0])] if _is_view(node) else [node]


def cut_views(module: Any) -> tuple[Any, Callable[..., Sequence[Any]] | None]:
    """Gives the graph without them, and what makes the results from that one's, if there are any."""
    (results,) = module.graph.output_node().args
    chains = [_chain(each) for each in dict.fromkeys(results) if isinstance(each, torch.fx.Node)]
    roots = Counter(chain[-1] for chain in chains)
    views = {
        node
        for *steps, root in chains
        if roots[root] > 1 or any(getattr(x.target, "overloadpacket", None) not in _KEEP_EVERY_ELEMENT for x in steps)
        for node in steps
    }
    if not views:
        return module, None
    needed = [
        *(chain[0] for chain in chains),
        *(each for node in module.graph.nodes if node in views for each in node.all_input_nodes),
    ]
    crossing = [each for each in dict.fromkeys(needed) if each not in views]

    head, tail, copies = torch.fx.Graph(), torch.fx.Graph(), dict[Any, Any]()
    head.graph_copy(module.graph, copies)
    head.output([copies[each] for each in crossing])
    copies = {each: tail.placeholder(each.name) for each in crossing}
    for node in (each for each in module.graph.nodes if each in views):
        copies[node] = tail.node_copy(node, copies.__getitem__)
    tail.output(torch.fx.map_arg(results, copies.__getitem__))
    return torch.fx.GraphModule(module, head), torch.fx.GraphModule(module, tail).forward
