"""Emits a scalar body for many lanes at once. What is the same in every lane stays scalar."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from lowtide.codegen.floats.vector_math.support import any_lane
from lowtide.codegen.updates import updated
from lowtide.codegen.vectorize.accesses import MAX_SHUFFLED_STEP, VectorAccess
from lowtide.codegen.vectorize.lanes import Unknown
from lowtide.codegen.vectorize.runs import Run
from lowtide.dialects import types
from lowtide.dialects.arith import constant, constant_int
from lowtide.dialects.core import Block, Operation, Value, blocks, body_ops, producer, terminator, walk
from lowtide.dialects.spec import operand
from lowtide.rewrite.builder import Builder
from lowtide.target import CACHE_LINE

MANY_CASES = 8
"""An arm with this many selects is for special cases, as in a complex product. It runs only if a lane takes it."""


def _displaced(pointer: Value) -> tuple[Value, int]:
    """Returns a pointer as another one and a constant number of bytes."""
    op = producer(pointer, "ptr.ptr_add")
    offset = constant_int(op.operands[1]) if op else None
    return (pointer, 0) if op is None or offset is None else (op.operands[0], offset)


class Widener:
    """Emits vector code for `width` lanes from `offset` in a run. Without a run, only the arguments vary."""

    def __init__(
        self,
        b: Builder,
        width: int,
        run: Run | None = None,
        offset: Value | None = None,
        known: Mapping[Value, Value] = {},
        done: Sequence[Operation] = (),
    ) -> None:
        self.b, self.width = b, width
        self._run, self._offset = run, offset
        self._values = dict(known)
        self._skipped = {*done, *(run.lanes.planned if run else ())}

    def emit(self, block: Block, arguments: Mapping[Value, Value], mask: Value | None) -> list[Value]:
        """Emits a block and returns what it yields, as vectors. Lanes outside the mask have no effects."""
        self._values.update(arguments)
        return [self.vector(value) for value in self._block(block, mask)]

    def vector(self, value: Value) -> Value:
        return self.b.spread(value, types.vector(self.width, types.element(value.type)))

    def _block(self, block: Block, mask: Value | None) -> list[Value]:
        ops, done = [op for op in body_ops(block) if op not in self._skipped], 0
        while done < len(ops):
            with self.b.located(op := ops[done]):
                if fields := self._record(ops[done : done + MAX_SHUFFLED_STEP]):
                    self._store_records(fields, mask)
                else:
                    self._values.update(zip(op.results, self._op(op, mask)))
            done += len(fields) or 1
        return [self._get(value) for value in terminator(block).operands]

    def _record(self, ops: Sequence[Operation]) -> Sequence[Operation]:
        """Returns the leading stores if they fill a record in order, and each lane has the next record."""
        if ops[0].name != "ptr.store" or self._run is None:
            return ()
        pointer, type = operand(ops[0], "ptr"), operand(ops[0], "value").type
        step, size, (base, first) = self._run.lanes.step(pointer), types.size(type), _displaced(pointer)
        if not isinstance(step, int) or step % size or not 1 < step // size <= len(ops):
            return ()
        fields = ops[: step // size]
        is_whole = all(
            each.name == "ptr.store"
            and operand(each, "value").type == type
            and _displaced(operand(each, "ptr")) == (base, first + n * size)
            for n, each in enumerate(fields)
        )
        return fields if is_whole else ()

    def _store_records(self, stores: Sequence[Operation], mask: Value | None) -> None:
        b, width, count = self.b, self.width, len(stores)
        fields = [self.vector(self._get(operand(each, "value"))) for each in stores]
        fields += fields[-1:] * (count % 2)
        if count > 2:
            fields = [b.shuffle(fields[n], fields[n + 1], range(2 * width)) for n in (0, 2)]
        order = [field * width + lane for lane in range(width) for field in range(count)]
        mixed = b.shuffle(fields[0], fields[1], order)
        live = mask and b.shuffle(mask, mask, [lane for lane in range(width) for _ in range(count)])
        access = self._access(operand(stores[0], "ptr"), operand(stores[0], "value"), None)
        replace(access, type=mixed.type, step=types.size(mixed.type), mask=live).store(mixed)

    def _is_linear(self, value: Value) -> bool:
        return (
            self._run is not None and value not in self._values and self._run.lanes.step(value) is not Unknown.VARYING
        )

    def _get(self, value: Value) -> Value:
        if not self._is_linear(value):
            return self._values.get(value, value)
        b, run = self.b, self._run
        assert run is not None and self._offset is not None
        if run.step(value) == 0:
            return run.first(value)
        lanes = b.value("vector.step", [], types.vector(self.width, types.index))
        return run.advance(b, value, run.advance(b, value, run.first(value), self._offset), lanes)

    def _op(self, op: Operation, mask: Value | None) -> Sequence[Value]:
        b = self.b
        if op.name == "scf.if":
            return self._branch(op, mask)
        if op.name == "ptr.load" and self._run and self._run.lanes.step(operand(op, "ptr")) == 0:
            is_wanted = any_lane(b, mask) if mask else b.constant(1, types.i1)
            return b.branch(
                is_wanted, lambda: b.remake(op, [self._get(operand(op, "ptr"))]), lambda: [b.zero(op.results[0].type)]
            )
        if op.name == "ptr.load":
            return [self._access(operand(op, "ptr"), op.results[0], mask).load()]
        if op.name == "ptr.store":
            self._access(operand(op, "ptr"), operand(op, "value"), mask).store(
                self.vector(self._get(operand(op, "value")))
            )
            return []
        if op.name == "rt.update":
            return self._update(op, mask)
        if op.name == "rt.prefetch":
            return self._prefetch(op)
        operands = [self._get(each) for each in op.operands]
        if mask and op.name == "rt.atomic_rmw":
            operands[2] = b.all(operands[2], mask)
        if op.name == "rt.atomic_rmw":  # Even if every lane is the same, each one counts.
            operands = [*map(self.vector, operands)]
        if mask and op.name == "rt.check_access":
            operands[2] = b.all(operands[2], mask)
        if mask and op.name == "rt.assert":
            operands[0] = b.apply("arith.ori", operands[0], b.negate(mask))
        if not any(types.is_vector(each.type) for each in operands):
            return b.remake(op, operands)
        if op.name != "ptr.ptr_add":  # A gather is quicker from one base.
            operands = [self.vector(each) for each in operands]
        return b.remake(op, operands, [types.vector(self.width, type) for type in op.result_types])

    def _update(self, op: Operation, mask: Value | None) -> Sequence[Value]:
        """Updates neighbouring elements as a vector. Any others go one by one, since lanes may share an address."""
        b, (pointer, value) = self.b, op.operands
        access, values = self._access(pointer, value, mask), self.vector(self._get(value))
        if access.step == types.size(value.type):
            access.store(updated(b, op, access.load(), values))
            return []
        addresses = access.addresses()
        with b.loop(0, self.width) as lane, b.when(b.lane(mask, lane.index) if mask else b.all()):
            b.remake(op, [b.lane(each, lane.index) for each in (addresses, values)])
        return []

    def _prefetch(self, op: Operation) -> Sequence[Value]:
        b, run, (pointer,) = self.b, self._run, op.operands
        if run and self._offset and isinstance(step := run.lanes.step(pointer), int):
            first = run.advance(b, pointer, run.first(pointer), self._offset)
            for offset in range(0, self.width * step, CACHE_LINE):
                b.remake(op, [b.advance(first, offset)])
        return []

    def _access(self, pointer: Value, data: Value, mask: Value | None) -> VectorAccess:
        b, run, type = self.b, self._run, types.vector(self.width, data.type)

        def addresses() -> Value:
            return self.vector(self._get(pointer))

        assert run is not None and self._offset is not None
        if not self._is_linear(pointer):
            return VectorAccess(b, type, b.lane(addresses(), 0), None, addresses, mask, run.target)
        return VectorAccess(
            b,
            type,
            run.advance(b, pointer, run.first(pointer), self._offset),
            run.step(pointer),
            addresses,
            mask,
            run.target,
        )

    def _branch(self, op: Operation, mask: Value | None) -> Sequence[Value]:
        b, condition = self.b, self._get(operand(op, "condition"))
        yes, no = [*blocks(op), None][:2]

        def arm(block: Block | None, mask: Value | None) -> list[Value]:
            return self._block(block, mask) if block else []

        if (known := constant(condition)) is not None:
            return arm(yes if known else no, mask)
        if not types.is_vector(condition.type):
            return b.branch(
                condition, lambda: [*map(self.vector, arm(yes, mask))], lambda: [*map(self.vector, arm(no, mask))]
            )
        outer = [mask] if mask else []

        def unless_idle(block: Block | None, mask: Value) -> Sequence[Value]:
            if block is None or len(walk(block, "arith.select")) < MANY_CASES:
                return arm(block, mask)
            nothing = [self.vector(b.zero(type)) for type in op.result_types]
            return b.branch(any_lane(b, mask), lambda: [*map(self.vector, arm(block, mask))], lambda: nothing)

        taken, other = unless_idle(yes, b.all(condition, *outer)), unless_idle(no, b.all(b.negate(condition), *outer))
        return [b.select(condition, x, y) for x, y in zip(taken, other)]
