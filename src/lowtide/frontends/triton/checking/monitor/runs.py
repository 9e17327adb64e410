"""Cuts an access into contiguous runs of bytes, and tests those of a write against the view that was passed."""

from collections.abc import Sequence

from lowtide.backend.support.writer import POINTER, Functions
from lowtide.dialects import types
from lowtide.frontends.triton.checking.monitor.writer import MonitorBuilder, Record, State, function, negated, untagged
from lowtide.rewrite.terms import Term
from lowtide.runtime.checked import layout
from lowtide.runtime.checked.layout import Argument, Failure, Monitor

LANES = 8


def _append(b: MonitorBuilder, m: State, tagged: Term, size: Term) -> None:
    """Adds a run, or lengthens the last one if this follows it."""
    count = m[Monitor.RUN_COUNT]
    last = m[Monitor.RUNS] + (count - 1).at_least(0) * 16
    start, length = b.read(last), b.read(last + 8)
    follows = (count > 0) & (start + length).equals(tagged)
    count = follows.choose(count, count + 1)
    run = m[Monitor.RUNS] + (count - 1) * 16
    b.write(run, follows.choose(start, tagged))
    b.write(run + 8, follows.choose(length + size, size))
    m[Monitor.RUN_COUNT] = count


def _strided(b: MonitorBuilder, m: State, tagged: Term, size: Term, *axes: Term) -> None:
    """Takes each axis as a count and a step in bytes. Whichever is contiguous becomes the runs."""
    m[Monitor.RUN_COUNT] = 0
    counts, steps, length = [], axes[1::2], size
    for count, step in zip(axes[::2], steps):
        is_run = step.equals(length) & (count > 0)
        length = is_run.choose(length * count, length)
        counts.append((is_run | step.equals(0)).choose(count.at_most(1), count))
    with b.loops([count.value for count in reversed(counts)]) as indices:
        for index, step in zip(reversed(indices), steps):
            tagged += b.term(index) * step
        _append(b, m, tagged, length)


def _listed(b: MonitorBuilder, m: State, addresses: Term, size: Term, count: Term) -> None:
    """Takes a tagged address for each element, or 0 for one that is masked off."""
    m[Monitor.RUN_COUNT] = 0
    vector = types.vector(LANES, types.index)
    offsets = b.term(b.value("vector.step", [], vector)) * size

    def step(at: Term) -> Sequence[Term]:
        first = b.read(addresses + at * 8)

        def is_contiguous() -> Term:
            matches = b.read(addresses + at * 8, vector).equals(first.equals(0).choose(0, offsets + first))
            return b.term(b.value("vector.reduction", [matches.value], types.i1, kind="and"))

        (is_run,) = b.branch((at + LANES <= count).value, lambda: [is_contiguous().value], lambda: [b.zero(types.i1)])
        elements = b.term(is_run).choose(b.term(LANES), 1)
        with b.when(negated(first.equals(0)).value):
            _append(b, m, first, elements * size)
        return [at + elements]

    b.loop_while([0], lambda at: at < count, step)


def _room(b: MonitorBuilder, argument: Record, address: Term) -> Term:
    """Returns how many bytes of a row of the view there are from an address on, which is not positive outside it."""
    offset = address - argument[Argument.VIEW]
    with b.loop(0, argument[Argument.LEVEL_COUNT].value, 1, [offset.value]) as loop:
        level, rest = argument.address + b.term(loop.index) * 16 + int(Argument.LEVELS), b.term(loop.carried[0])
        step, count = b.read(level), b.read(level + 8)
        loop.next = [(rest - rest.apply("arith.divui", step).apply("arith.minui", count - 1) * step).value]
    return (offset < 0).choose(0, argument[Argument.ROW] - b.term(loop.results[0]))


def _prepare(b: MonitorBuilder, m: State, watch: Term) -> Term:
    with m.each_run() as (tagged, size, saved):
        argument = m.argument(tagged)

        def next_row(done: Term) -> Sequence[Term]:
            room = _room(b, argument, untagged(tagged) + done)
            m.fail_if(room <= 0, Failure.OUTSIDE_VIEW, tagged + done, m[Monitor.NOW] + (watch << layout.KIND_BITS))
            return [(room <= 0).choose(size, done + room)]

        with b.when((argument[Argument.VIEW] > 0).value):
            b.loop_while([0], lambda done: done < size, next_row)
        with b.when((argument[Argument.WRITERS] > 0).value):
            b.call("memcpy", b.pointer(saved.value), b.pointer(untagged(tagged).value), size.value, results=[POINTER])
    return m.may_go_on()


FUNCTIONS: Functions = {
    layout.STRIDED: function(_strided, 2 + 2 * layout.STRIDED_AXES),
    layout.LISTED: function(_listed, 3),
    layout.PREPARE: function(_prepare, 1),
}
