"""Finds how much of each tensor is ever read, so that the padding of a block need not be computed.

    total = dot(a, b);  store(c, total, mask=rows < m)      only the first m rows of `total` and of `a` are read

The demand starts at masked stores and flows backwards through ops that keep an axis. Any other use reads a whole
tensor. What lies beyond the demand may hold any value.
"""

from collections.abc import Callable, Iterator, Sequence

from lowtide.dialects import control, linalg, types
from lowtide.dialects.core import Operation, Value, producer, walk
from lowtide.dialects.spec import Effect, Index, is_elementwise, mixed, own_effect, prop
from lowtide.frontends.triton.to_loops.fusion import is_corner
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.scalars import Scalars

Extents = tuple[Index | None, ...]
"""For each axis, the number of leading indices that are read, or None for all of them."""

LONG_ROW, TALL = 256, 8
"""The shortest vector axis, and the shortest other one, for which it pays to stop early."""


class Demand:
    def __init__(self, function: Operation) -> None:
        self._scalars = Scalars(function)
        self._extents: dict[Value, Extents] = {}
        self._has_changed = True
        ops = [op for op in reversed(walk(function)) if any(types.is_tensor(each.type) for each in op.operands)]
        carriers = [channel for op in walk(function, *control.STRUCTURED) for channel in control.channels(op)]
        outputs = {pair: channel.outputs for channel in carriers for pair in channel.inputs}
        while self._has_changed:
            self._has_changed = False
            for op in ops:
                for position, value in enumerate(op.operands):
                    if types.is_tensor(value.type):
                        for extents in self._read_by(op, position, outputs.get((op, position))):
                            self._add(value, extents)

    def sizes(self, b: Builder, value: Value, vector_axis: int | None) -> list[Index]:
        """Returns the extents that are worth stopping at. The builder must stand no earlier than the tensor's op."""
        sizes: list[Index] = [*types.shape(value.type)]
        for axis, extent in enumerate(self._extents.get(value, ())):
            if extent and types.shape(value.type)[axis] >= (LONG_ROW if axis == vector_axis else TALL):
                sizes[axis] = extent if isinstance(extent, int) else self._scalars.at(b, extent, _home(value))
        return sizes

    def _is_known(self, extent: Index | None, value: Value) -> bool:
        return not isinstance(extent, Value) or self._scalars.is_known_at(extent, _home(value))

    def _add(self, value: Value, extents: Extents) -> None:
        """Keeps only extents that are known where the tensor is made. So none changes in a loop that carries it."""
        old = self._extents.get(value)
        if old is None:
            new = tuple(each if self._is_known(each, value) else None for each in extents)
        else:
            new = tuple(x if x == y else None for x, y in zip(old, extents))
        if new != old:
            self._extents[value], self._has_changed = new, True

    def _read_by(self, op: Operation, position: int, carried: Sequence[Value] | None) -> Iterator[Extents]:
        is_pure = is_elementwise(op) and own_effect(op) == Effect.NONE
        if carried is not None or is_pure:
            yield from (self._extents[each] for each in carried or op.results if each in self._extents)
        elif op.name in _RULES and types.is_tensor(op.results[0].type):
            rule = _RULES[op.name]
            yield from (rule(op, position, self._extents[each]) for each in op.results if each in self._extents)
        else:
            yield _everything(op.operands[position])


def _home(value: Value) -> Operation:
    op = producer(value) or value.owner.parent_op()
    assert op is not None
    return op


def _everything(value: Value) -> Extents:
    return (None,) * len(types.shape(value.type))


def _slice(op: Operation, position: int, read: Extents) -> Extents:
    sizes = mixed(op, "sizes")
    if not is_corner(op) or set(mixed(op, "strides")) != {1} or len(sizes) != len(read):
        return _everything(op.operands[position])
    return tuple(None if size == whole else size for size, whole in zip(sizes, types.shape(op.operands[0].type)))


def _generic(op: Operation, position: int, read: Extents) -> Extents:
    if position >= len(inputs := linalg.inputs(op)):
        return read
    return tuple(None if loop is None else read[loop] for loop in map(linalg.loop_of, inputs[position][1]))


def _along(op: Operation, position: int, read: Extents) -> Extents:
    axis = prop(op, "axis")
    return (*read[:axis], None, *read[axis + (op.name == "linalg_ext.scan") :])


def _matmul(op: Operation, position: int, read: Extents) -> Extents:
    *batch, rows, columns = read
    return (*[None] * len(batch), None if position == 1 else rows, None if position == 0 else columns)


_RULES: dict[str, Callable[[Operation, int, Extents], Extents]] = {
    "tensor.extract_slice": _slice,
    "linalg.generic": _generic,
    "linalg_ext.reduce": _along,
    "linalg_ext.scan": _along,
    "linalg_ext.matmul": _matmul,
    "linalg_ext.group": lambda op, position, read: (*read[:-1], None),
}
