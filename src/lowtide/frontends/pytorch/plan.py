"""How a graph runs, as plain data that can be cached. Nodes are named by their numbers in the graph."""

from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.node import map_aggregate

from lowtide.frontends.pytorch.layouts import Layout, python, size_of, why_not_plain
from lowtide.frontends.pytorch.nodes import module_of, position_of, value_of
from lowtide.frontends.pytorch.private import tree_leaves
from lowtide.runtime.abi import TensorCode


@dataclass(frozen=True)
class Argument:
    """What the caller passes for one argument of a compiled function."""

    node: int | None
    """The tensor whose address comes first, if it is one."""
    numbers: tuple[str, ...]
    """Python expressions for a scalar, or for the dynamic sizes of a tensor."""


@dataclass(frozen=True)
class Part:
    """A run of ops that were compiled into one function."""

    name: str
    code: TensorCode
    nodes: tuple[int, ...]
    reads: tuple[int, ...]
    """Every tensor and float from outside that those nodes use, even if the code does not need it."""
    arguments: tuple[Argument, ...]
    frozen: tuple[int, ...]
    """The weights that `code.prepare` takes."""
    updated: int
    """How many of the first arguments are written in place. They are also the function's first results."""
    results: tuple[tuple[int, tuple[str, ...]], ...]
    """The other results, each with the function's strides for it."""
    aliases: tuple[tuple[int, int], ...]
    """The nodes that later steps find in an updated input, each with that input."""


@dataclass(frozen=True)
class Fallback:
    """A node that PyTorch runs."""

    node: int
    reason: str | None
    """Why it was not compiled; None if it belongs in PyTorch by design."""


Plan = tuple[Part | Fallback, ...]
"""The steps in order. Views and sizes are not among them: each is made where it is needed."""


def variable(number: int) -> str:
    """Returns the name that the Python expressions of a plan use for a node's value."""
    return f"v{number}"


def ranges_of(graph: Graph) -> dict[Any, Any]:
    """Returns the range that the guards allow for each symbol."""
    values = (leaf for node in graph.nodes for leaf in tree_leaves(value_of(node)))
    sizes = (size for x in values for size in (x.shape if isinstance(x, torch.Tensor) else [x]))
    symbolic = next((size for size in sizes if isinstance(size, torch.SymInt) and not size.node.is_nested_int()), None)
    return {} if symbolic is None else dict(symbolic.node.shape_env.var_to_range)


def fingerprint(graph: Graph) -> list[str]:
    """Describes all that a plan depends on in a graph."""
    numbers = {node: number for number, node in enumerate(graph.nodes)}

    def described(x: Any) -> object:
        if isinstance(x, torch.Tensor):
            if reason := why_not_plain(x):
                return reason
            layout = Layout.of(x)
            sizes = (*layout.shape, *layout.strides, size_of(x.storage_offset()))
            return layout.dtype, *map(python, sizes)
        if isinstance(x, torch.SymInt):
            return python(size_of(x))
        if isinstance(x, torch.SymFloat | torch.SymBool):
            return type(x).__name__, str(x)
        is_literal = isinstance(
            x, int | float | complex | str | torch.dtype | torch.device | torch.memory_format | None
        )
        return [numbers[x]] if isinstance(x, Node) else x if is_literal else type(x).__name__

    def line(node: Node) -> str:
        target = node.target if node.op == "call_function" else node.op
        parts = map_aggregate((node.args, node.kwargs, value_of(node)), described)
        return repr((str(target).partition(" at 0x")[0], parts, position_of(node), module_of(node)))

    version = torch.__version__, torch.backends.cpu.get_cpu_capability()
    return [*version, *sorted(map(str, ranges_of(graph).items())), *map(line, graph.nodes)]
