"""Compiles a graph for the shapes of one call.

It is traced once more, with those shapes and in simpler ops. A tensor whose axes are permuted in memory, such as one
in channels-last format, goes in and out as it lies, with the permutation inside the graph.
"""

import zlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import make_fx

from lowtide.errors import Error
from lowtide.frontends.pytorch.constants import constants_to_arguments
from lowtide.frontends.pytorch.decompositions import decompositions
from lowtide.frontends.pytorch.lowering import Unsupported, to_linalg
from lowtide.frontends.pytorch.promotion import check_signs
from lowtide.frontends.pytorch.views import cut_views
from lowtide.frontends.tensor.source import load, read

__all__ = ["Unsupported", "compile_graph"]
Order = list[int] | None
"""A tensor's axes from the outermost in memory to the innermost; None if that is their own order."""


def _order(x: Any) -> Order:
    order = sorted(range(x.dim()), key=lambda axis: -x.stride(axis))
    return order if not x.is_contiguous() and x.permute(order).is_contiguous() else None


def _as_stored(x: Any, order: Order) -> Any:
    return x.permute(order) if order else x


def _as_seen(x: Any, order: Order) -> Any:
    return x.permute([order.index(axis) for axis in range(len(order))]) if order else x


def _check(graph: Any) -> None:
    for node in graph.graph.nodes:
        check_signs(node)
        if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()):
            raise Unsupported(f"{node.target} draws from PyTorch's random numbers")
        if isinstance(value := node.meta.get("val"), torch.Tensor) and not value.is_cpu:
            raise Unsupported(f"{node.target} makes a tensor that is not on the CPU")


class _Plan:
    """Which of a graph's arguments and results pass through the compiled function."""

    def __init__(self, graph: Any, arguments: Sequence[Any]) -> None:
        self.inputs = {n: _order(x) for n, x in enumerate(arguments) if isinstance(x, torch.Tensor)}
        self.outputs: dict[int, Order] = {}
        self.passed: dict[int, int] = {}
        """The results that are arguments."""
        self.fixed: list[Any] = []
        """Every result, where it is no tensor."""
        self.types: list[tuple[tuple[int, ...], str]] = []

        def run(*stored: Any) -> list[Any]:
            given = dict(zip(self.inputs, map(_as_seen, stored, self.inputs.values())))
            results, numbers = (
                graph(*(given.get(n, x) for n, x in enumerate(arguments))),
                {id(x): n for n, x in given.items()},
            )
            self.fixed = [None if isinstance(x, torch.Tensor) else x for x in results]
            self.passed = {n: numbers[id(x)] for n, x in enumerate(results) if id(x) in numbers}
            self.outputs = {
                n: _order(x) for n, x in enumerate(results) if isinstance(x, torch.Tensor) and n not in self.passed
            }
            kept = [_as_stored(results[n], order) for n, order in self.outputs.items()]
            self.types = [(tuple(x.shape), str(x.dtype).removeprefix("torch.")) for x in kept]
            return kept

        examples = [_as_stored(arguments[n].detach(), order) for n, order in self.inputs.items()]
        try:
            with torch.no_grad(), torch.autocast("cpu", enabled=False):
                self.traced = make_fx(run, decompositions(), tracing_mode="fake", _allow_non_fake_inputs=True)(
                    *examples
                )
        except Exception as error:
            raise Unsupported(f"it cannot be traced with fixed shapes: {str(error).splitlines()[0]}") from None
        self.traced.graph.eliminate_dead_code()
        _check(self.traced)
        try:
            with torch.no_grad(), torch.autocast("cpu", enabled=False):
                self.constants = constants_to_arguments(self.traced)
        except (IndexError, RuntimeError) as error:
            raise Unsupported(f"a constant in it cannot be computed: {error}") from None


def compile_graph(
    graph: Any, arguments: Sequence[Any], frozen: Sequence[int]
) -> Callable[[Sequence[Any]], Callable[[Sequence[Any]], Sequence[Any]]]:
    """Gives a function that takes the frozen arguments from one call's, and gives the function to call."""
    if any(not x.is_cpu or x.layout != torch.strided or x.is_complex() for x in arguments if torch.is_tensor(x)):
        raise Unsupported("it has a tensor that is complex, sparse, or not on the CPU")
    for node in graph.graph.nodes:
        if "as_strided" in str(node.target):
            raise Unsupported(f"{node.target} depends on where PyTorch keeps a tensor")
    head, add_views = cut_views(graph)
    plan = _Plan(head, arguments)
    if not all(x is None or isinstance(x, int | float) for x in plan.fixed):
        raise Unsupported("one of its results is a number that depends on the data")
    try:
        source = read(text := to_linalg(plan.traced), f"<graph {zlib.crc32(text.encode()):08x} from torch-mlir>")
        given = [k for k, n in enumerate(plan.inputs) if n in frozen]
        given += range(len(plan.inputs), len(plan.inputs) + len(constants := plan.constants))
        code, resources = source.code("main", given), source.resources
    except Error as error:
        raise Unsupported(f"of what torch-mlir made of it: {error}") from None
    if [(each.shape, each.dtype.removeprefix("u")) for each in code.main.outputs] != [
        (shape, name.removeprefix("u")) for shape, name in plan.types
    ]:
        raise Unsupported("torch-mlir gave its results other shapes or types")
    weights, inputs = ([pair for pair in plan.inputs.items() if (pair[0] in frozen) is side] for side in (True, False))
    outputs, passed, fixed = (
        [(*pair, getattr(torch, name)) for pair, (_, name) in zip(plan.outputs.items(), plan.types)],
        plan.passed,
        plan.fixed,
    )

    def bind(first: Sequence[Any]) -> Callable[[Sequence[Any]], Sequence[Any]]:
        function = load("main", code, [*(_as_stored(first[n], order) for n, order in weights), *constants], resources)

        def run(arguments: Sequence[Any]) -> Sequence[Any]:
            computed = function.call(
                [arguments[n].permute(order) if order else arguments[n] for n, order in inputs], torch
            )
            results = fixed.copy()
            for (n, order, dtype), x in zip(outputs, computed):
                results[n] = _as_seen(x if x.dtype is dtype else x.view(dtype), order)
            for n, argument in passed.items():
                results[n] = arguments[argument]
            return add_views(*results) if add_views else results

        return run

    return bind
