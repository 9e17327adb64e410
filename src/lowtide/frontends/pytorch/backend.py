"""The back end as Dynamo sees it. AOTAutograd gives it graphs without mutation, whose weights are arguments."""

import importlib.util
import threading
import warnings
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._guards import TracingContext

from lowtide.errors import Error, RunError

MAX_SHAPES = 16
"""For one graph. Each is compiled by itself."""
Runner = Callable[[Sequence[Any]], Sequence[Any]]


def backend(
    graph: Any, inputs: Sequence[Any], options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Any:
    if unknown := sorted(set(options or ()) - {"freezing"}) + [f"mode={mode}"] * (mode not in (None, "default")):
        raise Error(f"the lowtide back end has no option {unknown[0]}; it has only freezing")
    if importlib.util.find_spec("torch_mlir") is None:
        raise Error("torch.compile with Lowtide needs torch-mlir: install Lowtide with its extra `torch`")
    if nodes := graph.graph.find_nodes(op="call_function", target=torch.nn.functional.one_hot):
        for node in nodes:
            node.target = _one_hot
        graph.recompile()
    inference = partial(Graph, may_freeze=bool((options or {}).get("freezing")))
    return aot_autograd(fw_compiler=_training, bw_compiler=_training, inference_compiler=inference)(graph, inputs)


def _one_hot(input: Any, num_classes: int = -1) -> Any:
    """As PyTorch traces it, a class that is out of range gives zeros. Looking it up first makes that an error."""
    if num_classes != -1:
        classes = torch.arange(num_classes, dtype=input.dtype, device=input.device)
        input = classes.index_select(0, input.flatten()).view(input.shape)
    return torch.nn.functional.one_hot(input, num_classes)


def _training(graph: Any, inputs: Sequence[Any]) -> "Graph":
    return Graph(graph, inputs, may_freeze=False)


def _weights() -> list[int]:
    """The parameters and buffers among the inputs, but for those that the graph changes."""
    metadata = TracingContext.get().fw_metadata
    return [n for n in metadata.static_input_indices if not metadata.input_info[n].mutates_data]


class Graph:
    """It is compiled when it is first called with each set of shapes, and frozen for each set of weights."""

    def __init__(self, graph: Any, inputs: Sequence[Any], may_freeze: bool) -> None:
        self._graph, self._frozen = graph, _weights() if may_freeze else []
        examples = (node.meta.get("val") for node in graph.graph.find_nodes(op="placeholder"))
        self._varying = [n for n, x in enumerate(examples) if not _is_fixed(x)]
        self._compiled: dict[Hashable, Callable[[Sequence[Any]], Runner] | None] = {}
        self._runners: dict[Hashable, Runner] = {}
        self._boxed_call = True  # AOTAutograd then passes the arguments as one list.
        self._lock, self._has_warned = threading.RLock(), False

    def __call__(self, arguments: list[Any]) -> Sequence[Any]:
        shapes = tuple(_description(arguments[n]) for n in self._varying) if self._varying else ()
        key = shapes, *[id(arguments[n]) for n in self._frozen]
        try:
            return (self._runners.get(key) or self._runner(shapes, arguments))(arguments)
        except RunError as error:  # Such as an index out of range. If PyTorch agrees, it raises its own error.
            results: Sequence[Any] = self._graph(*arguments)
            self._in_pytorch(f"it failed for these arguments: {error}")
            return results

    def _runner(self, shapes: Hashable, arguments: Sequence[Any]) -> Runner:
        from lowtide.frontends.pytorch.graphs import Unsupported, compile_graph

        with self._lock:
            self._thaw([n for n in self._buffers(arguments) if arguments[n].is_inference()])  # They have no version.
            key = shapes, *[id(arguments[n]) for n in self._frozen]
            if shapes not in self._compiled:
                if len(self._compiled) >= MAX_SHAPES:
                    return self._in_pytorch(f"it has been compiled for {MAX_SHAPES} other shapes already")
                try:
                    self._compiled[shapes] = compile_graph(self._graph, arguments, self._frozen)
                except Unsupported as reason:
                    self._compiled[shapes] = None
                    self._in_pytorch(str(reason))
            bind = self._compiled[shapes]
            self._runners[key] = runner = self._watched(bind(arguments), arguments) if bind else self._in_pytorch("")
            for n in self._frozen:
                weakref.finalize(arguments[n], _forget, weakref.ref(self), key).atexit = False
            return runner

    def _buffers(self, arguments: Sequence[Any]) -> list[int]:
        return [n for n in self._frozen if not isinstance(arguments[n], torch.nn.Parameter)]

    def _thaw(self, numbers: Sequence[int]) -> None:
        if numbers:
            with self._lock:
                self._frozen = [n for n in self._frozen if n not in numbers]
                self._compiled, self._runners = {}, {}

    def _watched(self, runner: Runner, first: Sequence[Any]) -> Runner:
        """Another graph of the model may change a buffer. From then on, it is an argument like any other."""
        versions = [(n, first[n]._version) for n in self._buffers(first)]

        def run(arguments: Sequence[Any]) -> Sequence[Any]:
            if changed := [n for n, version in versions if arguments[n]._version != version]:
                self._thaw(changed)
                return self(list(arguments))
            return runner(arguments)

        return run if versions else runner

    def _in_pytorch(self, reason: str) -> Runner:
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(f"Lowtide leaves a graph to PyTorch, because {reason}", stacklevel=2)
        graph = self._graph
        return lambda arguments: graph(*arguments)


def _forget(owner: "weakref.ref[Graph]", key: Hashable) -> None:
    if graph := owner():
        graph._runners.pop(key, None)


def _is_fixed(example: Any) -> bool:
    return isinstance(example, torch.Tensor) and all(isinstance(n, int) for n in (*example.shape, *example.stride()))


def _description(argument: Any) -> Hashable:
    return (argument.shape, argument.stride()) if isinstance(argument, torch.Tensor) else argument
