"""Cuts a graph into compiled parts, and the ops that PyTorch runs between them.

    a = x + 1;  noise = rand(n);  b = a * noise;  c = fft(b);  d = c.abs()   ->   rand;  part(a, b);  fft;  abs

The nodes are lowered in order into the open part. One that the table declines is left to PyTorch. It closes the part
only if it needs something from it, or has a side effect. A view belongs to no part: each part that reads it lowers it
again, and PyTorch makes it again for the ops that it runs. So results share memory just as they do in eager.
"""

import operator
from typing import Any

import torch
from torch.fx import Graph, Node, map_arg

from lowtide.dialects.core import location_at
from lowtide.frontends.pytorch.boundary import Boundary
from lowtide.frontends.pytorch.layouts import Layout, size_of, symbols_in, why_not_plain
from lowtide.frontends.pytorch.levels import Levels
from lowtide.frontends.pytorch.lowerings import TABLE, Unsupported, lower, require
from lowtide.frontends.pytorch.nodes import (
    aliases,
    is_bookkeeping,
    is_random,
    is_size,
    is_uninitialized,
    is_view,
    module_of,
    position_of,
    storage_chain,
    symbols_of,
    value_of,
)
from lowtide.frontends.pytorch.plan import Fallback, Part, Plan, ranges_of
from lowtide.frontends.pytorch.private import OpOverload, tree_leaves
from lowtide.rewrite.passes import Context
from lowtide.target import Target

aten = torch.ops.aten
_WRAPPERS = ("auto_functionalized", "with_effects", "triton_kernel_wrapper", "run_and_save_rng", "run_with_rng")
"""The higher-order ops that stand for one custom op, kernel or random draw."""


def partition(graph: Graph, frozen: Levels, target: Target, is_timed: bool) -> Plan:
    return _Partitioner(graph, frozen, target, is_timed).run()


def _belongs_in_pytorch(node: Node) -> bool:
    """Returns whether there is nothing to gain from compiling the op, or it must be PyTorch's own code that runs."""
    target, name = node.target, getattr(node.target, "__name__", "")
    if not isinstance(target, OpOverload):
        return getattr(target, "namespace", None) != "higher_order" or name.startswith(_WRAPPERS)
    has_tensor = any(isinstance(each, torch.Tensor) for each in tree_leaves(value_of(node)))
    only_moves = is_uninitialized(node) or target is aten.copy_.default or is_view(node)
    is_builtin = target.namespace in ("aten", "prims")
    return not is_builtin or not has_tensor or only_moves or is_random(node)


def _has_side_effect(node: Node) -> bool:
    return node.op == "call_function" and not is_bookkeeping(node) and not is_random(node) and node.is_impure()


def _in_order(graph: Graph) -> list[Node]:
    """Moves each item up to its tuple, and each update of an input up to where it can be made in place."""
    times = {node: float(time) for time, node in enumerate(graph.nodes)}
    for item in graph.find_nodes(op="call_function", target=operator.getitem):
        times[item] = times[item.args[0]] + 0.125
    for update in graph.find_nodes(op="call_function", target=aten.copy_.default):
        readers = [user for alias in aliases(update.args[0]) for user in alias.users if user is not update]
        if update.args[0].op == "placeholder":
            times[update] = min(times[update], max(times[each] for each in (*update.all_input_nodes, *readers)) + 0.5)
    return sorted(times, key=times.__getitem__)


def with_visible_storage(graph: Graph) -> set[Node]:
    """Returns the copies whose storage an `as_strided` can see beyond their elements, which compiled code drops."""
    lookers = (node for node in graph.nodes if "as_strided" in getattr(node.target, "__name__", ""))
    return {each for node in lookers for each in storage_chain(node.args[0])[:-1] if not is_view(each)}


def require_plain(node: Node, symbols: set[Any], visible: set[Node]) -> None:
    """Declines an op on tensors that compiled code cannot hold, or whose sizes are not made of the known symbols."""
    require(node not in visible, "an `as_strided` reads its storage")
    for x in tree_leaves([value_of(each) for each in (node, *node.all_input_nodes)]):
        if isinstance(x, torch.Tensor):
            require(not (reason := why_not_plain(x)), str(reason))
            layout = Layout.of(x)
            require(symbols_in(layout.shape + layout.strides) <= symbols, "a size depends on the data")


def _may_live_in(source: Node, target: Node) -> bool:
    """Returns whether later steps can read a value from the input that it was written to, and so need no copy."""
    is_result = any(user.op == "output" for alias in aliases(source) for user in alias.users)
    return not is_result and Layout.of(value_of(source)) == Layout.of(value_of(target))


def _is_whole_view(view: Node, root: Node) -> bool:
    x, whole = value_of(view), value_of(root)
    if not isinstance(x, torch.Tensor) or x.dtype != whole.dtype or size_of(x.storage_offset()) != 0:
        return False
    return Layout.of(x).is_dense and Layout.of(whole).is_dense and size_of(x.numel()) == size_of(whole.numel())


class _Partitioner:
    def __init__(self, graph: Graph, frozen: Levels, target: Target, is_timed: bool) -> None:
        self._graph, self._target, self._is_timed, self._ranges = graph, target, is_timed, ranges_of(graph)
        self._numbers = {node: number for number, node in enumerate(graph.nodes)}
        updated = {node.args[0] for node in graph.find_nodes(op="call_function", target=aten.copy_.default)}
        self._frozen = {node: frozen[n] for node, n in self._numbers.items() if n in frozen and node not in updated}
        self._steps: list[Part | Fallback] = []
        self._symbols: set[Any] = set()
        """Those that the caller knows by now."""
        self._views: set[Node] = set()
        """The views that can be lowered."""
        self._visible = with_visible_storage(graph)
        self._seen: set[Node] = set()
        self._open_part()

    def run(self) -> Plan:
        for node in _in_order(self._graph):
            if node.op in ("placeholder", "get_attr"):
                self._symbols.update(symbol for symbol, _ in symbols_of(node))
            elif node.op == "output":
                self._close_part()
            elif not self._is_known_size(node):
                self._visit(node)
            self._seen.add(node)
        return tuple(self._steps)

    def _is_known_size(self, node: Node) -> bool:
        return is_size(node) and symbols_in([size_of(value_of(node))]) <= self._symbols

    def _visit(self, node: Node) -> None:
        try:
            self._values[node] = self._lower(node)
        except Unsupported as reason:
            if _has_side_effect(node) or any(self._root(each) in self._members for each in node.all_input_nodes):
                self._close_part()
            self._steps.append(Fallback(self._numbers[node], None if _belongs_in_pytorch(node) else str(reason)))
            self._symbols.update(symbol for symbol, _ in symbols_of(node))
        else:
            if is_view(node):
                self._views.add(node)
            else:
                self._members[node] = None

    def _root(self, node: Node) -> Node:
        while node in self._views:
            node = node.args[0]
        return node

    # Lowering

    def _lower(self, node: Node) -> Any:
        if node.target is operator.getitem:
            require(node.args[0] in self._members or node.args[0] in self._views, "PyTorch has the tuple")
            return self._value(node.args[0])[node.args[1]]
        require(node.target in TABLE or node.target is aten.copy_.default, "Lowtide has no lowering for it")
        require_plain(node, self._symbols, self._visible)
        arguments, options = map_arg((node.args, node.kwargs), self._value)
        with self._part.f.b.placed(location_at(position_of(node), module_of(node))):
            if node.target is aten.copy_.default:
                return self._part.update(node.args[0], arguments[1])
            return lower(self._part.f, node, arguments, options)

    def _value(self, node: Node) -> Any:
        value = value_of(node)
        if is_size(node):
            return size_of(value)
        if isinstance(value, torch.SymFloat | torch.SymBool):
            return self._part.number(node)
        if node not in self._values:
            require(node in self._views or isinstance(value, torch.Tensor), "an argument is no tensor or number")
            self._values[node] = self._lower(node) if node in self._views else self._part.receive(node)
        return self._values[node]

    # Parts

    def _open_part(self) -> None:
        self._part = Boundary(self._numbers, self._frozen, self._ranges)
        self._values: dict[Node, Any] = {}
        self._members: dict[Node, None] = {}

    def _close_part(self) -> None:
        homes = {}
        for update in (node for node in self._members if node.target is aten.copy_.default):
            target, source = update.args[:2]
            homes[update] = target
            if source in self._members and _may_live_in(source, target):
                homes[source] = target
        needed = (self._needed_later(node) for node in self._members if node not in homes)
        results = {node: self._values[node] for node in needed if node}
        context = Context(self._target, is_timed=self._is_timed)
        if part := self._part.finish([*self._members], results, homes, context):
            self._steps.append(part)
        self._open_part()

    def _needed_later(self, node: Node) -> Node | None:
        """Returns the node if a later op reads it, or a view in its place if only that is read and has all of it."""
        pending, wanted = [node], []
        for each in pending:
            pending += [user for user in each.users if user in self._views and user.args[0] is each]
            wanted += [each] if any(x not in self._seen and not self._is_known_size(x) for x in each.users) else []
        if len(wanted) != 1 or not _is_whole_view(wanted[0], node):
            return node if wanted else None
        self._views.discard(wanted[0])
        return wanted[0]
