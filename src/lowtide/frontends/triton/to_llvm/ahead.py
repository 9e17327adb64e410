"""Computes the address that an access will have later, by repeating the ops behind it with their inputs moved on.

The *next instance* of an access is in the next iteration of the nearest of the kernel's loops that moves it, or else in
the next program. That may never come, so a load behind the address is repeated only inside its argument's storage.
"""

from collections.abc import Mapping

from lowtide.dialects import control, simd, types
from lowtide.dialects.core import Operation, Value, ancestors, body, free_operands, is_inside, producer
from lowtide.dialects.spec import Effect, effect, operand, prop
from lowtide.frontends.triton.addresses.origins import UNKNOWN, Origins
from lowtide.rewrite.builder import Builder
from lowtide.runtime.abi import ALL_MEMORY

MAX_SLICE = 100


def ops_behind(value: Value, within: Operation) -> list[Operation] | None:
    """Returns the ops in `within` that compute a value, in order, or None if there are too many."""
    found: dict[Operation, None] = {}

    def visit(value: Value) -> None:
        op = producer(value)
        if op and op not in found and within.is_ancestor(op) and len(found) <= MAX_SLICE:
            for source in () if op.name in simd.LOOPS else free_operands(op):
                visit(source)
            found[op] = None

    visit(value)
    return list(found) if len(found) <= MAX_SLICE else None


def is_pure(ops: list[Operation] | None) -> bool:
    return ops is not None and all(effect(op) == Effect.NONE and not op.regions for op in ops)


def repeat(b: Builder, value: Value, ops: list[Operation], inputs: Mapping[Value, Value]) -> Value:
    mapping = dict(inputs)
    for op in ops:
        b.clone(op, mapping)
    return mapping.get(value, value)


class NextInstance:
    def __init__(self, address: Value, access: Operation, origins: Origins, axis: int) -> None:
        self._address, self._origins = address, origins
        *around, function, _ = ancestors(access)
        self._ops = ops_behind(address, function) or []
        inputs = {each for op in self._ops for each in free_operands(op)}
        loops = [op for op in around if op.name in control.LOOPS and simd.ROWS not in op.attributes]
        self._loop = next((op for op in loops if inputs.intersection(body(op).args)), None)
        self._steps: dict[Value, tuple[Value, list[Operation] | None]] = {}
        """For each value that the loop carries, the next one and the ops behind that."""
        if self._loop is None:
            ids = [op for op in self._ops if op.name == "rt.program_id" and prop(op, "axis") == axis]
            self._moved: set[Value] = {op.results[0] for op in ids}
        else:
            self._moved = inputs.intersection(body(self._loop).args)
            for channel in control.channels(self._loop) if self._loop.name == "scf.for" else ():
                if (argument := channel.outputs[0]) in inputs:
                    self._steps[argument] = channel.sources[1], ops_behind(channel.sources[1], self._loop)
        inner = [op for op in around if op.name in simd.LOOPS or simd.ROWS in op.attributes]
        self._changed = self._moved | {body(op).args[0] for op in inner}
        self._ops = [op for op in self._ops if self._is_repeated(op, inner)]

    def _is_repeated(self, op: Operation, inner: list[Operation]) -> bool:
        if self._changed.isdisjoint(free_operands(op)) and not any(is_inside(op.results[0], each) for each in inner):
            return False
        self._changed.update(op.results)
        return op.results[0] not in self._moved

    @property
    def is_known(self) -> bool:
        is_counted = self._loop is None or self._loop.name == "scf.for"
        has_steps = all(is_pure(ops) for _, ops in self._steps.values())
        return bool(self._moved) and is_counted and has_steps and all(map(self._can_repeat, self._ops))

    def _can_repeat(self, op: Operation) -> bool:
        if op.name != "ptr.load":
            return is_pure([op])
        origins = self._origins.of(operand(op, "ptr"))
        return effect(op) == Effect.READ and len(origins) == 1 and UNKNOWN not in origins

    def address(self, b: Builder, indices: Mapping[Value, Value]) -> Value:
        """Computes the next instance's address for some values of the row and the lane."""
        mapping = dict(indices)
        for value in self._moved:
            if value in self._steps:
                following, ops = self._steps[value]
                mapping[value] = repeat(b, following, ops or [], {})
            else:
                mapping[value] = b.add(value, operand(self._loop, "step") if self._loop else 1)
        for op in self._ops:
            if op.name == "ptr.load":
                mapping[op.results[0]] = self._load_if_inside(b, op, mapping.get(op.operands[0], op.operands[0]))
            else:
                b.clone(op, mapping)
        return mapping.get(self._address, self._address)

    def _load_if_inside(self, b: Builder, load: Operation, pointer: Value) -> Value:
        (origin,), type = self._origins.of(operand(load, "ptr")), load.results[0].type
        start, size = b.op("rt.storage", [b.constant(origin, types.i32)], [types.i64] * 2).results
        room = b.select(b.compare("eq", size, ALL_MEMORY[1]), 0, b.max(b.sub(size, types.size(type) - 1), 0))
        is_inside = b.compare("ult", b.sub(b.convert("rt.to_address", pointer, types.i64), start), room)
        return b.branch(is_inside, lambda: b.remake(load, [pointer]), lambda: [b.zero(type)])[0]
