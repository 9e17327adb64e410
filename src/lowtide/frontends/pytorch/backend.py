"""The back end as Dynamo sees it. AOTAutograd gives it graphs of ATen ops, whose weights are arguments."""

import operator
import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from lowtide import garbage, recording
from lowtide.errors import Error, located
from lowtide.frames import with_room_for_frames
from lowtide.frontends.pytorch.levels import Levels, levels_of
from lowtide.frontends.pytorch.nodes import module_of, position_of, title_of
from lowtide.frontends.pytorch.plan import Fallback, Plan, fingerprint
from lowtide.frontends.pytorch.private import aot_autograd, list_mode_options, unset_fake_temporarily
from lowtide.frontends.pytorch.running.host import Run, host_function
from lowtide.frontends.pytorch.running.widening import widening
from lowtide.frontends.pytorch.tracing.calls import replace_calls
from lowtide.frontends.pytorch.tracing.decompositions import decompositions
from lowtide.frontends.pytorch.tracing.saved import split
from lowtide.runtime import cache, host

OPTIONS = ("freezing", "strict")


@with_room_for_frames
@garbage.without_collections()
def backend(
    graph: GraphModule, inputs: Sequence[Any], options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Any:
    """Inductor's modes choose among ways to tune it and to launch on a GPU, so here they all mean the same."""
    options = options or {}
    if unknown := sorted(set(options) - set(OPTIONS)):
        raise Error(f"the lowtide back end has no option {unknown[0]}; it has {' and '.join(OPTIONS)}")
    if mode is not None and mode not in list_mode_options():
        raise Error(f"the lowtide back end has no mode {mode}; it has {', '.join(list_mode_options())}")
    replace_calls(graph)
    weights = {n: x for n, x in enumerate(inputs) if options.get("freezing") and isinstance(x, torch.nn.Parameter)}
    compiler = partial(_compile, strict=bool(options.get("strict")))
    return aot_autograd(
        fw_compiler=compiler,
        bw_compiler=partial(compiler, is_guarded=False),
        inference_compiler=partial(compiler, weights=weights),
        partition_fn=split,
        decompositions=decompositions(),
        keep_inference_input_mutations=True,
    )(graph, inputs)


@with_room_for_frames
@garbage.without_collections()
def _compile(
    module: GraphModule,
    _: Sequence[Any],
    *,
    strict: bool,
    is_guarded: bool = True,
    weights: Mapping[int, Any] | None = None,
) -> Run:
    """`weights` has those of Dynamo's inputs that are to be frozen, by their numbers."""
    graph = module.graph
    tensors = (_weight_for(node.meta.get("desc"), weights or {}) for node in graph.find_nodes(op="placeholder"))
    with unset_fake_temporarily():
        frozen = {n: levels_of(x) for n, x in enumerate(tensors) if x is not None}
    plan = _plan(graph, frozen)
    _report([*graph.nodes], plan, strict)

    def function(plan: Plan, levels: Levels) -> Run:
        return host_function(module, plan, is_guarded, prepares_first=any(levels.values()))

    run = function(plan, frozen)
    return widening(run, frozen, lambda levels: function(_plan(graph, levels), levels)) if any(frozen.values()) else run


@with_room_for_frames
@garbage.without_collections()
def _plan(graph: Graph, frozen: Levels) -> Plan:
    target, is_timed = host.target(), recording.current() is not None

    def build() -> Plan:
        from lowtide.frontends.pytorch.partition import partition

        return partition(graph, frozen, target, is_timed)

    return cache.cached(cache.key(target, "graph", fingerprint(graph), [*frozen.items()], is_timed), build)


def _weight_for(origin: Any, weights: Mapping[int, Any]) -> Any:
    """Returns the weight that AOTAutograd's description of an argument names, or its piece if it is a subclass."""
    if not hasattr(origin, "base"):
        return weights.get(getattr(origin, "idx", -1))
    whole = _weight_for(origin.base, weights)
    return getattr(whole, origin.attr) if whole is not None and hasattr(origin, "attr") else None


def _report(nodes: Sequence[Node], plan: Plan, strict: bool) -> None:
    """Says which ops are left to PyTorch: all of them to `lowtide explain`, and to the user those that cost speed."""
    left = {nodes[step.node]: step.reason for step in plan if isinstance(step, Fallback)}
    if listener := recording.current():
        ops = [node for node in nodes if node.op == "call_function"]
        shown = {node: why or "it belongs there" for node, why in left.items() if node.target is not operator.getitem}
        remarks = [(f"PyTorch runs {_because(node, why)}", position_of(node)) for node, why in shown.items()]
        listing = [(str(node.format_node()), position_of(node)) for node in ops]
        listener.planned(f"the graph of {title_of(ops)}", listing, remarks)
    lines = {(node.target, position_of(node)): _because(node, why) for node, why in left.items() if why}
    listed = "".join(f"\n  {located(position, text)}" for (_, position), text in lines.items())
    if lines and strict:
        raise Error(f"the option strict is set, and Lowtide would leave these ops to PyTorch:{listed}")
    if lines:
        warnings.warn(f"Lowtide leaves these ops to PyTorch:{listed}", stacklevel=2)


def _because(node: Node, reason: str) -> str:
    return f"{node.target}{f' in {name}' if (name := module_of(node)) else ''}, because {reason}"
