"""Finds races. Each cell of shadow memory has the stamps of its last writer and of one reader.

Two accesses race if they are from different programs, one changes the cell, one is not atomic, and neither happens
before the other. A write that leaves the value as it was cannot disturb anyone, so it is stamped as a reader.

One reader is enough where nothing orders programs: they run in turn, so a write races with some earlier reader exactly
if it races with the first. Otherwise a reader stays until one comes that it happens before. That can miss a race, but
every report is of two accesses that were really made.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from lowtide.backend.support.writer import Functions
from lowtide.dialects import types
from lowtide.dialects.core import Type, Value
from lowtide.frontends.triton.checking.monitor.epochs import IS_UNORDERED, LOG, NEW_EPOCH, current_program
from lowtide.frontends.triton.checking.monitor.writer import MonitorBuilder, State, function, has, negated, untagged
from lowtide.rewrite.terms import Term
from lowtide.runtime.checked import layout
from lowtide.runtime.checked.layout import STAMP_SIZE, Access, Argument, Event, Failure, Monitor

STAMP_CELL = "lowtide.stamp_cell"
WIDTHS = (16, 4, 1)
_ATOMIC_WRITE = Access.ATOMIC | Access.WRITES


def _unchanged_stamp(stamp: Term, access: Term) -> Term:
    """Returns the stamp for a cell that an access left as it was. Such an atomic has only read."""
    return has(access, Access.ATOMIC).choose(stamp & ~int(Access.WRITES), stamp)


def _stamp_cell(
    b: MonitorBuilder, m: State, tagged: Term, writers: Term, readers: Term, stamp: Term, access: Term, change: Term
) -> None:
    """Applies the whole rule to one cell."""
    writer, reader = (b.read(each, types.i32).cast(types.index, signed=False) for each in (writers, readers))
    writer_is_unordered, reader_is_unordered = (
        b.invoke(IS_UNORDERED, m.address, each, results=[types.i1])[0] for each in (writer, reader)
    )
    changes, is_atomic = change > 0, has(access, Access.ATOMIC)
    rewrites = negated(changes | is_atomic) & has(access, Access.WRITES)

    def clashes(other: Term) -> Term:
        return negated(is_atomic & has(other, Access.ATOMIC))

    # After storing the same value itself, a program reads that value whichever store came last.
    has_rewritten = (reader & int(_ATOMIC_WRITE)).equals(int(Access.WRITES)) & negated(reader_is_unordered)
    is_excused = negated(changes) & (rewrites | has_rewritten & (reader > writer))
    m.fail_if(writer_is_unordered & clashes(writer) & negated(is_excused), Failure.RACE, tagged, stamp, writer)
    matters = changes | has(reader, _ATOMIC_WRITE) & negated(rewrites)
    m.fail_if(reader_is_unordered & clashes(reader) & matters, Failure.RACE, tagged, stamp, reader)

    # Atomic updates that nothing orders are all writers, so the reader's place holds one more. A program that has
    # seen their result comes after them at this cell.
    after_change = has(access, Access.OBSERVES).choose(
        has(reader, _ATOMIC_WRITE).choose(0, reader), writer_is_unordered.choose(writer, reader)
    )
    outranks = reader_is_unordered & (is_atomic | negated(has(reader, Access.ATOMIC)))
    stays = writer_is_unordered.choose(negated(rewrites) & (is_excused | outranks), outranks)
    after_read = stays.choose(reader, _unchanged_stamp(stamp, access))
    b.write(writers, changes.choose(stamp, writer).cast(types.i32))
    b.write(readers, changes.choose(after_change, after_read).cast(types.i32))


@dataclass(frozen=True)
class _Run:
    b: MonitorBuilder
    m: State
    tagged: Term
    saved: Term
    shift: Term
    writers: Term
    readers: Term
    stamp: Term
    access: Term

    def changes(self, at: Term, width: int) -> Term:
        """Returns which of some cells differ from what was saved."""
        b, offset = self.b, at << self.shift

        def compare(shift: int) -> Sequence[Value]:
            def differs() -> list[Value]:
                type = _lanes(width, types.integer(8 << shift))
                old, new = (b.read(start + offset, type) for start in (self.saved, untagged(self.tagged)))
                return [old.compare("ne", new).value]

            if shift == 3:
                return differs()
            return b.branch(self.shift.equals(shift).value, differs, lambda: compare(shift + 1))

        return b.term(compare(0)[0])

    def stamp_each(self, at: Term, width: int, *, writes: bool) -> list[Value]:
        b = self.b
        with b.loops([width]) as (lane,):
            cell = at + b.term(lane)
            change = self.changes(cell, 1).cast(types.index, signed=False) if writes else 0
            places = (
                self.tagged + (cell << self.shift),
                *(x + cell * STAMP_SIZE for x in (self.writers, self.readers)),
            )
            b.invoke(STAMP_CELL, self.m.address, *places, self.stamp, self.access, change)
        return []

    def stamp_all(self, at: Term, width: int, *, writes: bool) -> None:
        """Stamps some cells at once if no other program has touched them in a way that could matter."""
        b, m, type = self.b, self.m, _lanes(width, types.i32)
        writers, readers = self.writers + at * STAMP_SIZE, self.readers + at * STAMP_SIZE
        writer, reader = b.read(writers, type), b.read(readers, type)

        def narrow(word: Term) -> Term:
            return b.term(b.spread(word.cast(types.i32).value, type))

        def is_suspect(stamp: Term) -> Term:
            first, per_epoch = m[Monitor.FIRST], b.term(1) << m[Monitor.SHIFT]
            is_foreign = (stamp - narrow(first)).compare("ult", narrow(m[Monitor.OWN] - first))
            return is_foreign & (stamp - narrow(m[Monitor.ORDERED])).compare("uge", narrow(per_epoch))

        reader_is_suspect = in_the_way = is_suspect(reader)
        if not writes:
            in_the_way &= has(reader, Access.ATOMIC) | (m[Monitor.HAS_ACQUIRED] > 0)

        def at_once() -> list[Value]:
            own = narrow(_unchanged_stamp(self.stamp, self.access))
            if not writes:
                b.write(readers, reader_is_suspect.choose(reader, own))
                return []
            changes = self.changes(at, width)
            with b.when(_any(b, changes)):
                b.write(writers, changes.choose(narrow(self.stamp), writer))
            with b.when(_any(b, negated(changes))):
                b.write(readers, changes.choose(reader, own))
            return []

        b.branch(_any(b, is_suspect(writer) | in_the_way), lambda: self.stamp_each(at, width, writes=writes), at_once)

    def sweep(self, cells: Term, *, writes: bool) -> list[Value]:
        b, done = self.b, self.b.term(0)
        for width in WIDTHS:
            end = cells & -width
            with b.loop(done.value, end.value, width) as loop:
                self.stamp_all(b.term(loop.index), width, writes=writes)
            done = end
        return []


def _lanes(width: int, element: Type) -> Type:
    return element if width == 1 else types.vector(width, element)


def _any(b: MonitorBuilder, conditions: Term) -> Value:
    if not types.is_vector(conditions.type):
        return conditions.value
    return b.value("vector.reduction", [conditions.value], types.i1, kind="or")


def _log_each(b: MonitorBuilder, m: State, event: Event, size: Term) -> None:
    with m.each_run() as (tagged, length, _), b.loop(0, length.value, size.value) as loop:
        b.invoke(LOG, m.address, int(event), untagged(tagged) + b.term(loop.index))


def _has_changed(b: MonitorBuilder, m: State) -> Term:
    """Returns whether the current write may have changed memory. Nobody can rely on one that did not."""
    found = b.term(b.address(b.on_stack(8)))
    b.write(found, 0)
    with m.each_run() as (tagged, size, saved):

        def differs() -> list[Value]:
            pointers = (b.pointer(each.value) for each in (saved, untagged(tagged)))
            return [b.is_set(b.call("memcmp", *pointers, size.value, results=[types.i32])[0])]

        is_saved = m.argument(tagged)[Argument.WRITERS] > 0
        with b.when(b.branch(is_saved.value, differs, lambda: [b.constant(1, types.i1)])[0]):
            b.write(found, 1)
    return b.read(found) > 0


def _release(b: MonitorBuilder, m: State, size: Term) -> None:
    with b.when(_has_changed(b, m).value):
        _log_each(b, m, Event.RELEASE, size)
        b.invoke(NEW_EPOCH, m.address, current_program(b, m))


def _record(b: MonitorBuilder, m: State, watch: Term, access: Term, size: Term) -> Term:
    with b.when(has(access, Access.ACQUIRES).value):
        _log_each(b, m, Event.ACQUIRE, size)
        m[Monitor.HAS_ACQUIRED] = m[Monitor.CLOCK_IS_STALE] = 1
    stamp = m[Monitor.NOW] + (watch << layout.KIND_BITS) + (access & int(_ATOMIC_WRITE))
    with m.each_run() as (tagged, length, saved):
        argument = m.argument(tagged)
        with b.when((argument[Argument.WRITERS] > 0).value):
            shift = argument[Argument.CELL_SHIFT]
            first = ((untagged(tagged) - argument[Argument.START]) >> shift) * STAMP_SIZE
            writers, readers = argument[Argument.WRITERS] + first, argument[Argument.READERS] + first
            run, cells = _Run(b, m, tagged, saved, shift, writers, readers, stamp, access), length >> shift
            writes = has(access, Access.WRITES).value
            b.branch(writes, lambda: run.sweep(cells, writes=True), lambda: run.sweep(cells, writes=False))
    with b.when(has(access, Access.RELEASES).value):
        b.invoke("lowtide.release", m.address, size)
    return m.may_go_on()


FUNCTIONS: Functions = {
    STAMP_CELL: function(_stamp_cell, 6),
    "lowtide.release": function(_release, 1),
    layout.RECORD: function(_record, 3),
}
