"""The loops around a vectorized body."""

from collections.abc import Sequence

from lowtide.codegen.costs import EXPENSIVE, cost, total_cost
from lowtide.codegen.vectorize.choices import branch_on_uniform_selects
from lowtide.codegen.vectorize.combine import Combiner
from lowtide.codegen.vectorize.lanes import Lanes, Unknown
from lowtide.codegen.vectorize.pressure import most_lanes
from lowtide.codegen.vectorize.runs import Run
from lowtide.codegen.vectorize.widen import Widener
from lowtide.dialects import simd, types
from lowtide.dialects.arith import constant_int
from lowtide.dialects.core import ModuleOp, Operation, Value, body, walk
from lowtide.dialects.spec import Effect, is_elementwise, is_terminator, operand, own_effect, prop
from lowtide.dialects.wording import in_source_words
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.passes import Context
from lowtide.rewrite.rules import Declined, Outcome, Rules, rewrite_each
from lowtide.target import Target

rules = Rules[Target]()
State = Sequence[Value]

MAX_STEP = 1 << 41
"""The largest step in bytes: further than any storage reaches, yet so small that a run's span cannot overflow."""
SHORT_ROW = 256
STREAMING, LIGHT = 12, 2 * EXPENSIVE
"""The most that a body may cost, apart from its addresses, to count as streaming and as light."""

ROUNDING = 6
"""Rounding to a narrow float is one op here, and becomes about this many more."""

_SUPPORTED = ("scf.if", "ptr.store", "arith.constant", "ub.poison", "rt.arena", "rt.program_id", "rt.num_programs")


def vectorize(module: ModuleOp, context: Context) -> None:
    for op, declined in rewrite_each(walk(module, *simd.LOOPS), rules, context.target):
        context.remark(op, f"this runs one element at a time because {declined.reason}")


@rules.on(*simd.LOOPS)
def vectorize_loop(b: Builder, op: Operation, target: Target) -> Outcome:
    for inner in walk(op):
        is_plain_load = inner.name == "ptr.load" and own_effect(inner) == Effect.READ
        is_lanewise = is_elementwise(inner) and inner.name != "rt.print"
        if not (is_plain_load or is_lanewise or is_terminator(inner) or inner.name in _SUPPORTED):
            return Declined(f"it contains {in_source_words(inner)}")
    bound = constant_int(operand(op, "count")) or prop(op, "at_most", 1 << 30)
    if bound == 1:
        return Declined("there is only one")
    kind = {"simd.map": _Map, "simd.reduce": _Reduce, "simd.scan": _Scan}[op.name]
    return kind(b, op, target, 1 << (bound - 1).bit_length()).emit()


class _Map:
    def __init__(self, b: Builder, op: Operation, target: Target, bound: int) -> None:
        self.b, self.op, self.count, self.target = b, op, operand(op, "count"), target
        self.blocks = [body(op, n) for n in range(0, len(op.regions), 2)]
        self.lanes = Lanes(self.blocks, is_masked=prop(op, "masked", False))
        if self.lanes.has_cuts and branch_on_uniform_selects(self.blocks[0], self.lanes):
            self.lanes = Lanes(self.blocks)
        self.bound = bound
        self.weight = total_cost(self.blocks[0], 1) - sum(map(cost, self.lanes.planned))
        self.weight += sum(ROUNDING for each in walk(op, "arith.truncf") if types.is_narrow_float(each.results[0].type))
        planned, step = set(self.lanes.planned), self.lanes.step
        data = (x for inner in walk(op) if inner not in planned for x in inner.results or inner.operands[:1])
        lanes = target.lanes * 32 // min(max((types.size(x.type) for x in data), default=4) * 8, 32)
        unrolled = min(lanes * self.unrolling(), most_lanes(self.blocks[0], self.lanes, target))
        self.width, self.wide = min(lanes, bound), min(max(lanes, unrolled), bound)
        top = [inner for inner in self.blocks[0].ops if inner not in planned]
        self.uniform_masks = list(
            dict.fromkeys(
                operand(i, "condition") for i in top if i.name == "scf.if" and step(operand(i, "condition")) == 0
            )
        )
        """The masks that are on or off for a whole run."""
        self.wraps = any(op.name.startswith("arith.rem") and self.lanes.form(op.results[0]).cuts for op in planned)
        """Whether an index starts over, as in a concatenation. Only then are masks likely to differ for long."""
        self.checks = [
            each
            for each in top
            if each.name == "rt.check_access"
            and step(operand(each, "ptr")) is not Unknown.VARYING
            and step(operand(each, "origin")) == step(operand(each, "mask")) == 0
        ]
        """The bounds checks that need to test only the two ends of a run."""

    def unrolling(self) -> int:
        """Returns the unroll factor.

        Arithmetic needs several vectors in flight, but plain streaming is quickest in order.
        """
        if walk(self.op, "rt.atomic_rmw") or (self.op.name == "simd.map" and self.weight <= STREAMING):
            return 1
        return 4 if self.weight <= 10 * EXPENSIVE else 2 if self.weight <= 24 * EXPENSIVE else 1

    # What differs between maps, reductions and scans.

    def start(self) -> State:
        return []

    def step(self, widener: Widener, state: State, mask: Value | None) -> State:
        return widener.emit(self.blocks[0], {}, mask)

    def enter_wide(self, state: State) -> State:
        return state

    def leave_wide(self, before: State, state: State) -> State:
        return state

    def finish(self, state: State) -> State:
        return []

    # What they share.

    def emit(self) -> State:
        """Emits the loop.

        A short row is first tried as one whole run, since finding runs could cost more than the work.
        """
        b, parent = self.b, self.op.parent_op()
        is_short_row = parent is not None and simd.ROWS in parent.attributes and self.bound <= SHORT_ROW
        if not (is_short_row and self.lanes.has_cuts and self.weight <= LIGHT):
            return self.in_runs()
        run = self.head(b.index(0))

        def whole_row() -> State:
            self.check_run(run)
            return self.finish(self.sweep(run, b.index(self.bound), 1, self.start()))

        lengths = (b.compare("eq", each, self.bound) for each in (self.count, run.length))
        is_whole = b.all(*lengths, *map(run.first, self.uniform_masks))
        return b.branch(is_whole, whole_row, self.in_runs)

    def in_runs(self) -> State:
        b, zero = self.b, self.b.index(0)
        if self.lanes.has_cuts:
            _, *state = b.repeat([zero, *self.start()], lambda at, *_: b.compare("slt", at, self.count), self.run)
        else:
            _, *state = self.run(zero, *self.start())
        return self.finish(state)

    def head(self, start: Value) -> Run:
        return Run(self.b, self.lanes, [block.args[0] for block in self.blocks], start, self.count, self.target)

    def sweep(self, run: Run, stop: Value, is_on: int | None, initial: State) -> State:
        """Emits the unrolled loop over whole vectors, for when the uniform masks are all on, all off, or else mixed."""
        b = self.b
        known = {} if is_on is None else dict.fromkeys(self.uniform_masks, b.constant(is_on, types.i1))
        with b.loop(0, stop, self.wide, self.enter_wide(initial)) as loop:
            loop.next = self.step(Widener(b, self.wide, run, loop.index, known, self.checks), loop.carried, None)
        return self.leave_wide(initial, loop.results)

    def run(self, start: Value, *initial: Value) -> State:
        b, run = self.b, self.head(start)
        self.check_run(run)
        whole = b.apply("arith.andi", run.length, -self.wide)
        uniform_masks = [run.first(mask) for mask in self.uniform_masks]

        def sweep(is_on: int | None) -> State:
            return [whole, *self.sweep(run, whole, is_on, initial)]

        def otherwise() -> State:
            all_off = b.all(*map(b.negate, uniform_masks)) if len(uniform_masks) > 1 else b.constant(1, types.i1)
            return b.branch(all_off, lambda: sweep(0), lambda: sweep(None) if self.wraps else [b.index(0), *initial])

        done, *state = b.branch(b.all(*uniform_masks), lambda: sweep(1), otherwise)
        if len(uniform_masks) > 1 or constant_int(b.sub(run.length, whole)) != 0:
            with b.loop(done, run.length, self.width, state) as loop:
                left = b.sub(run.length, loop.index)
                widener = Widener(b, self.width, run, loop.index, {}, self.checks)
                loop.next = self.step(widener, loop.carried, b.first_lanes(left, self.width))
            state = list(loop.results)
        return [b.add(start, run.length), *state]

    def check_run(self, run: Run) -> None:
        b = self.b
        for check in self.checks:
            first, origin, mask = map(run.first, check.operands)
            with b.located(check):
                step = b.max(b.min(run.step(operand(check, "ptr")), MAX_STEP), -MAX_STEP)
                for pointer in dict.fromkeys([first, b.advance(first, b.mul(step, b.sub(run.length, 1)))]):
                    b.remake(check, [pointer, origin, mask])


class _Combining(_Map):
    def __init__(self, b: Builder, op: Operation, target: Target, bound: int) -> None:
        super().__init__(b, op, target, bound)
        self.combiner = Combiner(b, body(op, 1))


class _Reduce(_Combining):
    def start(self) -> State:
        return self.combiner.empty(self.width)

    def step(self, widener: Widener, state: State, mask: Value | None) -> State:
        return self.combiner.merge(state, self.combiner.partial(widener.emit(self.blocks[0], {}, mask), mask))

    def enter_wide(self, state: State) -> State:
        return self.combiner.empty(self.wide)

    def leave_wide(self, before: State, state: State) -> State:
        return self.combiner.merge(before, self.combiner.narrow(state, self.width))

    def finish(self, state: State) -> State:
        return [self.b.lane(total, 0) for total in self.combiner.values(self.combiner.narrow(state, 1))]


class _Scan(_Combining):
    """Vectorizes a scan. Its state is the result so far, in every lane."""

    def unrolling(self) -> int:
        return 1

    def start(self) -> State:
        return self.combiner.empty(self.width)

    def step(self, widener: Widener, state: State, mask: Value | None) -> State:
        combiner = self.combiner
        own = combiner.prefixes(combiner.partial(widener.emit(self.blocks[0], {}, mask), mask))
        totals = combiner.values(combiner.merge(state, own))
        widener.emit(self.blocks[1], dict(zip(self.blocks[1].args[1:], totals)), mask)
        # Lanes outside the mask are empty, so the last lane has the total. Merging it afresh, rather than
        # taking it from `totals`, keeps the shuffle out of the chain from one vector to the next.
        return combiner.merge(state, [self.b.shuffle(each, each, [self.width - 1] * self.width) for each in own])
