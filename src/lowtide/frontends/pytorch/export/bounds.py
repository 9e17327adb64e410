"""Settles the range of each dynamic size, and above all whether it may be 1.

PyTorch traces as if every dynamic size were at least 2, and then lets 1 through. Mostly that is right. But `x[:, :2]`
has been given two columns, and code that took its word would read out of bounds. So a size may be 1 only if the graph,
run on fake tensors of that size, raises no error and gives every node the shape that its symbols say.
"""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import sympy
import torch
from torch.fx import Node, map_arg

from lowtide.frontends.pytorch.export.graphs import Traced
from lowtide.frontends.pytorch.layouts import size_of, symbols_in
from lowtide.frontends.pytorch.nodes import value_of
from lowtide.frontends.pytorch.private import FakeTensorMode, ValueRanges, tree_leaves


def sizes_of(node: Node) -> list[Any]:
    """Returns the sizes of a tensor, or a whole number as the only one."""
    value = value_of(node)
    return [*value.shape] if isinstance(value, torch.Tensor) else [value]


def ranges_for(graph: Traced, may_be_one: bool) -> dict[Any, Any]:
    sizes = [size for node in graph.inputs for size in sizes_of(node) if isinstance(size, torch.SymInt)]
    tensors = [x for x in map(value_of, graph.inputs) if isinstance(x, torch.Tensor)]
    lengths = symbols_in([size_of(size) for x in tensors for size in x.shape])
    ranges, lowest, examples, candidates = {}, {}, {}, []
    for symbol in sorted(symbols_in([*map(size_of, sizes)]), key=str):
        environment = sizes[0].node.shape_env
        ranges[symbol] = stated = graph.ranges.get(symbol, environment.var_to_range[symbol])
        lowest[symbol] = int(max(stated.lower, 2))
        examples[symbol] = int(environment.backed_var_to_val.get(symbol, lowest[symbol]))
        if symbol not in lengths:  # An integer argument is traced with no such assumption.
            lowest[symbol] = max(stated.lower, environment.var_to_range[symbol].lower, -(1 << 62))
        elif stated.lower < 2 or (stated.lower == 2 and may_be_one):
            candidates.append(symbol)

    if candidates and not _holds_at(graph, lowest | dict.fromkeys(candidates, 1)):
        point = lowest if _holds_at(graph, lowest) else examples
        for symbol in candidates:
            if _holds_at(graph, point | {symbol: 1}):
                point, lowest = point | {symbol: 1}, lowest | {symbol: 1}
    else:
        lowest |= dict.fromkeys(candidates, 1)
    return {symbol: ValueRanges(lowest[symbol], stated.upper) for symbol, stated in ranges.items()}


@contextmanager
def _quietly() -> Iterator[None]:
    """Keeps PyTorch from logging a traceback for each op on fake tensors that fails."""
    logger = logging.getLogger(FakeTensorMode.__module__)
    saved, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = saved


def _holds_at(graph: Traced, point: Mapping[Any, int]) -> bool:
    numbers, values = {symbol: sympy.Integer(n) for symbol, n in point.items()}, dict[Node, Any]()

    def shape(x: Any) -> list[int]:
        return [int(size.node.expr.xreplace(numbers)) if isinstance(size, torch.SymInt) else size for size in x.shape]

    def shapes(value: Any) -> list[list[int]]:
        return [shape(x) for x in tree_leaves(value) if isinstance(x, torch.Tensor)]

    def blank(x: Any) -> Any:
        if isinstance(x, torch.SymInt):
            return int(x.node.expr.xreplace(numbers))
        if not isinstance(x, torch.Tensor):
            return x
        return torch.empty_strided(shape(x), [*map(blank, x.stride())], dtype=x.dtype)

    try:
        with FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad(), _quietly():
            graph.original(*map(blank, map(value_of, graph.original.graph.find_nodes(op="placeholder"))))
            for node in graph.module.graph.nodes:
                if node.op == "call_function":
                    arguments, options = map_arg((node.args, node.kwargs), values.__getitem__)
                    values[node] = node.target(*arguments, **options)
                    if shapes(values[node]) != shapes(value_of(node)):
                        return False
                elif node.op != "output":
                    values[node] = blank(value_of(node))
    except Exception:  # PyTorch's ops raise many kinds for sizes that do not fit.
        return False
    return True
