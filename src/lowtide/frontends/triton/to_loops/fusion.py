"""Decides which tensors get a buffer. Every other one is computed where it is needed, an element at a time.

A *site* is a point in time at which a tensor's elements are read: a store, a reduction, or the filling
of another tensor's buffer. A tensor gets a buffer if

- its op cannot be computed an element at a time;
- it is expensive, and would otherwise be computed more than once; or
- it reads memory, and that memory may be written before its last site.
"""

from bisect import bisect_right
from collections.abc import Sequence
from enum import IntEnum

from lowtide.codegen.costs import EXPENSIVE, cost
from lowtide.codegen.memory import views
from lowtide.dialects import control, linalg, ptr, rt, types
from lowtide.dialects.core import Operation, Value, ancestors, blocks, producer, users, walk
from lowtide.dialects.spec import Effect, is_elementwise, mixed, operand, own_effect
from lowtide.frontends.triton.addresses.origins import Origins, written

MAX_DEPTH = 48
"""A chain of at most this many ops is fused into one loop."""
EXPENSIVE_INDEX = 12 * EXPENSIVE
"""Integers and pointers are recomputed up to a much higher cost, since a buffer would hide their strides."""

_PER_ELEMENT = (
    "arith.constant",
    "ub.poison",
    "bufferization.to_tensor",
    "linalg.generic",
    "ptr.gather",
    "tensor.empty",
    "tensor.extract_slice",
    "tensor.pad",
    "tensor.splat",
)
_SYNCHRONISING = (*rt.ATOMICS, "llvm.fence")


class Read(IntEnum):
    ELEMENTWISE = 0
    """Each element is read once, to compute the element at the same index."""
    ONCE = 1
    REPEATEDLY = 2


Sites = dict[int, Read]


def is_fusible(op: Operation) -> bool:
    return (op.name in _PER_ELEMENT or is_elementwise(op)) and own_effect(op) != Effect.WRITE


def is_corner(slice: Operation) -> bool:
    """Returns whether a slice starts at index 0 along every axis, so that it keeps the indices of its source."""
    return all(offset == 0 for offset in mixed(slice, "offsets"))


def _tensors(values: list[Value]) -> list[Value]:
    return [value for value in values if types.is_tensor(value.type)]


class FusionPlan:
    def __init__(self, function: Operation) -> None:
        self.stored: set[Value] = set()
        self.time: dict[Operation, int] = {}
        self._end: dict[Operation, int] = {}
        self._sites: dict[Value, Sites] = {}
        self._cost: dict[Value, int] = {}
        self._origins = Origins(function)
        self._writes: list[Operation] = []
        self._clock = 0
        self._number(function)
        self._write_times = [self.time[op] for op in self._writes]

        ops = walk(function)
        self._estimate(ops)
        for op in reversed(ops):
            for value in _tensors([*(argument for block in blocks(op) for argument in block.args), *op.results]):
                self._sites[value] = self._collect_sites(value)
                if self._needs_buffer(value):
                    self.stored.add(value)

    def is_dead_at(self, value: Value, now: int) -> bool:
        """Returns whether the op at time `now` may overwrite the buffer of `value`, an element at a time."""
        return all(
            time < now or (time == now and read == Read.ELEMENTWISE) for time, read in self._sites[value].items()
        )

    def is_cheap(self, values: Sequence[Value]) -> bool:
        return all(value in self.stored or self._cost.get(value, 1) < 2 * EXPENSIVE for value in values)

    def _number(self, op: Operation) -> None:
        self.time[op] = self._clock = self._clock + 1
        if written(op) or op.name in _SYNCHRONISING:
            self._writes.append(op)
        for block in blocks(op):
            for inner in block.ops:
                self._number(inner)
        self._end[op] = self._clock = self._clock + 1

    def _estimate(self, ops: list[Operation]) -> None:
        """Estimates the cost of computing each tensor from those that are likely to have buffers."""
        depth: dict[Value, int] = {}
        for op in ops:
            for value in _tensors(list(op.results)) if is_fusible(op) else ():
                operands = _tensors([v for inner in (op, *walk(op)) for v in inner.operands])
                own = sum(map(cost, (op, *walk(op))))
                is_contiguous = op.name == "ptr.gather" and ptr.unit_axis(op) is not None
                paid = () if is_contiguous else set(operands)  # Such addresses are computed once for each run.
                self._cost[value] = own + sum(self._operand_cost(each, value) for each in paid)
                depth[value] = 1 + max((depth.get(each, 0) for each in operands), default=0)
                if depth[value] > MAX_DEPTH and types.DYNAMIC not in types.shape(value.type):
                    self.stored.add(value)
                    depth[value] = 0

    def _operand_cost(self, source: Value, result: Value) -> int:
        is_broadcast = 0 < types.count(source.type) < types.count(result.type)
        is_shared = len(set(users(source))) > 1 and self._is_expensive(source)
        return 1 if is_broadcast or is_shared or source in self.stored else self._cost.get(source, 1)

    def _is_expensive(self, value: Value) -> bool:
        is_data = types.is_float(value.type) or producer(value, "ptr.gather")
        return self._cost.get(value, 0) >= (EXPENSIVE if is_data else EXPENSIVE_INDEX)

    def _collect_sites(self, value: Value) -> Sites:
        sites: Sites = {}
        for use in value.uses:
            user, read = _how_read(use.operation, use.index)
            if loop := _loop_between(value, user):
                found = {self._end[loop]: Read.REPEATEDLY}
            elif is_fusible(user) and user.results and not self.stored.intersection(user.results):
                found = {time: how for result in user.results for time, how in self._sites[result].items()}
            else:
                found = {self.time[user]: read}
            for time, how in found.items():
                sites[time] = max(how, read, sites.get(time, how))
        return sites

    def _needs_buffer(self, value: Value) -> bool:
        op, sites = producer(value), self._sites[value]
        if op is None or not is_fusible(op):
            return True
        if any(own_effect(inner) != Effect.NONE and inner.name != "linalg.index" for inner in walk(op)):
            return True  # A body with effects runs where it stands.
        if not sites or op.name in ("arith.constant", "tensor.splat", "tensor.empty"):
            return False
        if types.DYNAMIC in types.shape(value.type):  # The live part of a block: the block decides for it.
            return False
        if self._is_expensive(value) and (len(sites) > 1 or Read.REPEATEDLY in sites.values()):
            return True
        for use in value.uses:
            user = use.operation
            if user.name in ("scf.yield", "scf.condition") and user.parent is op.parent:
                return True  # Then it can go straight into the buffer that the loop carries.
            if user.name == "linalg_ext.matmul" and use.index < 2 and (len(sites) > 1 or _loop_between(value, user)):
                return True
        return self._is_overwritten(op, sites)

    def _is_overwritten(self, op: Operation, sites: Sites) -> bool:
        reader = producer(operand(op, "source"), "bufferization.to_tensor") if op.name == "tensor.pad" else op
        if reader is None or reader.name not in ("bufferization.to_tensor", "ptr.gather"):
            return False
        source = operand(reader, "ptr" if reader.name == "ptr.gather" else "buffer")
        first, last = (bisect_right(self._write_times, time) for time in (self.time[op], max(sites)))
        for write in self._writes[first:last]:
            time = self.time[write]
            if (
                written(write) is source
                and (time, sites.get(time)) == (max(sites), Read.ELEMENTWISE)
                and _is_plain(source)
            ):
                continue  # x[i] = f(x[i])
            # Once a program has synchronised, other programs may write anything that this one could.
            targets = map(written, self._writes if write.name in _SYNCHRONISING else [write])
            if any(self._origins.may_alias(source, target) for target in targets if target):
                return True
        return False


def _is_plain(source: Value) -> bool:
    return types.is_memref(source.type) and views.is_injective(source)


def _how_read(user: Operation, position: int) -> tuple[Operation, Read]:
    if user.name == "tensor.extract":
        return next((op for op in ancestors(user) if op.name == "linalg.generic"), user), Read.REPEATEDLY
    if user.name == "linalg.generic" and position < len(inputs := linalg.inputs(user)):
        value, subscripts = inputs[position]
        shape = types.shape(user.results[0].type)
        if [*map(linalg.loop_of, subscripts)] == [*range(len(shape))]:
            return user, Read.ELEMENTWISE
        return user, Read.REPEATEDLY if types.count(value.type) < types.count(user.results[0].type) else Read.ONCE
    if user.name in rt.ATOMICS:  # Their loop is scalar, so expensive operands should be computed before it.
        return user, Read.REPEATEDLY
    if user.name == "tensor.extract_slice" and not is_corner(user):
        return user, Read.ONCE
    elementwise = ("tensor.pad", "tensor.extract_slice", "bufferization.materialize_in_destination", "ptr.gather")
    if user.name in (*elementwise, *control.LOOPS) or is_elementwise(user):
        return user, Read.ELEMENTWISE
    is_updated = (user.name, position) in (("linalg_ext.matmul", 2), ("tensor.insert_slice", 1))
    return user, Read.ELEMENTWISE if is_updated else Read.ONCE


def _loop_between(value: Value, user: Operation) -> Operation | None:
    """Returns the outermost loop that holds `user` but not the definition of `value`, or None if none does."""
    home = value.owner.parent if isinstance(value.owner, Operation) else value.owner
    found, op = None, user
    while op.parent is not home:
        parent = op.parent_op()
        assert parent is not None
        op = parent
        found = op if op.name in control.LOOPS else found
    return found
