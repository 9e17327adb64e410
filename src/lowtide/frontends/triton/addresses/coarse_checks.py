"""Skips an element-by-element bounds check when a cheap estimate shows that every address is inside.

    check (X + rows % m * stride + columns)   ->   if not inside(X + 0 .. X + (m - 1) * stride + 63): check ...

The estimate is interval arithmetic on scalars. It ignores the mask, and holds only if no interval
leaves the range of a 32-bit integer, so that nothing wraps. Otherwise the exact check runs.
"""

from collections.abc import Callable

from lowtide.dialects import tt, types
from lowtide.dialects.core import ModuleOp, Operation, Value, producer, walk
from lowtide.dialects.spec import prop
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.passes import Context
from lowtide.rewrite.rules import Declined, Outcome, Rules, rewrite_each
from lowtide.rewrite.static_tensors import is_uniform, uniform_element
from lowtide.rewrite.terms import Term

Interval = tuple[Term, Term]
MAX_OPS = 60

rules = Rules[None]()


def coarse_checks(module: ModuleOp, context: Context) -> None:
    rewrite_each(walk(module, "rt.check_access"), rules, None)


class _Intervals:
    def __init__(self, b: Builder) -> None:
        self.b = b
        self.base: Value | None = None
        self.signs = self.number(0)
        """This is the bitwise or of the numbers that must not be negative, so it is negative if any of them is."""
        self._known: dict[Value, Interval | None] = {}

    def number(self, value: Value | int) -> Term:
        return Term(self.b, self.b.cast(value, types.i64))

    def require_positive(self, *terms: Term) -> None:
        for term in terms:
            self.signs |= term

    def of(self, value: Value) -> Interval | None:
        if value not in self._known:
            self._known[value] = None  # Counts toward the limit while its operands are visited.
            self._known[value] = self._compute(value) if len(self._known) < MAX_OPS else None
        return self._known[value]

    def _compute(self, value: Value) -> Interval | None:
        op = producer(value)
        if op is None or types.bits(value.type) < 32:
            return None
        if op.name == "tt.make_range":
            return self.number(prop(op, "start")), self.number(prop(op, "end") - 1)
        if is_uniform(value):
            scalar = uniform_element(self.b, value)
            if tt.is_pointer(value.type):
                self.base = scalar
                return self.number(0), self.number(0)
            return (
                self._within_32_bits((self.number(scalar),) * 2)
                if types.bits(value.type) > 32
                else (self.number(scalar),) * 2
            )
        if op.name in (*tt.REARRANGEMENTS, "arith.extsi"):
            return self.of(op.operands[0])
        operands = [self.of(operand) for operand in op.operands] if op.name in _RULES else [None]
        if None in operands:
            return None
        result = _RULES[op.name](self, *operands)
        return result if op.name == "tt.addptr" else self._within_32_bits(result)

    def _within_32_bits(self, interval: Interval) -> Interval:
        low, high = interval
        self.require_positive(low + 2**31, 2**31 - 1 - high, high - low)
        return interval


def _product(intervals: _Intervals, x: Interval, y: Interval) -> Interval:
    intervals.require_positive(x[0], y[0])
    return x[0] * y[0], x[1] * y[1]


def _quotient(intervals: _Intervals, x: Interval, y: Interval) -> Interval:
    intervals.require_positive(x[0], y[0] - 1)
    return x[0] / y[1], x[1] / y[0]


def _remainder(intervals: _Intervals, x: Interval, y: Interval) -> Interval:
    intervals.require_positive(x[0], y[0] - 1)
    never_wraps = x[1] < y[0]
    return never_wraps.choose(x[0], 0), never_wraps.choose(x[1], y[1] - 1)


def _monotonic(name: str) -> Callable[..., Interval]:
    return lambda _, x, y: (x[0].apply(name, y[0]), x[1].apply(name, y[1]))


_RULES: dict[str, Callable[..., Interval]] = {
    **{name: _monotonic(name) for name in ("arith.addi", "arith.minsi", "arith.maxsi")},
    "tt.addptr": _monotonic("arith.addi"),
    "arith.subi": lambda _, x, y: (x[0] - y[1], x[1] - y[0]),
    "arith.muli": _product,
    **dict.fromkeys(("arith.divsi", "arith.divui"), _quotient),
    **dict.fromkeys(("arith.remsi", "arith.remui"), _remainder),
}


@rules.on("rt.check_access")
def estimate_first(b: Builder, op: Operation, _: None) -> Outcome:
    pointers, origin, _mask = op.operands
    if not types.is_tensor(pointers.type) or not is_uniform(origin):
        return Declined("it is one pointer, or they come from several arguments")
    intervals = _Intervals(b)
    if (offsets := intervals.of(pointers)) is None or intervals.base is None:
        return Declined("its addresses depend on memory or on an op that has no interval rule")
    start, size = (Term(b, each) for each in b.op("rt.storage", [uniform_element(b, origin)], [types.i64] * 2).results)
    base, element = Term(b, b.convert("tt.ptr_to_int", intervals.base, types.i64)) - start, prop(op, "size")
    low, high = (base + offset * element for offset in offsets)
    intervals.require_positive(low, high, size - element - high)
    with b.when((intervals.signs < 0).value):
        b.remake(op, op.operands)
    return []
