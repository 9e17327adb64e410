"""Counts epochs, logs the atomics that order them, and says whether one happens before the current one."""

from lowtide.backend.support.writer import Functions
from lowtide.dialects import types
from lowtide.frontends.triton.checking.monitor.writer import MonitorBuilder, State, function, negated
from lowtide.rewrite.terms import Term
from lowtide.runtime.checked import layout
from lowtide.runtime.checked.layout import Event, Failure, Monitor, Request

NEW_EPOCH, LOG, IS_UNORDERED = "lowtide.new_epoch", "lowtide.log", "lowtide.is_unordered"
SPINS_PER_TURN = 16
"""A program lets others run after this many iterations of loops that read what others may write."""


def _ask(b: MonitorBuilder, m: State, request: Request) -> None:
    b.invoke(b.pointer(m[Monitor.CALLBACK].value), int(request))
    if request in (Request.EMPTY_LOG, Request.UPDATE_CLOCK):
        m[Monitor.LOG_COUNT] = 0


def current_program(b: MonitorBuilder, m: State) -> Term:
    return b.read(m[Monitor.OWNERS] + (m[Monitor.EPOCH] - 1) * 4, types.i32).cast(types.index)


def _new_epoch(b: MonitorBuilder, m: State, program: Term) -> None:
    epoch = m[Monitor.EPOCH]
    is_left = epoch < m[Monitor.MAX_EPOCHS] - 1
    m.fail_if(negated(is_left), Failure.OUT_OF_EPOCHS)
    with b.when(is_left.value):
        b.write(m[Monitor.OWNERS] + epoch * 4, program.cast(types.i32))
        m[Monitor.NOW] = m[Monitor.FIRST] + (epoch << m[Monitor.SHIFT])
        m[Monitor.EPOCH] = epoch + 1


def _take_turn(b: MonitorBuilder, m: State, program: Term, *, is_resumed: bool) -> None:
    b.invoke(NEW_EPOCH, m.address, program)
    m[Monitor.OWN] = m[Monitor.ORDERED] = m[Monitor.NOW]
    m[Monitor.HAS_ACQUIRED] = m[Monitor.CLOCK_IS_STALE] = is_resumed


def _begin(b: MonitorBuilder, m: State, program: Term) -> Term:
    """Begins a program, unless another thread did so while this one waited."""
    is_next = m[Monitor.NEXT_PROGRAM].equals(program)
    with b.when(is_next.value):
        m[Monitor.NEXT_PROGRAM] = program + 1
        m[Monitor.SPINS] = 0
        _take_turn(b, m, program, is_resumed=False)
    return is_next.choose(m.may_go_on(), 0)


def _end_turn(b: MonitorBuilder, m: State, request: Request) -> None:
    program, spins = current_program(b, m), m[Monitor.SPINS]
    b.invoke(LOG, m.address, int(Event.WAIT), 0)
    m[Monitor.WAITING] += 1
    _ask(b, m, request)
    m[Monitor.WAITING] -= 1
    m[Monitor.SPINS] = spins
    _take_turn(b, m, program, is_resumed=True)


def _give_way(b: MonitorBuilder, m: State) -> None:
    """Lets the waiting programs run before a release.

    One that is still leaving a barrier would otherwise acquire this arrival at the next, which would hide their races.
    """
    with b.when(((m[Monitor.WAITING] > 0) & (m[Monitor.HAS_ACQUIRED] > 0)).value):
        _end_turn(b, m, Request.RUN_THOSE_WAITING)


def _wait(b: MonitorBuilder, m: State) -> None:
    m[Monitor.SPINS] += 1
    with b.when((m[Monitor.SPINS] >= SPINS_PER_TURN).value):
        _end_turn(b, m, Request.RUN_OTHERS)
        m[Monitor.SPINS] = 0


def _log(b: MonitorBuilder, m: State, event: Term, address: Term) -> None:
    with b.when(m[Monitor.LOG_COUNT].equals(layout.LOG_CAPACITY).value):
        _ask(b, m, Request.EMPTY_LOG)
    entry = m[Monitor.LOG] + m[Monitor.LOG_COUNT] * 24
    for n, word in enumerate((m[Monitor.EPOCH] - 1, event, address)):
        b.write(entry + 8 * n, word)
    m[Monitor.LOG_COUNT] += 1


def _is_unordered(b: MonitorBuilder, m: State, stamp: Term) -> Term:
    """Returns whether a stamp is another program's, from an epoch that does not happen before the current one."""
    is_foreign = (stamp >= m[Monitor.FIRST]) & (stamp < m[Monitor.OWN])

    def by_clock() -> Term:
        with b.when((m[Monitor.CLOCK_IS_STALE] > 0).value):
            _ask(b, m, Request.UPDATE_CLOCK)
            m[Monitor.CLOCK_IS_STALE] = 0
        epoch = (stamp - m[Monitor.FIRST]) >> m[Monitor.SHIFT]
        byte = b.read(m[Monitor.CLOCK] + (epoch >> 3), types.i8).cast(types.index, signed=False)
        is_unordered = (byte >> (epoch & 7) & 1).equals(0)
        m[Monitor.ORDERED] = is_unordered.choose(m[Monitor.ORDERED], m[Monitor.FIRST] + (epoch << m[Monitor.SHIFT]))
        return is_unordered

    may_be_ordered = is_foreign & (m[Monitor.HAS_ACQUIRED] > 0)
    return b.term(b.branch(may_be_ordered.value, lambda: [by_clock().value], lambda: [is_foreign.value])[0])


FUNCTIONS: Functions = {
    NEW_EPOCH: function(_new_epoch, 1),
    LOG: function(_log, 2),
    IS_UNORDERED: function(_is_unordered, 1),
    layout.BEGIN: function(_begin, 1),
    layout.GIVE_WAY: function(_give_way, 0),
    layout.WAIT: function(_wait, 0),
}
