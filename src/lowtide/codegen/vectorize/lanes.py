"""How each value in a `simd` loop changes from one lane to the next.

A value has a *step*: 0 if it is the same in every lane, a constant or run-time number if it is linear in
the index, and otherwise it is *varying*. Linear addresses become contiguous accesses, and conditions
with step 0 become branches.

Much is linear only in pieces: `i < n` holds until i reaches n, `i % n` grows until it wraps, and a
32-bit offset until it overflows. Such an op *cuts* the loop into *runs*, and steps hold within a run:

    i       0  1  2  3  4  5  6  7  8  9
    i % 4   0  1  2  3| 0  1  2| 3| 0  1      step 1
    i < 7   1  1  1  1| 1  1  1| 0| 0  0      step 0

A run is at least one lane long, so this is exact for any values and needs no fallback.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum

from lowtide.dialects import types
from lowtide.dialects.arith import DIVISIONS, constant_int, never_overflows, signed
from lowtide.dialects.core import Block, Operation, Value, blocks, body_ops, free_operands, producer, walk
from lowtide.dialects.spec import Effect, effect, operand, prop

SHORTEST_PERIOD = 8
"""A constant divisor that would cut the loop into shorter runs than this is left to vector code."""
WIDENINGS = ("arith.extsi", "arith.extui", "arith.index_cast", "arith.index_castui")


class Unknown(Enum):
    RUN_TIME = "linear, with a step that is known at run time"
    VARYING = "not linear"


Step = int | Unknown


@dataclass(frozen=True)
class Form:
    step: Step
    exact: bool = True
    """Whether the value is known not to wrap around, as a signed number, within a run."""
    cuts: bool = False


UNIFORM, VARYING = Form(0), Form(Unknown.VARYING)


class Lanes:
    def __init__(self, bodies: Sequence[Block], *, is_masked: bool = False) -> None:
        """Classifies the values of a loop's blocks, each of which has the loop's index as its first argument.

        If the loop `is_masked`, no comparison cuts it.
        """
        self._blocks = bodies
        self._forms: dict[Value, Form] = {}
        self.planned: list[Operation] = []
        """The ops whose results are not varying, in order. They can be computed for a run's first lane, up front."""
        self._classify(lambda op: not (is_masked and op.name == "arith.cmpi"))
        wanted = self._worth_cutting()
        self._classify(wanted.__contains__)

    def form(self, value: Value) -> Form:
        return self._forms.get(value, UNIFORM)

    def step(self, value: Value) -> Step:
        return self.form(value).step

    @property
    def has_cuts(self) -> bool:
        return any(form.cuts for form in self._forms.values())

    def _classify(self, may_cut: Callable[[Operation], bool]) -> None:
        def visit(op: Operation, is_conditional: bool) -> None:
            inputs = free_operands(op) if op.regions else op.operands
            limit = Effect.NONE if is_conditional else Effect.READ
            if op.results and all(self.step(value) == 0 for value in inputs) and effect(op) <= limit:
                form = UNIFORM
            else:
                form = _RULES[op.name](self, op) if op.name in _RULES else VARYING
                form = VARYING if form.cuts and not may_cut(op) else form
            self._forms.update(dict.fromkeys(op.results, form))
            if form.step is not Unknown.VARYING:
                self.planned.append(op)
                return
            for inner in (inner for block in blocks(op) for inner in body_ops(block)):
                visit(inner, True)

        self._forms, self.planned = {}, []
        for block in self._blocks:
            self._forms.update(dict.fromkeys(block.args, VARYING) | {block.args[0]: Form(1)})
            for op in body_ops(block):
                visit(op, False)

    def _worth_cutting(self) -> set[Operation]:
        """Returns the ops behind the addresses that turn out linear and the masks that turn out uniform."""
        names = {name: ["ptr"] for name in ("ptr.load", "ptr.store", "rt.update")}
        names |= {"scf.if": ["condition"], "rt.check_access": ["ptr", "mask"]}
        ops = [op for block in self._blocks for op in walk(block, *names)]
        stack = [x for op in ops for name in names[op.name] if self.form(x := operand(op, name)) != VARYING]
        if any(op.name == "scf.if" and self.step(operand(op, "condition")) == 0 for op in ops):
            # A `where` mostly repeats the mask of a load, so it adds no runs.
            conditions = (operand(op, "condition") for block in self._blocks for op in walk(block, "arith.select"))
            stack += [condition for condition in conditions if self.step(condition) == 0]
        found: set[Operation] = set()
        while stack:
            if (value := stack.pop()) in self._forms and (op := producer(value)) and op not in found:
                found.add(op)
                stack += free_operands(op)
        return found


def _linear(lanes: Lanes, op: Operation, steps: Sequence[Step], combine: Callable[..., int]) -> Form:
    if Unknown.VARYING in steps:
        return VARYING
    type = op.results[0].type
    exact = (never_overflows(op) or types.is_index(type)) and all(lanes.form(each).exact for each in op.operands)
    if Unknown.RUN_TIME in steps:
        return Form(Unknown.RUN_TIME, exact)
    step = combine(*steps)
    return Form(signed(step, type), exact and signed(step, type) == step)


def _sum(lanes: Lanes, op: Operation) -> Form:
    sign = -1 if op.name == "arith.subi" else 1
    return _linear(lanes, op, [*map(lanes.step, op.operands)], lambda x, y: x + sign * y)


def _product(lanes: Lanes, op: Operation) -> Form:
    x, factor = op.operands if lanes.step(operand(op, "rhs")) == 0 else op.operands[::-1]
    if lanes.step(factor) != 0:
        return VARYING
    number = constant_int(factor)
    return _linear(lanes, op, [lanes.step(x), Unknown.RUN_TIME if number is None else number], lambda a, b: a * b)


def _shift(lanes: Lanes, op: Operation) -> Form:
    amount = constant_int(operand(op, "rhs"))
    if amount is None or not 0 <= amount < 32 or lanes.step(operand(op, "lhs")) is Unknown.RUN_TIME:
        return VARYING
    return _linear(lanes, op, [lanes.step(operand(op, "lhs"))], lambda step: step << amount)


def _resize(lanes: Lanes, op: Operation) -> Form:
    (x,) = op.operands
    source = lanes.form(x)
    before, after = types.bits(x.type), types.bits(op.results[0].type)
    if before > after:
        return _linear(lanes, op, [source.step], lambda step: step) if after > 1 else VARYING
    if before == after or (source.exact and not op.name.endswith("ui")):
        return Form(source.step, source.exact)
    return Form(source.step, cuts=True) if isinstance(source.step, int) else VARYING


def _comparison(lanes: Lanes, op: Operation) -> Form:
    steps = [*map(lanes.step, op.operands)]
    is_ordering = prop(op, "predicate") not in ("eq", "ne")
    return Form(0, cuts=True) if is_ordering and 0 in steps and all(isinstance(s, int) for s in steps) else VARYING


def _division(lanes: Lanes, op: Operation) -> Form:
    step, divisor = lanes.step(operand(op, "lhs")), constant_int(operand(op, "rhs"))
    if not isinstance(step, int) or step < 0 or lanes.step(operand(op, "rhs")) != 0:
        return VARYING
    if divisor is not None and divisor < SHORTEST_PERIOD * step:
        return VARYING
    return Form(step if "rem" in op.name else 0, cuts=True)


def _select(lanes: Lanes, op: Operation) -> Form:
    condition, yes, no = map(lanes.form, op.operands)
    if condition.step != 0 or VARYING in (yes, no) or types.is_bool(op.results[0].type):
        return VARYING
    return Form(yes.step if yes.step == no.step else Unknown.RUN_TIME, yes.exact and no.exact)


_RULES: dict[str, Callable[[Lanes, Operation], Form]] = {
    **dict.fromkeys(("arith.addi", "arith.subi", "ptr.ptr_add"), _sum),
    **dict.fromkeys((*WIDENINGS, "arith.trunci", "rt.to_address", "rt.from_address"), _resize),
    **{f"arith.{name}": _division for name in DIVISIONS},
    "arith.muli": _product,
    "arith.shli": _shift,
    "arith.cmpi": _comparison,
    "arith.select": _select,
}
