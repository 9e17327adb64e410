"""Builds what C does when both parts of a complex product come out as NaN.

clang multiplies in line, and in that case calls `__muldc3` or `__mulsc3`. Annex G of the standard says what those do:
if a factor is infinite or a partial product overflowed, the result is made infinite. Plain ops can be vectorized.
"""

from functools import reduce
from math import inf

from lowtide.dialects.core import Value
from lowtide.rewrite.builder import Builder

RECOVERIES = ("__muldc3", "__mulsc3")


def recovered_product(builder: Builder, a: Value, b: Value, c: Value, d: Value) -> list[Value]:
    """Returns the parts of (a + bi)(c + di), given that the plain formula has NaN for both."""
    select, mul = builder.select, builder.mul

    def is_infinite(x: Value) -> Value:
        return builder.compare("oeq", builder.apply("math.absf", x), inf)

    def any_of(*conditions: Value) -> Value:
        return reduce(lambda x, y: builder.apply("arith.ori", x, y), conditions)

    def finite(x: Value, is_factor_infinite: Value) -> Value:
        """Returns 1 or 0 with the sign of a part of an infinite factor, and otherwise the part with 0 for NaN."""
        size = select(is_infinite(x), builder.constant(1, x.type), 0)
        is_replaced = any_of(is_factor_infinite, builder.compare("uno", x, x))
        return select(is_replaced, builder.apply("math.copysign", size, x), x)

    first, second = any_of(is_infinite(a), is_infinite(b)), any_of(is_infinite(c), is_infinite(d))
    has_infinity = any_of(first, second, *(is_infinite(mul(x, y)) for x in (a, b) for y in (c, d)))
    scale = select(has_infinity, builder.constant(inf, a.type), float("nan"))
    a, b, c, d = finite(a, first), finite(b, first), finite(c, second), finite(d, second)
    return [mul(scale, builder.sub(mul(a, c), mul(b, d))), mul(scale, builder.add(mul(a, d), mul(b, c)))]
