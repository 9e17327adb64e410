"""Lowtide's own threads, which wait for launches. One launch has them at a time; another runs alone meanwhile.

The pool's lock holds the id of the process that took it. So a forked child, which has none of its parent's
threads, finds the lock free and starts threads of its own.

A program should not notice them. They take none of its signals, and round as the thread that they work for does. They
stop when such a thread ends, so that they keep no process alive, and when their library is unloaded.
"""

import signal
from collections.abc import Callable

from lowtide.backend.support.writer import POINTER, WORD, Functions, Writer
from lowtide.dialects import types
from lowtide.dialects.core import Value
from lowtide.runtime.abi import BUSY, QUIT, Frame, Pool, Worker
from lowtide.settings import MAX_THREADS

SPINS = 4096
"""How long an idle worker stays awake: about 100 microseconds."""
_FAULTS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL)
"""The signals that go to the thread that caused them."""


def _spin(b: Writer, is_waiting: Callable[[], Value]) -> None:
    """Wait for a while without sleeping."""

    def pause(turn: Value) -> list[Value]:
        hint = [] if b.target.is_x86 else [b.constant(1, types.i32)]
        b.call("llvm.x86.sse2.pause" if b.target.is_x86 else "llvm.aarch64.hint", *hint)
        return [b.add(turn, 1)]

    b.repeat([b.index(0)], lambda turn: b.all(b.compare("slt", turn, SPINS), is_waiting()), pause)


def _job(b: Writer, worker: Value) -> Value:
    return b.get(worker, Worker.JOB, ordering="seq_cst")


def _record(b: Writer, pool: Value, number: Value) -> Value:
    return b.field(b.get(pool, Pool.WORKERS, POINTER), b.mul(number, Worker.SIZE))


def _save_float_mode(b: Writer, worker: Value) -> None:
    if b.target.is_x86:
        b.call("llvm.x86.sse.stmxcsr", b.field(worker, Worker.FLOAT_MODE))
    else:
        b.set(worker, Worker.FLOAT_MODE, b.call("llvm.aarch64.get.fpcr", results=[WORD])[0])


def _take_float_mode(b: Writer, worker: Value) -> None:
    if b.target.is_x86:
        b.call("llvm.x86.sse.ldmxcsr", b.field(worker, Worker.FLOAT_MODE))
    else:
        b.call("llvm.aarch64.set.fpcr", b.get(worker, Worker.FLOAT_MODE))


def _serve(b: Writer, worker: Value) -> list[Value]:
    mutex = b.field(worker, Worker.MUTEX)

    def is_idle() -> Value:
        return b.compare("eq", _job(b, worker), 0)

    def serve() -> list[Value]:
        _spin(b, is_idle)
        with b.when(is_idle()):
            b.call("pthread_mutex_lock", mutex)
            b.set(worker, Worker.ASLEEP, 1, "seq_cst")
            with b.when(is_idle()):
                b.call("pthread_cond_wait", b.field(worker, Worker.CONDITION), mutex)
            b.set(worker, Worker.ASLEEP, 0, "seq_cst")
            b.call("pthread_mutex_unlock", mutex)
        job = _job(b, worker)
        with b.when(b.compare("ugt", job, QUIT)), b.when(b.swap(worker, Worker.JOB, job, BUSY)):
            _take_float_mode(b, worker)
            b.call("lowtide.take_part", b.value("llvm.inttoptr", [job], POINTER), b.get(worker, Worker.NUMBER))
            b.set(worker, Worker.JOB, 0, "release")
        return []

    b.repeat([], lambda: b.compare("ne", _job(b, worker), QUIT), serve)
    return []


def _start(b: Writer, pool: Value, wanted: Value) -> Value:
    """Gives how many of the wanted workers there are; the system may refuse some."""
    null = b.zero(POINTER)

    def start_one() -> list[Value]:
        number = b.get(pool, Pool.STARTED)
        worker = _record(b, pool, number)
        for field, value in ((Worker.JOB, 0), (Worker.ASLEEP, 0), (Worker.NUMBER, b.add(number, 1))):
            b.set(worker, field, value)
        b.call("pthread_mutex_init", b.field(worker, Worker.MUTEX), null)
        b.call("pthread_cond_init", b.field(worker, Worker.CONDITION), null)
        arguments = b.field(worker, Worker.HANDLE), null, b.function("lowtide.serve"), worker
        has_started = b.compare("eq", b.call("pthread_create", *arguments, results=[types.i32])[0], 0)
        b.set(pool, Pool.STARTED, b.add(number, b.cast(has_started, WORD, signed=False)))
        return [has_started]

    def needs_more(may_try: Value) -> Value:
        return b.all(may_try, b.compare("slt", b.get(pool, Pool.STARTED), wanted))

    with b.when(needs_more(yes := b.constant(1, types.i1))):
        blocked, saved = b.field(pool, Pool.SIGNALS), b.field(pool, Pool.SAVED_SIGNALS)
        b.call("sigfillset", blocked)
        for each in _FAULTS:
            b.call("sigdelset", blocked, b.constant(each, types.i32))
        b.call("pthread_sigmask", b.constant(signal.SIG_BLOCK, types.i32), blocked, saved)
        b.repeat([yes], needs_more, lambda _: start_one())
        b.call("pthread_sigmask", b.constant(signal.SIG_SETMASK, types.i32), saved, null)
    return b.min(b.get(pool, Pool.STARTED), wanted)


def _offer(b: Writer, worker: Value, job: Value) -> None:
    b.set(worker, Worker.JOB, job, "seq_cst")
    with b.when(b.is_set(b.get(worker, Worker.ASLEEP, ordering="seq_cst"))):
        b.call("pthread_mutex_lock", b.field(worker, Worker.MUTEX))
        b.call("pthread_cond_signal", b.field(worker, Worker.CONDITION))
        b.call("pthread_mutex_unlock", b.field(worker, Worker.MUTEX))


def _share(b: Writer, pool: Value, frame: Value, helpers: Value) -> None:
    job = b.address(frame)
    with b.loop(0, helpers) as loop:
        _save_float_mode(b, worker := _record(b, pool, loop.index))
        _offer(b, worker, job)
    b.call("lowtide.take_part", frame, b.index(0))
    with b.loop(0, helpers) as loop:
        worker = _record(b, pool, loop.index)
        b.swap(worker, Worker.JOB, job, 0)  # Take back an offer that the worker has not seen: nothing is left to do.

        def is_busy() -> Value:
            return b.is_set(_job(b, worker))

        _spin(b, is_busy)
        b.repeat([], is_busy, lambda: b.call("sched_yield"))


def _process(b: Writer) -> Value:
    return b.index(b.call("getpid", results=[types.i32])[0])


def _pool(b: Writer) -> Value:
    return b.variable("pool", Pool.SIZE)


def _try_lock(b: Writer, process: Value) -> list[Value]:
    holder = b.get(_pool(b), Pool.LOCK, ordering="monotonic")
    is_free = b.compare("ne", holder, process)
    return [*b.branch(is_free, lambda: [b.swap(_pool(b), Pool.LOCK, holder, process)], lambda: [is_free])]


def _stop(b: Writer, unused: Value) -> list[Value]:
    """If a launch has the workers, its own thread will stop them in turn. The next launch starts new ones."""
    pool, process = _pool(b), _process(b)
    with b.when(_try_lock(b, process)[0]):
        with b.when(b.is_set(records := b.get(pool, Pool.WORKERS, POINTER))):
            is_ours = b.compare("eq", b.get(pool, Pool.PROCESS), process)
            with b.loop(0, b.select(is_ours, b.get(pool, Pool.STARTED), 0)) as loop:
                _offer(b, worker := _record(b, pool, loop.index), b.index(QUIT))
                b.call("pthread_join", b.get(worker, Worker.HANDLE), b.zero(POINTER))
            b.call("pthread_key_delete", b.get(pool, Pool.KEY, types.i32))
            b.call("free", records)
            b.set(pool, Pool.WORKERS, 0)
            b.set(pool, Pool.STARTED, 0)
        b.set(pool, Pool.LOCK, 0, "release")
    return []


def run_on_workers(b: Writer, frame: Value) -> Value:
    """Gives whether the launch ran. Only one whose programs must run together can fail to."""
    pool, process = _pool(b), _process(b)
    wanted, together = b.sub(b.get(frame, Frame.THREADS), 1), b.is_set(b.get(frame, Frame.TOGETHER))

    def hire() -> list[Value]:
        with b.when(b.compare("ne", b.get(pool, Pool.PROCESS), process)):
            b.set(pool, Pool.PROCESS, process)
            b.set(pool, Pool.STARTED, 0)
        with b.when(b.negate(b.is_set(b.get(pool, Pool.WORKERS)))):
            key = b.field(pool, Pool.KEY), b.function("lowtide.stop")
            with b.when(b.compare("eq", b.call("pthread_key_create", *key, results=[types.i32])[0], 0)):
                b.set(pool, Pool.WORKERS, b.zeroed(MAX_THREADS * Worker.SIZE))
        with b.when(is_ready := b.is_set(b.get(pool, Pool.WORKERS))):
            b.call("pthread_setspecific", b.get(pool, Pool.KEY, types.i32), pool)
        return [_start(b, pool, b.min(wanted, b.select(is_ready, MAX_THREADS - 1, 0)))]

    def again(_: Value) -> list[Value]:
        return [*b.call("sched_yield"), *_try_lock(b, process)]

    (is_locked,) = b.repeat(_try_lock(b, process), lambda locked: b.all(together, b.negate(locked)), again)
    (helpers,) = b.branch(is_locked, hire, lambda: [b.index(0)])
    can_run = b.negate(b.all(together, b.compare("slt", helpers, wanted)))
    with b.when(can_run):
        _share(b, pool, frame, helpers)
    with b.when(is_locked):
        b.set(pool, Pool.LOCK, 0, "release")
    return can_run


FUNCTIONS: Functions = {"lowtide.serve": (_serve, [POINTER]), "lowtide.stop": (_stop, [POINTER])}
