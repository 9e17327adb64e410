"""Finds how little memory each temporary needs under a plan.

A temporary moves into a loop that contains all its uses and runs along one of its axes. It then needs one element
along that axis, or one strip. With no axis left it is a register; with only strips it is in the thread's scratch
memory; otherwise it is allocated before the nest.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from math import prod

from lowtide.dialects import types
from lowtide.dialects.core import Type
from lowtide.frontends.c.model.model import Array, Nest
from lowtide.frontends.c.schedule.plan import For, Mode, Node, Strips, TimeTiles, Wavefront

MAX_SCRATCH = 1 << 22
"""In bytes, for one temporary."""


@dataclass(frozen=True)
class Home:
    array: Array
    type: Type
    owner: Node | None
    """The temporary lives for one run of this node's body, or of the whole nest."""
    axes: Sequence[int]
    """Those that it still has."""
    strips: Sequence[Strips] | None
    """One for each axis; None if it is allocated before the nest."""

    @property
    def elements(self) -> int:
        return max(self.array.size // types.size(self.type), 1)

    @property
    def is_register(self) -> bool:
        return not self.axes and not self.array.size


def homes(nest: Nest, plan: Sequence[Node]) -> list[Home]:
    temporaries = {x.array: x.type for each in nest.statements for x in each.accesses if not x.array.pointer}
    return [_home(array, type, plan) for array, type in temporaries.items()]


def _home(array: Array, type: Type, plan: Sequence[Node]) -> Home:
    path: list[Node] = []
    while True:
        using = [n for n in plan if any(x.array is array for each in n.statements for x in each.accesses)]
        if len(using) != 1 or not (along := _axes(using[0])) or max(along) >= array.rank:
            break
        if array.size and (
            isinstance(using[0], Wavefront) or getattr(using[0], "mode", Mode.SCALAR) is not Mode.SCALAR
        ):
            break  # Iterations that run side by side cannot share one array.
        path.append(using[0])
        plan = using[0].body
    fixed = {axis for each in path if isinstance(each, For | Wavefront) for axis in _axes(each)}
    axes, strips = [n for n in range(array.rank) if n not in fixed], {n.axis: n for n in path if isinstance(n, Strips)}
    owner = path[-1] if path else None
    is_jammed = any(isinstance(each, For) and each.mode is Mode.JAMMED for each in path)
    has_scratch = any(map(_has_threads, path))
    is_small = (
        all(axis in strips for axis in axes)
        and len(axes) <= 1
        and array.size * prod(strips[n].size for n in axes) <= MAX_SCRATCH
    )
    inside = (n for top in using for n in top.walk() if _is_concurrent(n))
    is_shared = any(x.array is array for n in inside for each in n.statements for x in each.targets)
    if not (axes or array.size or is_shared) or ((axes or array.size) and is_small and has_scratch and not is_jammed):
        return Home(array, type, owner, axes, [strips[axis] for axis in axes])
    outer = takewhile(lambda each: not _is_concurrent(each), path)
    in_turn = {each.axis for each in outer if isinstance(each, For) and each.mode is Mode.SCALAR}
    return Home(array, type, None, [axis for axis in range(array.rank) if axis not in in_turn], None)


def _has_threads(node: Node) -> bool:
    return isinstance(node, TimeTiles) or (isinstance(node, For | Strips) and node.threads is not None)


def _is_concurrent(node: Node) -> bool:
    """Such a loop cannot update a register from outside it, even if only one of its iterations does so."""
    is_vector = isinstance(node, For) and node.mode in (Mode.VECTOR, Mode.JAMMED)
    return is_vector or _has_threads(node)


def _axes(node: Node) -> tuple[int, ...]:
    if isinstance(node, Wavefront):
        return node.axes
    return (node.axis,) if isinstance(node, For | Strips | TimeTiles) and node.axis is not None else ()
