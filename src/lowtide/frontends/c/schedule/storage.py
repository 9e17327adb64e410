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
"""One temporary may take this many bytes of a thread's scratch memory."""


@dataclass(frozen=True)
class Storage:
    array: Array
    type: Type
    owner: Node | None
    """The temporary lives for one run of this node's body, or of the whole nest."""
    axes: Sequence[int]
    """These are the axes along which the temporary still needs more than one element."""
    strips: Sequence[Strips] | None
    """Each axis is limited to one of these strips. None means that the temporary is allocated before the nest."""

    @property
    def elements(self) -> int:
        return max(self.array.size // types.size(self.type), 1)

    @property
    def is_register(self) -> bool:
        return not self.axes and not self.array.size


def plan_storage(nest: Nest, plan: Sequence[Node]) -> list[Storage]:
    temporaries = {x.array: x.type for each in nest.statements for x in each.accesses if not x.array.pointer}
    return [_storage(array, type, plan) for array, type in temporaries.items()]


def _storage(array: Array, type: Type, plan: Sequence[Node]) -> Storage:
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
    axes = [n for n in range(array.rank) if n not in fixed]
    strips = {n.axis: n for n in path if isinstance(n, Strips) and not n.sums}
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
        return Storage(array, type, owner, axes, [strips[axis] for axis in axes])
    outer = takewhile(lambda each: not _is_concurrent(each), path)
    in_turn = {each.axis for each in outer if isinstance(each, For) and each.mode is Mode.SCALAR}
    return Storage(array, type, None, [axis for axis in range(array.rank) if axis not in in_turn], None)


def _has_threads(node: Node) -> bool:
    return isinstance(node, TimeTiles) or (isinstance(node, For | Strips) and node.threads is not None)


def _is_concurrent(node: Node) -> bool:
    """Returns whether a loop's iterations run at once, so that not even one may update a register from outside it."""
    is_vector = isinstance(node, For) and node.mode in (Mode.VECTOR, Mode.JAMMED)
    return is_vector or _has_threads(node)


def _axes(node: Node) -> tuple[int, ...]:
    if isinstance(node, Wavefront):
        return node.axes
    return (node.axis,) if isinstance(node, For | Strips | TimeTiles) and node.axis is not None else ()
