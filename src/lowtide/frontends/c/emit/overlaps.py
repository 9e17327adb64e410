"""Builds the test that no array which a nest writes overlaps another, or itself through a table of rows.

Rows may lie anywhere, and those of several tables are often allocated in turn. So the rows of a written table are
sorted by address, and every other row or array is looked up among them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations

from lowtide.dialects import ptr, types
from lowtide.dialects.core import Value
from lowtide.rewrite.builder import Builder


@dataclass(frozen=True)
class Region:
    """A region is the memory of one array: stretches of `width` bytes, one for each row if it has a table."""

    start: Callable[[Value], Value]
    """This computes the address of the stretch with a given number."""
    count: Value
    width: Value
    is_written: bool
    has_rows: bool


def are_disjoint(b: Builder, regions: Sequence[Region]) -> Value:
    tables = [each for each in regions if each.has_rows and each.is_written]
    others = [each for each in regions if not (each.has_rows and each.is_written)]
    pairs = (pair for pair in combinations(others, 2) if any(each.is_written for each in pair))
    tests = [_apart(b, *sorted(pair, key=lambda each: each.has_rows)) for pair in pairs]
    return b.all(*tests, *(_rows_apart(b, each, [*tables[n + 1 :], *others]) for n, each in enumerate(tables)))


def _for_all(b: Builder, count: Value, test: Callable[[Value], Value]) -> Value:
    with b.loop(0, count, 1, [b.all()]) as loop:
        loop.next = [b.all(loop.carried[0], test(loop.index))]
    return loop.results[0]


def _each_stretch(b: Builder, region: Region, test: Callable[[Value], Value]) -> Value:
    if region.has_rows:
        return _for_all(b, region.count, lambda n: test(region.start(n)))
    return b.apply("arith.ori", b.compare("eq", region.count, 0), test(region.start(b.index(0))))


def _misses(b: Builder, x: Value, x_width: Value, y: Value, y_width: Value) -> Value:
    return b.negate(b.all(b.compare("slt", x, b.add(y, y_width)), b.compare("slt", y, b.add(x, x_width))))


def _apart(b: Builder, x: Region, y: Region) -> Value:
    return _each_stretch(b, x, lambda p: _each_stretch(b, y, lambda q: _misses(b, p, x.width, q, y.width)))


def _rows_apart(b: Builder, table: Region, others: Sequence[Region]) -> Value:
    """Tests that a table's rows overlap neither each other nor the other regions."""
    length = b.max(table.count, 1)
    memory = b.value("rt.allocate", [b.mul(length, 8)], ptr.POINTER)
    starts = b.view(b.buffer_at(memory, types.i64), 0, [length], [1])
    b.store(b.constant(0, types.i64), starts, [b.index(0)])
    with b.loop(0, table.count) as loop:
        b.store(table.start(loop.index), starts, [loop.index])
    _sort(b, starts, table.count)

    def follows(n: Value) -> Value:
        return b.compare("sge", b.sub(b.load(starts, [b.add(n, 1)]), b.load(starts, [n])), table.width)

    def is_clear(other: Region) -> Value:
        def misses(start: Value) -> Value:
            return _misses(
                b, _last_below(b, starts, length, b.add(start, other.width)), table.width, start, other.width
            )

        return _each_stretch(b, other, misses)

    found = b.all(_for_all(b, b.sub(length, 1), follows), *map(is_clear, others))
    b.op("rt.release", [memory])
    return found


def _sort(b: Builder, numbers: Value, count: Value) -> None:
    """Builds Shell's sort, which needs no memory and is quick on rows that are nearly in order."""

    def insert(place: Value, gap: Value) -> None:
        value = b.load(numbers, [place])

        def is_before(at: Value) -> Value:
            return b.all(
                b.compare("sge", at, gap), b.compare("slt", value, b.load(numbers, [b.max(b.sub(at, gap), 0)]))
            )

        def shift(at: Value) -> list[Value]:
            b.store(b.load(numbers, [b.sub(at, gap)]), numbers, [at])
            return [b.sub(at, gap)]

        b.store(value, numbers, b.repeat([place], is_before, shift))

    def sweep(previous: Value) -> list[Value]:
        with b.loop(gap := b.add(b.div(previous, 3), 1), count) as loop:
            insert(loop.index, gap)
        return [gap]

    b.repeat([count], lambda gap: b.compare("sgt", gap, 1), sweep)


def _last_below(b: Builder, numbers: Value, count: Value, limit: Value) -> Value:
    """Finds the greatest of the sorted numbers that is below the limit, or else the least of them."""

    def halve(first: Value, length: Value) -> list[Value]:
        middle = b.add(first, half := b.div(length, 2))
        return [b.select(b.compare("slt", b.load(numbers, [middle]), limit), middle, first), b.sub(length, half)]

    first, _ = b.repeat([b.index(0), count], lambda _, length: b.compare("sgt", length, 1), halve)
    return b.load(numbers, [first])
