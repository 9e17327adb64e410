"""What a node of an FX graph is: its value, what it is a view of, and where the user wrote it."""

import operator
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import sympy
import torch
from torch.fx import Node

from lowtide.errors import Position
from lowtide.frontends.pytorch.layouts import size_of
from lowtide.frontends.pytorch.private import OpOverload

aten = torch.ops.aten
_COPY_STORAGE = (aten.slice_scatter, aten.select_scatter, aten.diagonal_scatter, aten.as_strided_scatter, aten.copy)
_BOOKKEEPING = ("_assert_scalar", "sym_constrain_range", "sym_constrain_range_for_size", "_assert_tensor_metadata")
_FRAME = re.compile(r'^\s*File "(.*)", line (\d+), in ', re.MULTILINE)
_PYTORCH = f"{Path(torch.__file__).parent}/"
_MODULE_PATH = re.compile(r"_modules|\['?|'?\]|\.")


def value_of(node: Node) -> Any:
    """Returns the fake tensor, symbolic number or tuple of those that tracing recorded."""
    return node.meta.get("val")


def is_size(node: Node) -> bool:
    return isinstance(value_of(node), torch.SymInt)


def _op_name(node: Node) -> str:
    return str(getattr(node.target, "__name__", "")).partition(".")[0]


def is_bookkeeping(node: Node) -> bool:
    """Returns whether the op only states something that tracing found out about sizes or dtypes."""
    return _op_name(node) in _BOOKKEEPING


def is_uninitialized(node: Node) -> bool:
    """Returns whether the op is `torch.empty` or one of its kind."""
    return getattr(node.target, "namespace", None) in ("aten", "prims") and "empty" in _op_name(node).split("_")


def is_random(node: Node) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())


def is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return is_view(node.args[0])
    is_aten = isinstance(node.target, OpOverload) and node.target.namespace in ("aten", "prims")
    return is_aten and (node.target.is_view or node.target is aten._unsafe_view.default)


def storage_chain(node: Node) -> list[Node]:
    """Returns the nodes that the node's whole storage comes through, from itself back to the one that allocated it.

    Those are views, and the ops that copy all of their first argument's storage, elements outside it included.
    """
    chain = [node]
    while is_view(chain[-1]) or getattr(chain[-1].target, "overloadpacket", None) in _COPY_STORAGE:
        chain.append(chain[-1].args[0])
    return chain


def aliases(node: Node) -> Iterator[Node]:
    """Yields the node and every view of it, direct or not."""
    pending = [node]
    while pending:
        yield (each := pending.pop())
        pending += [user for user in each.users if is_view(user) and user.args[0] is each]


def symbols_of(node: Node) -> Iterator[tuple[Any, str]]:
    """Yields each symbol that can be read off the node's value, with the Python that follows its name to do so."""
    value, found = value_of(node), list[tuple[Any, str]]()
    if isinstance(value, torch.SymInt | torch.SymFloat):
        found = [(value, "")]
    elif isinstance(value, torch.Tensor) and value.layout == torch.strided and not value.is_nested:
        found = [(size, f".size({axis})") for axis, size in enumerate(value.shape)]
        found += [(stride, f".stride({axis})") for axis, stride in enumerate(value.stride())]
        found += [(value.storage_offset(), ".storage_offset()")]
    for number, access in found:
        if isinstance(
            symbol := number.node.expr if isinstance(number, torch.SymFloat) else size_of(number), sympy.Symbol
        ):
            yield symbol, access


def position_of(node: Node) -> Position | None:
    """Returns the innermost line of the node's stack that is not in PyTorch, or else the innermost of all."""
    frames = [Position(file, int(line), 1) for file, line in _FRAME.findall(node.meta.get("stack_trace") or "")]
    return next(reversed([frame for frame in frames if not frame.file.startswith(_PYTORCH)] or frames), None)


def title_of(nodes: Sequence[Node]) -> str:
    """Describes some nodes by how many they are, and by the line of the first."""
    position = next(filter(None, map(position_of, nodes)), None)
    start = f" from {Path(position.file).name}:{position.line} on" if position else ""
    return f"{len(nodes)} op{'s' if len(nodes) != 1 else ''}{start}"


def module_of(node: Node) -> str:
    """Names the innermost module that was running as `named_modules` does, and its class; or returns "" outside any."""
    stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {}
    path, kind = next(reversed(stack.values()), ("", ""))
    parts = [part for part in _MODULE_PATH.split(path) if part not in ("", "__self__")]
    name, kind = ".".join(parts[2:]), getattr(kind, "__name__", kind)  # The path starts with L['self'].
    return f"{name} ({kind})" if name else str(kind)
