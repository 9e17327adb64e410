"""Lowtide's own threads, which wait for launches. One launch has them at a time; another runs alone meanwhile.

The pool's lock holds the id of the process that took it, and which launch it is for. So a forked child, which has none
of its parent's threads, finds the lock free and starts threads of its own.

A program should not notice them. They take none of its signals, and round as the thread that they work for does. They
stop when such a thread ends, so that they keep no process alive, and when their library is unloaded. A signal handler
may jump out of a launch at any instruction, so the launching thread holds no lock but the pool's.
"""

import signal
from collections.abc import Callable

from lowtide.backend.support import memory
from lowtide.backend.support.writer import POINTER, WORD, Functions, SupportBuilder
from lowtide.dialects import types
from lowtide.dialects.core import Value
from lowtide.runtime.abi import BUSY, INTERRUPTED, QUIT, Arena, Frame, Pool, Worker
from lowtide.settings import MAX_THREADS

SPINS = 4096
"""The number of spins for which an idle worker stays awake, which take about 100 microseconds."""
_UNBLOCKED = (signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGSYS, 32, 33)
"""The signals that go to the thread that caused them, and the two that the C library sends among its own threads."""
_FUTEX_WAIT, _FUTEX_WAKE = 128, 129
_PROCESS_BITS = 22
_RECORDS = MAX_THREADS * Worker.SIZE


def _spin(b: SupportBuilder, is_waiting: Callable[[], Value]) -> None:
    """Spins while a condition holds, for at most `SPINS` turns."""

    def pause(turn: Value) -> list[Value]:
        hint = [] if b.target.is_x86 else [b.constant(1, types.i32)]
        b.call("llvm.x86.sse2.pause" if b.target.is_x86 else "llvm.aarch64.hint", *hint)
        return [b.add(turn, 1)]

    b.repeat([b.index(0)], lambda turn: b.all(b.compare("slt", turn, SPINS), is_waiting()), pause)


def _job(b: SupportBuilder, worker: Value) -> Value:
    return b.get(worker, Worker.JOB, ordering="seq_cst")


def _record(b: SupportBuilder, number: Value) -> Value:
    return b.field(b.get(_pool(b), Pool.WORKERS, POINTER), b.mul(number, Worker.SIZE))


def _save_float_mode(b: SupportBuilder, worker: Value) -> None:
    if b.target.is_x86:
        b.call("llvm.x86.sse.stmxcsr", b.field(worker, Worker.FLOAT_MODE))
    else:
        b.set(worker, Worker.FLOAT_MODE, b.call("llvm.aarch64.get.fpcr", results=[WORD])[0])


def _take_float_mode(b: SupportBuilder, worker: Value) -> None:
    if b.target.is_x86:
        b.call("llvm.x86.sse.ldmxcsr", b.field(worker, Worker.FLOAT_MODE))
    else:
        b.call("llvm.aarch64.set.fpcr", b.get(worker, Worker.FLOAT_MODE))


def _serve(b: SupportBuilder, worker: Value) -> list[Value]:
    def is_idle() -> Value:
        return b.compare("eq", _job(b, worker), 0)

    def serve() -> list[Value]:
        _spin(b, is_idle)
        with b.when(is_idle()):
            seen = b.get(worker, Worker.WAKE_UPS, ordering="seq_cst")
            b.set(worker, Worker.ASLEEP, 1, "seq_cst")
            with b.when(is_idle()):
                b.system("futex", b.field(worker, Worker.WAKE_UPS), _FUTEX_WAIT, seen)
            b.set(worker, Worker.ASLEEP, 0, "seq_cst")
        job = _job(b, worker)
        with b.when(b.compare("ugt", job, QUIT)), b.when(b.swap(worker, Worker.JOB, job, BUSY)):
            _take_float_mode(b, worker)
            b.call("lowtide.take_part", b.pointer(job), b.get(worker, Worker.NUMBER))
            b.set(worker, Worker.JOB, 0, "release")
        return []

    b.repeat([], lambda: b.compare("ne", _job(b, worker), QUIT), serve)
    return []


def _start(b: SupportBuilder, process: Value, wanted: Value) -> None:
    """Starts workers until there are as many as wanted, or the system refuses one."""
    pool = _pool(b)

    def start_one(_: Value) -> list[Value]:
        number = b.get(pool, Pool.STARTED)
        worker = _record(b, number)
        for field, value in ((Worker.JOB, 0), (Worker.ASLEEP, 0), (Worker.NUMBER, b.add(number, 1))):
            b.set(worker, field, value)
        arguments = b.field(worker, Worker.HANDLE), b.zero(POINTER), b.function("lowtide.serve"), worker
        has_started = b.compare("eq", b.call("pthread_create", *arguments, results=[types.i32])[0], 0)
        b.set(pool, Pool.STARTED, b.add(number, b.cast(has_started, WORD, signed=False)))
        return [has_started]

    def needs_more(may_try: Value) -> Value:
        return b.all(may_try, b.compare("slt", b.get(pool, Pool.STARTED), wanted))

    b.set(pool, Pool.STARTED, _started(b, process))
    b.set(pool, Pool.PROCESS, process)
    with b.when(b.negate(b.is_set(b.get(pool, Pool.WORKERS)))):
        key = b.field(pool, Pool.KEY), b.function("lowtide.stop")
        with b.when(b.compare("eq", b.call("pthread_key_create", *key, results=[types.i32])[0], 0)):
            b.set(pool, Pool.WORKERS, memory.record(b, _RECORDS))
    b.repeat([b.is_set(b.get(pool, Pool.WORKERS))], needs_more, start_one)


def _ensure_workers(b: SupportBuilder, process: Value, wanted: Value) -> Value:
    """Returns how many of the wanted workers there are. They inherit the signals that are blocked while they start."""
    with b.when(b.compare("slt", _started(b, process), wanted)):
        blocked, saved = b.on_stack(8), b.on_stack(8)
        b.set(blocked, 0, ~sum(1 << (each - 1) for each in _UNBLOCKED))
        b.system("rt_sigprocmask", signal.SIG_BLOCK, blocked, saved, 8)
        _start(b, process, wanted)
        b.system("rt_sigprocmask", signal.SIG_SETMASK, saved, 0, 8)
    with b.when(b.is_set(helpers := b.min(_started(b, process), wanted))):
        b.call("pthread_setspecific", b.get(_pool(b), Pool.KEY, types.i32), _pool(b))
    return helpers


def _offer(b: SupportBuilder, worker: Value, job: Value) -> None:
    b.set(worker, Worker.JOB, job, "seq_cst")
    with b.when(b.is_set(b.get(worker, Worker.ASLEEP, ordering="seq_cst"))):
        b.update(worker, Worker.WAKE_UPS, "add", b.index(1), "seq_cst")
        b.system("futex", b.field(worker, Worker.WAKE_UPS), _FUTEX_WAKE, 1)


def _yield(b: SupportBuilder) -> list[Value]:
    b.system("sched_yield")
    return []


def _wait_for(b: SupportBuilder, frame: Value, helpers: Value) -> None:
    """Waits for the workers to finish a launch, and withdraws it from those that have not started, as no work
    is left.
    """
    with b.loop(0, helpers) as loop:
        worker = _record(b, loop.index)
        b.swap(worker, Worker.JOB, b.address(frame), 0)

        def is_busy() -> Value:
            return b.is_set(_job(b, worker))

        _spin(b, is_busy)
        b.repeat([], is_busy, lambda: _yield(b))


def _share(b: SupportBuilder, frame: Value, helpers: Value) -> None:
    with b.loop(0, helpers) as loop:
        _save_float_mode(b, worker := _record(b, loop.index))
        _offer(b, worker, b.address(frame))
    b.call("lowtide.take_part", frame, b.index(0))
    _wait_for(b, frame, helpers)


def _pool(b: SupportBuilder) -> Value:
    return b.variable("pool", Pool.SIZE)


def _started(b: SupportBuilder, process: Value) -> Value:
    """Returns how many workers there are in this process."""
    return b.select(b.compare("eq", b.get(_pool(b), Pool.PROCESS), process), b.get(_pool(b), Pool.STARTED), 0)


def _lock_value(b: SupportBuilder, process: Value, frame: Value) -> Value:
    """Returns the value that the lock holds during a launch. In a linked program, each frame has a page of its own."""
    return b.add(b.apply("arith.shli", b.apply("arith.shrui", b.address(frame), 12), _PROCESS_BITS), process)


def _try_lock(b: SupportBuilder, process: Value, frame: Value) -> list[Value]:
    holder, ticket = b.get(_pool(b), Pool.LOCK, ordering="monotonic"), _lock_value(b, process, frame)
    is_free = b.compare("ne", b.apply("arith.andi", holder, (1 << _PROCESS_BITS) - 1), process)
    return [*b.branch(is_free, lambda: [b.swap(_pool(b), Pool.LOCK, holder, ticket)], lambda: [is_free])]


def _stop(b: SupportBuilder, unused: Value) -> list[Value]:
    """Stops the workers, unless a launch has them, whose own thread will then do so.

    The next launch starts new ones.
    """
    pool, process = _pool(b), b.system("getpid")
    with b.when(_try_lock(b, process, b.zero(POINTER))[0]):
        with b.when(b.is_set(records := b.get(pool, Pool.WORKERS, POINTER))):
            with b.loop(0, _started(b, process)) as loop:
                _offer(b, worker := _record(b, loop.index), b.index(QUIT))
                b.call("pthread_join", b.get(worker, Worker.HANDLE), b.zero(POINTER))
            b.call("pthread_key_delete", b.get(pool, Pool.KEY, types.i32))
            memory.free(b, records, _RECORDS)
            b.set(pool, Pool.WORKERS, 0)
            b.set(pool, Pool.STARTED, 0)
        b.set(pool, Pool.LOCK, 0, "release")
    return []


def _cancel_launch(b: SupportBuilder, frame: Value) -> list[Value]:
    """Ends a launch that its thread is jumping out of. On return, no worker will touch the program's memory again."""
    process = b.system("getpid")
    with b.when(b.compare("eq", b.get(_pool(b), Pool.LOCK, ordering="monotonic"), _lock_value(b, process, frame))):
        b.set(b.arena(frame, 0), Arena.STOP, INTERRUPTED, "monotonic")
        _wait_for(b, frame, _started(b, process))
        b.set(_pool(b), Pool.LOCK, 0, "release")
    return []


def run_on_workers(b: SupportBuilder, frame: Value) -> Value:
    """Runs a launch on the workers and returns whether it ran. Only a cooperative launch can fail to."""
    process = b.system("getpid")
    wanted, together = b.sub(b.get(frame, Frame.THREADS), 1), b.is_set(b.get(frame, Frame.TOGETHER))

    def must_wait(is_locked: Value) -> Value:
        return b.all(together, b.negate(is_locked))

    def again(_: Value) -> list[Value]:
        return [*_yield(b), *_try_lock(b, process, frame)]

    with b.if_jumped_over("lowtide.recall", frame):
        (is_locked,) = b.repeat(_try_lock(b, process, frame), must_wait, again)
        most = b.min(wanted, MAX_THREADS - 1)
        (helpers,) = b.branch(is_locked, lambda: [_ensure_workers(b, process, most)], lambda: [b.index(0)])
        can_run = b.negate(b.all(together, b.compare("slt", helpers, wanted)))
        with b.when(can_run):
            _share(b, frame, helpers)
        with b.when(is_locked):
            b.set(_pool(b), Pool.LOCK, 0, "release")
    return can_run


FUNCTIONS: Functions = {
    "lowtide.serve": (_serve, [POINTER]),
    "lowtide.stop": (_stop, [POINTER]),
    "lowtide.recall": (_cancel_launch, [POINTER]),
}
