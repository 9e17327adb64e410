"""Builds the tests that precede the new loops. If one fails, nothing has been written, and the original loops run.

They cover all that the model took for granted: numbers that do not wrap around, subscripts that stay in their rows,
and arrays that do not overlap. Sums of products are done in 128 bits, so that the tests themselves cannot overflow.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import combinations

import islpy as isl

from lowtide.dialects import types
from lowtide.dialects.arith import constant
from lowtide.dialects.core import Value
from lowtide.frontends.c.emit.values import Evaluator
from lowtide.frontends.c.model import sets, subscripts
from lowtide.frontends.c.model.model import Array, Expr, Hoisted, Index, Nest, Range, Scope, Symbol, Unsupported
from lowtide.frontends.c.model.subscripts import ArrayShape, Shape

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


def evaluate_invariants(e: Evaluator, nest: Nest) -> None:
    """Computes the parameters and hoisted loads.

    A load happens only if the source's would, after its inputs are tested.
    """
    b, unchecked = e.b, {each: _needs(Index(each.poly), *each.scope.constraints) for each in nest.ranges}
    for number, each in enumerate(nest.invariants):
        if isinstance(each, Hoisted):
            ready = [bound for bound, needs in unchecked.items() if needs <= {*nest.invariants[:number]}]
            unchecked = {bound: needs for bound, needs in unchecked.items() if bound not in ready}
            _check(e, nest, ready)
            access, happens = each.access, _happens(each)
            assert access.array.pointer is not None
            needs = _needs(access.array.pointer, access.offset, *access.scope.constraints)
            for earlier in (x for x in nest.invariants if x in needs and isinstance(x, Hoisted)):
                require(e, b.negate(e.holds(happens.subtract(_happens(earlier)))), _IN_ORDER)
            e.hoisted[each] = e.load_if(e.holds(happens), access)
        else:
            assert each.value is not None
            value = e.frame.symbols[each.name] = b.index(e.value(each.value))
            if types.bits(each.value.type) > 32:
                require(e, b.compare("ult", b.add(value, LIMIT), 2 * LIMIT), "sizes fit in 32 bits")
    for each in nest.invariants:
        if isinstance(each, Hoisted) and each.others:
            missing = sets.union(sets.domain(scope).params() for scope in each.others).subtract(_happens(each))
            require(e, b.negate(e.holds(missing)), _IN_ORDER)


def _needs(*exprs: Expr) -> set[Symbol | Hoisted]:
    """Returns the parameters and hoisted loads that the expressions are computed from."""
    parts = [part for each in exprs for part in each.parts]
    parameters = {x for part in parts if isinstance(part, Index) for x in part.poly.symbols if x.is_parameter}
    inner = _needs(*(each.value for each in parameters if each.value)) if parameters else ()
    return {*parameters, *inner, *(part for part in parts if isinstance(part, Hoisted))}


def _happens(load: Hoisted) -> isl.Set:
    return sets.domain(load.access.scope).params()


def check_ranges(e: Evaluator, nest: Nest) -> None:
    _check(e, nest, nest.ranges)


def _check(e: Evaluator, nest: Nest, ranges: Sequence[Range]) -> None:
    b, names = e.b, [x.name for x in nest.invariants if isinstance(x, Symbol) and x.name in e.frame.symbols]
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
        raise Unsupported("a counter or a subscript wraps around")
    require(e, b.negate(e.holds(broken.gist(bounded))), "no number wraps around")


def _is_within(e: Evaluator, bound: Range) -> Value:
    b, box = e.b, _box(e, subscripts.shape([bound.poly], [bound.scope]), [bound.scope])
    low, high = _span(e, box)
    fits = b.all(b.compare("sge", low, bound.low), b.compare("sle", high, bound.high))
    return b.apply("arith.ori", fits, b.negate(box.is_used))


def _box(e: Evaluator, shape: Shape, scopes: Sequence[Scope]) -> _Box:
    if max(len(monomial) for each in (*shape.strides, shape.origin) for monomial in each.terms) > MAX_DEGREE:
        raise Unsupported("a subscript is a product of too many sizes")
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
    b, written = e.b, nest.written
    hoisted = (each.access for each in nest.invariants if isinstance(each, Hoisted))
    regions = [(array, layout, array in written) for array, layout in layouts.items()]
    regions += [(each.array, subscripts.layout([(each, each.scope)]), False) for each in hoisted]
    spans = []
    for array, layout, is_written in regions:
        assert array.pointer is not None
        box = _box(e, layout.shape, layout.scopes)
        if is_written and len(box.axes) > 1:
            require(e, _stays_in_rows(e, box), "subscripts stay in their rows")
        base = b.convert("rt.to_address", e.value(array.pointer), types.i64)
        low, high = (b.add(base, b.mul(b.cast(each, types.i64), layout.unit)) for each in _span(e, box))
        fits_in_memory = b.compare("ult", b.sub(*_span(e, box)[::-1]), 1 << 56)
        require(e, b.apply("arith.ori", fits_in_memory, b.negate(box.is_used)), "arrays fit in memory")
        spans.append((low, b.add(high, layout.widest), box.is_used, is_written))
    overlaps = (
        b.all(b.compare("slt", x[0], y[1]), b.compare("slt", y[0], x[1]), x[2], y[2])
        for x, y in combinations(spans, 2)
        if x[3] or y[3]
    )
    require(e, b.all(*map(b.negate, overlaps)), "arrays do not overlap")
