"""Has PyTorch compute the tensors that depend on no argument. torch-mlir would fold them itself, and gets some wrong:
the sign of 3.0, for one. It sees them only as more arguments, which Lowtide then freezes.
"""

from collections.abc import Hashable
from typing import Any

import torch
from torch.fx import map_arg

aten = torch.ops.aten
_ONLY_TAKE_A_SHAPE = (aten.full_like, aten.zeros_like, aten.ones_like, aten.empty_like)


def _evaluate(module: Any) -> dict[Any, Any]:
    """A broadcast stays in the graph, so that it takes no memory."""
    known: dict[Any, Any] = {}
    for node in module.graph.nodes:
        packet = getattr(node.target, "overloadpacket", None)
        if node.op == "get_attr":
            known[node] = getattr(module, node.target)
        elif packet in (aten.empty, aten.empty_strided, *_ONLY_TAKE_A_SHAPE):
            value = node.args[1] if packet is aten.full_like else int(packet is aten.ones_like)
            known[node] = (
                torch.full((), value, dtype=node.meta["val"].dtype).expand(node.meta["val"].shape).contiguous()
            )
        elif node.op == "call_function" and packet is not aten.expand and known.keys() >= {*node.all_input_nodes}:
            known[node] = node.target(*map_arg(node.args, known.get), **map_arg(node.kwargs, known.get))
    return known


def constants_to_arguments(module: Any) -> list[Any]:
    """Gives the values of the new arguments, which are the last. One whose elements are all the same has no axes."""
    graph, known, arguments = module.graph, _evaluate(module), dict[Hashable, tuple[Any, Any]]()
    start = next(node for node in graph.nodes if node.op != "placeholder")
    for node, value in known.items():
        if torch.is_tensor(value) and not known.keys() >= node.users.keys():
            flat = value.detach().reshape(-1).clone(memory_format=torch.contiguous_format)
            bits = flat.view(torch.uint8).reshape(len(flat), flat.element_size())
            is_uniform = len(flat) > 0 and bool((bits == bits[0]).all())
            key, stored = ((value.dtype, *bits[0].tolist()), flat[0].clone()) if is_uniform else (node, value.detach())
            if key not in arguments:
                with graph.inserting_before(start):
                    arguments[key] = graph.placeholder(f"constant{len(arguments)}"), stored
                arguments[key][0].meta["val"] = node.meta["val"].new_empty(stored.shape)
            with graph.inserting_before(node):
                whole = graph.call_function(aten.expand.default, (arguments[key][0], [*value.shape]))
            whole.meta["val"] = node.meta["val"]
            node.replace_all_uses_with(whole, lambda user: user not in known)
    graph.eliminate_dead_code(
        lambda node: node.op in ("placeholder", "output") or (node not in known and node.is_impure())
    )
    return [stored for _, stored in arguments.values()]
