"""Runs a grid on threads.

Each thread has a share of consecutive programs, which keeps its data in its own cache from launch to
launch. It claims them in ascending order, in shrinking chunks, and then helps with the other shares,
lowest first. So the lowest unfinished program is always running, and a program may wait for lower ones.

The threads come from OpenMP or from `workers`, as the frame says.
"""

import signal
from collections.abc import Sequence

from lowtide.backend.support.workers import run_on_workers
from lowtide.backend.support.writer import POINTER, WORD, Functions, SupportBuilder
from lowtide.dialects import types
from lowtide.dialects.core import Value
from lowtide.runtime.abi import ABANDONED, INTERRUPTED, NEVER, SHORT_OF_THREADS, Arena, Frame


def _share_start(b: SupportBuilder, frame: Value, thread: Value) -> Value:
    programs, threads = b.get(frame, Frame.PROGRAMS), b.get(frame, Frame.THREADS)
    spare = b.min(thread, b.apply("arith.remsi", programs, threads))
    return b.add(b.mul(thread, b.div(programs, threads)), spare)


def _interruptible(b: SupportBuilder) -> Value:
    """Returns the global that holds the first arena of the launch that Ctrl-C stops, which is always the main
    thread's.
    """
    return b.variable("interruptible")


def _take_part(b: SupportBuilder, frame: Value, thread: Value) -> list[Value]:
    own, first = b.arena(frame, thread), b.arena(frame, 0)
    own_frame = b.field(frame, b.mul(thread, b.get(frame, Frame.STRIDE)))
    with b.loop(-1, b.get(frame, Frame.THREADS)) as shares:
        share = b.select(b.compare("slt", shares.index, 0), thread, shares.index)
        owner, end = b.arena(frame, share), _share_start(b, frame, b.add(share, 1))

        def unclaimed() -> Value:
            stop = b.min(end, b.get(first, Arena.STOP, ordering="monotonic"))
            return b.sub(stop, b.get(owner, Arena.NEXT, ordering="monotonic"))

        def claim() -> list[Value]:
            chunk = b.max(b.div(unclaimed(), 4), b.get(frame, Frame.GRAIN))
            begin = b.update(owner, Arena.NEXT, "add", chunk)
            status = b.run_programs(own_frame, own, b.min(begin, end), b.min(b.add(begin, chunk), end))
            with b.when(b.compare("sgt", status, 0)):
                b.set(own, Arena.STATUS, status)
                b.update(first, Arena.STOP, "min", b.get(own, Arena.PROGRAM))
            return []

        b.repeat(
            [], lambda: b.all(b.compare("sgt", unclaimed(), 0), b.compare("eq", b.get(own, Arena.STATUS), 0)), claim
        )
    return []


def _openmp_thread(b: SupportBuilder, frame: Value) -> list[Value]:
    (thread,) = b.call(b.get(frame, Frame.OMP_THREAD_NUMBER, POINTER), results=[types.i32])
    with b.when(b.compare("slt", b.index(thread), b.get(frame, Frame.THREADS))):
        b.call("lowtide.take_part", frame, b.index(thread))
    return []


def _interrupt(b: SupportBuilder, signal_number: Value) -> list[Value]:
    b.set(b.get(_interruptible(b), 0, POINTER), Arena.STOP, INTERRUPTED, "monotonic")
    return []


def _launch(b: SupportBuilder, frame: Value) -> list[Value]:
    """Runs a grid, and returns 0 if all went well.

    Otherwise the arenas of the threads that failed hold their reports.
    """
    first, threads = b.arena(frame, 0), b.get(frame, Frame.THREADS)
    with b.loop(0, threads) as loop:
        b.set(b.arena(frame, loop.index), Arena.STATUS, 0)
        b.set(b.arena(frame, loop.index), Arena.HAS_RUN, 0)
        b.set(b.arena(frame, loop.index), Arena.NEXT, _share_start(b, frame, loop.index))
    b.set(first, Arena.STOP, NEVER)
    is_interruptible = b.compare("ne", b.get(frame, Frame.INTERRUPTIBLE), 0)
    sigint, saved = b.constant(signal.SIGINT, types.i32), b.field(first, Arena.SAVED_HANDLER)
    with b.when(is_interruptible):
        b.set(_interruptible(b), 0, first)
        action = b.variable("on_interrupt", Arena.SCRATCH - Arena.SAVED_HANDLER)
        b.set(action, 0, b.function("lowtide.interrupt"))  # The handler comes first; the mask and the flags stay empty.
        b.call("sigaction", sigint, action, saved)
    is_alone = b.compare("eq", threads, 1)
    status = b.run_programs(frame, first, 0, b.select(is_alone, b.get(frame, Frame.PROGRAMS), 0))
    b.set(first, Arena.STATUS, status)

    def openmp() -> list[Value]:
        task, whole_team = b.function("lowtide.openmp_thread"), b.zero(types.i32)
        b.call(b.get(frame, Frame.GOMP_PARALLEL, POINTER), task, frame, whole_team, b.zero(types.i32))
        return [status]

    def on_threads() -> Sequence[Value]:
        has_openmp = b.is_set(b.get(frame, Frame.GOMP_PARALLEL))
        return b.branch(has_openmp, openmp, lambda: [b.select(run_on_workers(b, frame), status, SHORT_OF_THREADS)])

    (outcome,) = b.branch(b.all(b.negate(is_alone), b.compare("eq", status, 0)), on_threads, lambda: [status])
    with b.when(is_interruptible):
        b.call("sigaction", sigint, saved, b.zero(POINTER))
    return [b.select(b.compare("eq", b.get(first, Arena.STOP), NEVER), outcome, ABANDONED)]


FUNCTIONS: Functions = {
    "lowtide.take_part": (_take_part, [POINTER, WORD]),
    "lowtide.openmp_thread": (_openmp_thread, [POINTER]),
    "lowtide.interrupt": (_interrupt, [types.i32]),
    "lowtide_launch": (_launch, [POINTER]),
}
