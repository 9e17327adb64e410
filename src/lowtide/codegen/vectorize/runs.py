"""The code at the head of a run: the first lane of every linear value, and how long the run lasts."""

from lowtide.codegen.vectorize.lanes import WIDENINGS, Lanes, Unknown
from lowtide.dialects import ptr, types
from lowtide.dialects.arith import MIRRORED
from lowtide.dialects.core import Operation, Value
from lowtide.dialects.spec import Index, operand, prop
from lowtide.rewrite.builder import Builder
from lowtide.target import Target


class Run:
    """Computes a run's first lane and its length.

    If the loop is cut, the length is valid only for `start` < `count`.
    """

    def __init__(
        self, b: Builder, lanes: Lanes, indices: list[Value], start: Value, count: Value, target: Target
    ) -> None:
        self.lanes, self.target = lanes, target
        self._b = b
        self._first = dict.fromkeys(indices, start)
        self._steps: dict[Value, Value] = {}
        self._limits: list[Value] = []
        """For each op that ends a run, the unsigned number of lanes after the first for which it stays linear."""
        for op in lanes.planned:
            b.clone(op, self._first)
            form = lanes.form(op.results[0])
            with b.located(op):
                if form.step is Unknown.RUN_TIME:
                    self._steps[op.results[0]] = self._run_time_step(op)
                if form.cuts:
                    self._cut(op)
        self.length = b.sub(count, start)
        if self._limits:
            last = b.sub(self.length, 1)
            for limit in dict.fromkeys(self._limits):
                last = b.apply("arith.minui", last, b.cast(limit, types.index, signed=False))
            self.length = b.add(last, 1)

    def first(self, value: Value) -> Value:
        return self._first.get(value, value)

    def step(self, value: Value) -> Index:
        step = self.lanes.step(value)
        return step if isinstance(step, int) else self._steps[value]

    def advance(self, b: Builder, value: Value, start: Value, lanes: Value) -> Value:
        """Returns what a linear value that is `start` in one lane has become `lanes` lanes on.

        `lanes` may be a vector.
        """
        if ptr.is_pointer(value.type):
            return b.advance(start, b.mul(lanes, self.step(value)))
        return b.add(start, b.mul(b.cast(lanes, value.type), b.cast(self.step(value), value.type)))

    def _run_time_step(self, op: Operation) -> Value:
        b, steps = self._b, [self.step(each) for each in op.operands]
        if op.name == "arith.muli":
            moving = int(steps[0] == 0)
            return b.mul(steps[moving], b.index(self.first(op.operands[1 - moving])))
        if op.name == "arith.select":
            return b.select(self.first(operand(op, "condition")), *steps[1:])
        return b.index(steps[0]) if len(steps) == 1 else (b.sub if op.name == "arith.subi" else b.add)(*steps)

    def _cut(self, op: Operation) -> None:
        if op.name in WIDENINGS:
            self._until_wrap(operand(op, "x"), signed=not op.name.endswith("ui"))
        elif op.name == "arith.cmpi":
            self._until_flip(op)
        else:
            self._until_next_quotient(op)

    def _allow(self, distance: Value, moving: Value, applies: Value | None = None) -> None:
        """End the run before `moving` has gone further than `distance`."""
        b, step = self._b, self.step(moving)
        assert isinstance(step, int)
        lanes = b.apply("arith.divui", distance, abs(step))
        self._limits.append(lanes if applies is None else b.select(applies, lanes, -1))

    def _until_wrap(self, value: Value, *, signed: bool) -> None:
        form = self.lanes.form(value)
        if not (signed and form.exact):
            assert isinstance(form.step, int)
            b, first, lowest = self._b, self.first(value), (1 << types.bits(value.type) - 1) * signed
            self._allow(b.sub(lowest - 1, first) if form.step > 0 else b.sub(first, lowest), value)

    def _until_flip(self, op: Operation) -> None:
        b, predicate, (moving, fixed) = self._b, prop(op, "predicate"), op.operands
        if self.step(moving) == 0:
            predicate, moving, fixed = MIRRORED[predicate], fixed, moving
        sign, step = predicate[0], self.step(moving)
        assert isinstance(step, int)
        self._until_wrap(moving, signed=sign == "s")
        low, high = self.first(moving), self.first(fixed)
        if step <= 0:
            low, high = high, low
        # Does the result flip when `moving` reaches `fixed`, or only once it has passed?
        on_arrival = (predicate[1:] in ("lt", "ge")) == (step > 0)
        ahead = b.compare(sign + ("lt" if on_arrival else "le"), low, high)
        self._allow(b.sub(b.sub(high, low), int(on_arrival)), moving, ahead)

    def _until_next_quotient(self, op: Operation) -> None:
        b, (dividend, divisor) = self._b, map(self.first, op.operands)
        self._until_wrap(operand(op, "lhs"), signed=True)
        room = b.sub(b.sub(divisor, 1), b.apply("arith.rem" + op.name[-2:], dividend, divisor))
        is_plain = b.all(b.compare("sge", dividend, 0), b.compare("sgt", divisor, 0))
        self._allow(b.select(is_plain, room, 0), operand(op, "lhs"))
