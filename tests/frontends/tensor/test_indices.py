"""The index algebra agrees with Python's integers, on seeded random expressions."""

from math import prod
from random import Random

import pytest

from lowtide.frontends.tensor.formulas import indices
from lowtide.frontends.tensor.formulas.nodes import ZERO, index, loop, size

pytestmark = pytest.mark.parametrize("seed", range(4))
ROUNDS = 150


def evaluate(x, point):
    if x.kind == "sum":
        return sum(n * prod(evaluate(factor, point) for factor in factors) for factors, n in x.terms)
    if x.kind in ("div", "mod"):
        quotient, remainder = divmod(*(evaluate(operand, point) for operand in x.operands))
        return quotient if x.kind == "div" else remainder
    return point[x]


class Space:
    """Has three loops with static or dynamic lengths, and some points in them, the two corners included."""

    def __init__(self, random):
        self.random, sizes = random, [size(object()), size(object())]
        self.lengths = [*map(index, (1, 2, 3, 4, 6, 8, 12)), *sizes, sizes[0] * 4, sizes[0] * sizes[1], sizes[1] + 1]
        self.loops = [loop(random.choice(self.lengths)) for _ in range(3)]
        self.points = []
        for choose in (min, max, *[random.choice] * 6):
            point = {each: random.randint(1, 7) for each in sizes}
            self.points.append(point | {each: choose(range(evaluate(each.length, point))) for each in self.loops})

    def values(self, x):
        return [evaluate(x, point) for point in self.points]

    def expression(self, depth=3):
        """Returns a formula, and its value at each point as worked out without the algebra."""
        random = self.random
        if depth == 0:
            x = random.choice([*self.loops, *self.loops, index(random.randint(-9, 9))])
            return x, self.values(x)
        (x, xs), length = self.expression(depth - 1), random.choice(self.lengths)
        kind, lengths = random.choice(["div", "mod", "add", "add", "subtract"]), self.values(length)
        if kind == "div":
            return indices.divide(x, length)[0], [a // n for a, n in zip(xs, lengths)]
        if kind == "mod":
            return indices.divide(x, length)[1], [a % n for a, n in zip(xs, lengths)]
        (y, ys), sign = self.expression(random.randrange(depth)), 1 if kind == "add" else -1
        return x * length + y * sign, [a * n + b * sign for a, n, b in zip(xs, lengths, ys)]


def spaces(seed):
    random = Random(seed)
    return (Space(random) for _ in range(ROUNDS))


def test_simplified_divisions_keep_their_values(seed):
    for space in spaces(seed):
        x, wanted = space.expression(4)
        assert space.values(x) == wanted, x


def test_bounds_hold_at_every_point(seed):
    bounded = 0
    for space in spaces(seed):
        (x, values), limit = space.expression(), space.random.choice(space.lengths)
        if known := indices.bounds(x):
            bounded += 1
            assert all(low <= a <= high for a, low, high in zip(values, *map(space.values, known))), x
        assert not indices.is_nonnegative(x) or min(values) >= 0, x
        assert not indices.is_below(x, limit) or all(0 <= a < n for a, n in zip(values, space.values(limit))), x
    assert bounded > ROUNDS // 2


def test_substitution_is_evaluation_at_the_new_index(seed):
    for space in spaces(seed):
        (x, _), old = space.expression(), space.loops[0]
        new = indices.divide(space.expression(2)[0], old.length)[1]
        (replaced,) = indices.substitute([x], {old: new})
        assert space.values(replaced) == [evaluate(x, at | {old: evaluate(new, at)}) for at in space.points], x


def test_a_reshape_and_its_inverse_cancel(seed):
    for space in spaces(seed):
        place = indices.place(space.loops)
        digits = indices.digits(place, space.loops)
        assert all(space.values(digits[each]) == space.values(each) for each in space.loops)
        if all(each.length.static for each in space.loops):
            flat = loop(indices.count(space.loops))
            (again,) = indices.substitute([place], indices.digits(flat, space.loops))
            assert not indices.divisions(*digits.values())
            assert again is (ZERO if flat.length.static == 1 else flat)


def test_a_stride_is_the_step_between_neighbours(seed):
    for space in spaces(seed):
        (x, _), along = space.expression(), space.loops[0]
        if (step := indices.stride(x, along)) is not None:
            for point in space.points:
                assert evaluate(x, point | {along: point[along] + 1}) - evaluate(x, point) == evaluate(step, point), x
