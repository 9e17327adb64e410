"""Builds the tests that precede the new loops. If one fails, nothing has been written, and the original loops run.

They cover all that the model took for granted: numbers that do not wrap around, subscripts that stay in their rows,
and arrays that do not overlap. Sums of products are done in 128 bits, so that the tests themselves cannot overflow.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import islpy as isl

from lowtide.dialects import types
from lowtide.dialects.arith import constant
from lowtide.dialects.core import Value
from lowtide.frontends.c.emit import inspectors
from lowtide.frontends.c.emit.overlaps import Region, are_disjoint
from lowtide.frontends.c.emit.values import Evaluator
from lowtide.frontends.c.model import sets, subscripts
from lowtide.frontends.c.model.hoisting import PAGE, inputs
from lowtide.frontends.c.model.model import Array, Hoisted, Nest, Range, Scope, Symbol, Unsupported
from lowtide.frontends.c.model.subscripts import ArrayShape, Shape
from lowtide.frontends.c.schedule.plan import LoopContext

WIDE = types.integer(128)
LIMIT = 1 << 31
"""The tests ensure that no parameter is further from zero than this."""
MAX_DEGREE = 3
"""A stride may be a product of this many parameters, so that its product with a subscript fits in 128 bits."""
_IN_ORDER = "sizes are loaded before they are used"


@dataclass(frozen=True)
class _Box:
    """A box has the least and greatest subscript along each axis of an array, and the axis's stride."""

    is_used: Value
    origin: Value
    axes: list[tuple[Value, Value, Value]]


def require(e: Evaluator, condition: Value, what: str) -> None:
    if constant(condition) == 0:
        raise Unsupported(f"it is not true that {what}")
    e.b.op("rt.assert", [condition], message=what)


def evaluate_invariants(e: Evaluator, nest: Nest, wanted: Collection[str] | None = None) -> None:
    """Computes the parameters and hoisted loads, or only as far as the last parameter that is `wanted`.

    A load happens only if the source's would, after its inputs are tested.
    """
    b, unchecked, invariants = e.b, nest.ranges, list(nest.invariants)
    while wanted is not None and invariants and getattr(invariants[-1], "name", None) not in wanted:
        invariants.pop()
    for number, each in enumerate(invariants):
        if isinstance(each, Hoisted):
            unchecked = _check_ready(e, unchecked, {*invariants[:number]})
            happens = _happens(each)
            for earlier in (x for x in invariants if isinstance(x, Hoisted) and x in inputs(each)):
                require(e, b.negate(e.holds(happens.subtract(_happens(earlier)))), _IN_ORDER)
            if each.anchor and each.anchor.offset.poly != each.access.offset.poly:
                ends = (b.convert("rt.to_address", e.address(x), types.i64) for x in (each.access, each.anchor))
                require(e, b.compare("ult", b.apply("arith.xori", *ends), PAGE), "a load cannot fault")
            e.hoisted[each] = e.load_if(e.holds(happens), each.access)
        else:
            assert each.value is not None
            _define(e, each, b.index(e.value(each.value)), types.bits(each.value.type))
    for each in invariants if wanted is None else ():
        if isinstance(each, Hoisted) and each.others:
            missing = sets.union(sets.domain(scope).params() for scope in each.others).subtract(_happens(each))
            require(e, b.negate(e.holds(missing)), _IN_ORDER)


def _define(e: Evaluator, parameter: Symbol, value: Value, bits: int) -> None:
    e.frame.symbols[parameter.name] = value
    e.parameters.append(parameter.name)
    if bits > 32:
        require(e, e.b.compare("ult", e.b.add(value, LIMIT), 2 * LIMIT), "sizes fit in 32 bits")


def _check_ready(e: Evaluator, ranges: Sequence[Range], known: set[Symbol | Hoisted]) -> list[Range]:
    """Tests the ranges that need only what is known, and returns the others."""
    _check(e, [each for each in ranges if each.inputs <= known])
    return [each for each in ranges if not each.inputs <= known]


def _happens(load: Hoisted) -> isl.Set:
    return sets.domain(load.access.scope).params()


def check_ranges(e: Evaluator, nest: Nest) -> None:
    """Tests the ranges, and runs the inspectors. Each of those comes after the tests that keep its reads in bounds."""
    unchecked = _check_ready(e, nest.ranges, known := {*nest.invariants})
    inspectors.check_exits(e, nest.exits, LoopContext())
    for probe in nest.probes:
        for parameter, value in zip((probe.low, probe.high), inspectors.find_range(e, probe)):
            _define(e, parameter, value, types.bits(probe.statement.values[0].type))
            known.add(parameter)
        unchecked = _check_ready(e, unchecked, known)
    assert not unchecked


def _check(e: Evaluator, ranges: Sequence[Range]) -> None:
    b, names = e.b, e.parameters
    bounded = isl.Set(f"[{', '.join(names)}] -> {{ : {' and '.join(f'{-LIMIT} <= {n} < {LIMIT}' for n in names)} }}")
    broken = isl.Set("{ : 0 = 1 }")
    for each in dict.fromkeys(ranges):
        if each.poly.is_affine:
            line = sets.values(each.scope, each.poly).intersect_params(bounded)
            broken = broken.union(sets.where(line, f"i0 < {each.low} or i0 > {each.high}").params())
        else:
            require(e, _is_within(e, each), "no number wraps around")
    broken = broken.remove_divs().coalesce()
    if e.known.intersect(bounded).is_subset(broken):
        raise Unsupported("it always ends in an error, or a counter or a subscript wraps around")
    require(e, b.negate(e.holds(broken.gist(bounded))), "no number wraps around")


def _is_within(e: Evaluator, bound: Range) -> Value:
    b, box = e.b, _box(e, subscripts.shape([bound.poly], [bound.scope]), [bound.scope])
    low, high = _span(e, box)
    fits = b.all(b.compare("sge", low, bound.low), b.compare("sle", high, bound.high))
    return b.apply("arith.ori", fits, b.negate(box.is_used))


def _box(e: Evaluator, shape: Shape, scopes: Sequence[Scope]) -> _Box:
    if max(len(monomial) for each in (*shape.strides, shape.origin) for monomial in each.terms) > MAX_DEGREE:
        raise Unsupported(f"a stride is a product of more than {MAX_DEGREE} sizes")
    axes = []
    for stride, column in zip(shape.strides, zip(*shape.subscripts)):
        distinct = {(scope.constraints, poly): scope for scope, poly in zip(scopes, column)}
        line = sets.union(sets.values(scope, poly) for (_, poly), scope in distinct.items())
        low, high = (e.b.cast(each, WIDE) for each in e.ends(line.remove_divs()))
        axes.append((low, high, e.poly(stride, WIDE)))
    return _Box(e.holds(line.remove_divs().params()), e.poly(shape.origin, WIDE), axes)


def _span(e: Evaluator, box: _Box) -> tuple[Value, Value]:
    b = e.b
    ends = [(b.mul(low, stride), b.mul(high, stride)) for low, high, stride in box.axes]
    low, high = (reduce(b.add, (pick(*pair) for pair in ends), box.origin) for pick in (b.min, b.max))
    return low, high


def _stays_in_rows(e: Evaluator, box: _Box) -> Value:
    """Tests that each stride exceeds the reach of all the shorter ones, so that no two subscripts share an address."""
    b = e.b
    axes = [(b.sub(high, low), b.max(stride, b.sub(0, stride))) for low, high, stride in box.axes]
    conditions = []
    for axis, (width, stride) in enumerate(axes):
        others = (b.select(b.compare("sle", s, stride), b.mul(w, s), 0) for n, (w, s) in enumerate(axes) if n != axis)
        is_clear = b.compare("slt", reduce(b.add, others, b.constant(0, WIDE)), stride)
        conditions.append(b.apply("arith.ori", is_clear, b.compare("eq", width, 0)))
    return b.apply("arith.ori", b.all(*conditions), b.negate(box.is_used))


def check_arrays(e: Evaluator, nest: Nest, layouts: Mapping[Array, ArrayShape]) -> None:
    hoisted = [(each.access, each.access.scope) for each in nest.invariants if isinstance(each, Hoisted)]
    tested = [(x, each.scope_of(x)) for each in nest.exits for x in each.reads]
    entries = [
        (rows.table, subscripts.layout([(rows.entry(*each), each[1]) for each in zip(layout.rows, layout.scopes)]))
        for array, layout in layouts.items()
        if (rows := array.rows)
    ]
    read = [*((each[0].array, subscripts.layout([each])) for each in (*hoisted, *tested)), *entries]
    regions = [_region(e, array, layout, array in nest.written) for array, layout in layouts.items()]
    regions += [_region(e, array, layout, False) for array, layout in read]
    require(e, are_disjoint(e.b, regions), "arrays do not overlap")


def _region(e: Evaluator, array: Array, layout: ArrayShape, is_written: bool) -> Region:
    b, box, pointer = e.b, _box(e, layout.shape, layout.scopes), array.pointer
    assert pointer is not None
    if is_written and len(box.axes) > 1:
        require(e, _stays_in_rows(e, box), "subscripts stay in their rows")
    fits_in_memory = b.compare("ult", b.sub(*_span(e, box)[::-1]), 1 << 56)
    require(e, b.apply("arith.ori", fits_in_memory, b.negate(box.is_used)), "arrays fit in memory")
    low, high = (b.mul(b.cast(each, types.i64), layout.unit) for each in _span(e, box))
    width, rows = b.add(b.sub(high, low), layout.widest), array.rows
    if rows is None:
        start = b.add(b.convert("rt.to_address", e.value(pointer), types.i64), low)
        return Region(lambda _: start, b.select(box.is_used, 1, 0), width, is_written, False)
    first, count = e.span(sets.union(map(sets.values, layout.scopes, layout.rows)).remove_divs())

    def row(number: Value) -> Value:
        entry = b.advance(e.value(pointer), b.add(b.mul(b.add(first, number), rows.stride), rows.first))
        return b.add(b.value("ptr.load", [entry], types.i64), low)

    return Region(row, b.select(box.is_used, b.max(count, 0), 0), width, is_written, True)
