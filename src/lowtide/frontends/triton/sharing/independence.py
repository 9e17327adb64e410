"""Tests, before a launch, that no iteration of a loop touches what another writes.

Each access covers a range of bytes that moves by a fixed step from one iteration to the next. A store and another
access are independent if the ground that they cover in the whole loop is apart, or if they move in step and one
iteration's ranges together fit within that step.
"""

from dataclasses import dataclass
from functools import reduce

from lowtide.dialects import tt, types
from lowtide.dialects.core import Operation, Value, body, producer, walk
from lowtide.dialects.spec import Effect, Index, mixed, operand, own_effect
from lowtide.frontends.triton.addresses.origins import Origins
from lowtide.frontends.triton.addresses.pieces import MAX_STRIDE
from lowtide.frontends.triton.addresses.structured_to_ptr import wrapped_axes
from lowtide.frontends.triton.sharing.loops import LOADS, STORES, MainLoop
from lowtide.rewrite.builder import Builder

MAX_ITERATIONS = 1 << 22
"""With no more than this, and with steps under `MAX_STRIDE`, no distance overflows."""
_LINEAR = ("arith.addi", "arith.subi", "arith.muli", "arith.extsi", "arith.index_cast", "tt.addptr")


@dataclass(frozen=True)
class _Sweep:
    """An access covers the bytes from `low` up to `high` in the first iteration, and moves by `step`."""

    low: Value
    high: Value
    step: Value


class Independence:
    def __init__(self, kernel: Operation, loop: MainLoop) -> None:
        self._kernel, self._loop, origins = kernel, loop, Origins(kernel)
        ops = walk(kernel)
        accesses = [op for op in ops[: ops.index(loop.op)] if op.name in LOADS] + walk(loop.op, *LOADS, *STORES)
        self._pairs = [
            (store, other)
            for store in walk(loop.op, *STORES)
            for other in accesses
            if origins.may_alias(operand(other, "ptr"), operand(store, "ptr"))
        ]
        self._varying = {body(loop.op).args[0], *(each.argument for each in loop.counters)}
        self._fixed: dict[Operation, None] = {}
        self._moving: dict[Operation, None] = {}
        """These are the ops behind addresses, in order: those that are the same in every iteration, and the others."""
        self._accesses = dict.fromkeys(op for pair in self._pairs for op in pair)
        bounds = [*loop.op.operands[:3], *(x for each in loop.counters for x in (each.start, each.step))]
        self.can_test = all(map(self._collect, bounds)) and all(map(self._is_linear, self._accesses))

    def _collect(self, value: Value) -> bool:
        """Records the ops behind a scalar, and returns whether it is linear in the iteration, given the arguments."""
        op = producer(value)
        if op is None:
            return value in self._varying or value.owner is body(self._kernel)
        if op in self._fixed or op in self._moving:
            return True
        if op.regions or own_effect(op) != Effect.NONE or types.is_shaped(value.type):
            return False
        if not all(map(self._collect, op.operands)):
            return False
        varying = sum(each in self._varying for each in op.operands)
        if varying and (op.name not in _LINEAR or (op.name == "arith.muli" and varying > 1)):
            return False
        (self._moving if varying else self._fixed)[op] = None
        self._varying.update(op.results if varying else ())
        return True

    def _is_linear(self, access: Operation) -> bool:
        pointer = operand(access, "ptr")
        if not types.is_tensor(pointer.type):
            return self._collect(pointer)
        maker = producer(pointer, "tts.make_tptr")
        if maker is None or wrapped_axes(maker):
            return False
        shape = [x for x in (*mixed(maker, "strides"), *mixed(access, "mask_dims")) if isinstance(x, Value)]
        return all(map(self._collect, (*maker.operands, *shape))) and self._varying.isdisjoint(shape)

    def test(self, b: Builder) -> Value:
        """Computes, from the kernel's arguments alone, whether the iterations may run at the same time."""
        fixed: dict[Value, Value] = {}
        for op in self._fixed:
            b.clone(op, fixed)
        start, stop, step = (b.cast(fixed.get(x, x), types.i64) for x in self._loop.op.operands[:3])
        last = b.sub(self._loop.count(b, fixed), 1)
        conditions = [b.compare("slt", start, stop), _is_small(b, b.sub(stop, start)), b.compare("sgt", step, 0)]
        conditions.append(b.compare("ult", last, MAX_ITERATIONS))
        samples = []
        for number in (b.constant(0, types.i64), b.constant(1, types.i64), last):
            samples.append(values := fixed | self._loop.at(b, number, fixed))
            for op in self._moving:
                b.clone(op, values)
        for value in (each for each in samples[0] if each in self._varying and not tt.is_pointer(each.type)):
            first, second, final = (b.cast(each[value], types.i64) for each in samples)  # It must not wrap around.
            conditions.append(b.compare("eq", b.sub(final, first), b.mul(b.sub(second, first), last)))
        sweeps = {op: _sweep(b, op, samples[0], samples[1], conditions) for op in self._accesses}
        return b.all(*conditions, *(_are_apart(b, sweeps[x], sweeps[y], last) for x, y in self._pairs))


def _is_small(b: Builder, distance: Value) -> Value:
    return b.compare("ult", b.add(distance, MAX_STRIDE), 2 * MAX_STRIDE)


def _sweep(
    b: Builder, access: Operation, first: dict[Value, Value], second: dict[Value, Value], conditions: list[Value]
) -> _Sweep:
    pointer = operand(access, "ptr")
    size, maker = types.size(tt.pointee(pointer.type)), producer(pointer, "tts.make_tptr")

    def number(x: Index, values: dict[Value, Value]) -> Value:
        return b.cast(values.get(x, x) if isinstance(x, Value) else x, types.i64)

    def address(values: dict[Value, Value]) -> Value:
        base = operand(maker, "base") if maker else pointer
        offsets = (b.mul(number(x, values), size) for x in (mixed(maker, "offsets") if maker else ()))
        return reduce(b.add, offsets, b.value("tt.ptr_to_int", [values.get(base, base)], types.i64))

    low = high = address(first)
    step = b.sub(address(second), low)
    extents = (mixed(access, "mask_dims") or types.shape(pointer.type)) if maker else ()
    for stride, extent in zip(mixed(maker, "strides") if maker else (), extents):
        conditions.append(_is_small(b, number(stride, first)))
        reach = b.mul(b.mul(number(stride, first), size), b.max(b.sub(number(extent, first), 1), 0))
        low, high = b.add(low, b.min(reach, 0)), b.add(high, b.max(reach, 0))
    conditions += [_is_small(b, step), b.compare("ult", low, 1 << 60)]
    return _Sweep(low, b.add(high, size), step)


def _are_apart(b: Builder, x: _Sweep, y: _Sweep, last: Value) -> Value:
    lows, highs = [], []
    for each in (x, y):
        travel = b.mul(each.step, last)
        lows.append(b.add(each.low, b.min(travel, 0)))
        highs.append(b.add(each.high, b.max(travel, 0)))
    width = b.sub(b.max(x.high, y.high), b.min(x.low, y.low))
    in_step = b.all(b.compare("eq", x.step, y.step), b.compare("sle", width, b.apply("math.absi", x.step)))
    return b.apply("arith.ori", in_step, b.compare("sge", b.max(*lows), b.min(*highs)))
