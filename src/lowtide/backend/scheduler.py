"""The native code that runs a grid on threads. It is generated once and shared by all kernels.

Each thread has a share of consecutive programs, which keeps its data in its own cache from launch to
launch. It claims them in ascending order, in shrinking chunks, and then helps with the other shares,
lowest first. So the lowest unfinished program is always running, and a program may wait for lower ones.

The threads come from OpenMP or from a pool of workers, as the frame says.
"""

import signal
from collections.abc import Callable, Sequence

from lowtide.dialects import llvm, types
from lowtide.dialects.core import Block, ModuleOp, Type, Value
from lowtide.dialects.spec import Index
from lowtide.rewrite.builder import Builder, Operand
from lowtide.runtime.abi import ABANDONED, BUSY, INTERRUPTED, NEVER, Arena, Frame, Worker
from lowtide.target import Target

SPINS = 4096
"""How long an idle worker stays awake: about 100 microseconds."""
POINTER, WORD = llvm.POINTER, types.index


class _Writer(Builder):
    target: Target

    def field(self, record: Value, offset: Index) -> Value:
        operands = [record, self.index(offset)]
        return self.value(
            "llvm.getelementptr", operands, POINTER, elem_type=types.i8, rawConstantIndices=(llvm.DYNAMIC_INDEX,)
        )

    def get(self, record: Value, offset: int, type: Type = WORD, ordering: str | None = None) -> Value:
        return self.value("llvm.load", [self.field(record, offset)], type, alignment=8, ordering=ordering)

    def set(self, record: Value, offset: int, value: Operand, ordering: str | None = None) -> None:
        self.op("llvm.store", [self.spread(value, WORD), self.field(record, offset)], alignment=8, ordering=ordering)

    def update(self, record: Value, offset: int, operation: str, value: Value) -> Value:
        return self.value(
            "llvm.atomicrmw", [self.field(record, offset), value], WORD, bin_op=operation, ordering="monotonic"
        )

    def swap_job(self, worker: Value, old: Value, new: int) -> Value:
        operands = [self.field(worker, Worker.JOB), old, self.index(new)]
        return self.compare("eq", self.value("rt.compare_exchange", operands, WORD, ordering="seq_cst"), old)

    def call(self, callee: str | Value, *arguments: Value, results: Sequence[Type] = ()) -> Sequence[Value]:
        if isinstance(callee, str):
            return self.op("llvm.call", [arguments], results, callee=callee).results
        return self.op("llvm.call", [[callee, *arguments]], results).results

    def arena(self, frame: Value, thread: Index) -> Value:
        return self.field(self.get(frame, Frame.ARENAS, POINTER), self.mul(thread, self.get(frame, Frame.ARENA_SIZE)))

    def run_programs(self, frame: Value, arena: Value, begin: Index, end: Index) -> Value:
        entry = self.get(frame, Frame.ENTRY, POINTER)
        return self.call(entry, frame, arena, self.index(begin), self.index(end), results=[WORD])[0]

    def share_start(self, frame: Value, thread: Value) -> Value:
        programs, threads = self.get(frame, Frame.PROGRAMS), self.get(frame, Frame.THREADS)
        spare = self.min(thread, self.apply("arith.remsi", programs, threads))
        return self.add(self.mul(thread, self.div(programs, threads)), spare)

    def spin(self, is_waiting: Callable[[], Value]) -> None:
        """Wait for a while without sleeping."""

        def pause(turn: Value) -> list[Value]:
            hint = [] if self.target.is_x86 else [self.constant(1, types.i32)]
            self.call("llvm.x86.sse2.pause" if self.target.is_x86 else "llvm.aarch64.hint", *hint)
            return [self.add(turn, 1)]

        self.repeat([self.index(0)], lambda turn: self.all(self.compare("slt", turn, SPINS), is_waiting()), pause)

    def interruptible(self) -> Value:
        """Holds the first arena of the launch that Ctrl-C stops. Only the main thread's launches can be that."""
        return self.value("rt.variable", [], POINTER, symbol="interruptible")

    def job(self, worker: Value) -> Value:
        return self.get(worker, Worker.JOB, ordering="seq_cst")


def _take_part(b: _Writer, frame: Value, thread: Value) -> list[Value]:
    own, first = b.arena(frame, thread), b.arena(frame, 0)
    with b.loop(-1, b.get(frame, Frame.THREADS)) as shares:
        share = b.select(b.compare("slt", shares.index, 0), thread, shares.index)
        owner, end = b.arena(frame, share), b.share_start(frame, b.add(share, 1))

        def unclaimed() -> Value:
            stop = b.min(end, b.get(first, Arena.STOP, ordering="monotonic"))
            return b.sub(stop, b.get(owner, Arena.NEXT, ordering="monotonic"))

        def claim() -> list[Value]:
            chunk = b.max(b.div(unclaimed(), 4), b.get(frame, Frame.GRAIN))
            begin = b.update(owner, Arena.NEXT, "add", chunk)
            status = b.run_programs(frame, own, b.min(begin, end), b.min(b.add(begin, chunk), end))
            with b.when(b.compare("sgt", status, 0)):
                b.set(own, Arena.STATUS, status)
                b.update(first, Arena.STOP, "min", b.get(own, Arena.PROGRAM))
            return []

        b.repeat(
            [], lambda: b.all(b.compare("sgt", unclaimed(), 0), b.compare("eq", b.get(own, Arena.STATUS), 0)), claim
        )
    return []


def _openmp_thread(b: _Writer, frame: Value) -> list[Value]:
    (thread,) = b.call(b.get(frame, Frame.OMP_THREAD_NUMBER, POINTER), results=[types.i32])
    b.call("take_part", frame, b.index(thread))
    return []


def _worker(b: _Writer, worker: Value) -> list[Value]:
    mutex = b.field(worker, Worker.MUTEX)

    def is_idle() -> Value:
        return b.compare("eq", b.job(worker), 0)

    def serve() -> list[Value]:
        b.spin(is_idle)
        with b.when(is_idle()):
            b.call("pthread_mutex_lock", mutex)
            b.set(worker, Worker.ASLEEP, 1, "seq_cst")
            with b.when(is_idle()):
                b.call("pthread_cond_wait", b.field(worker, Worker.CONDITION), mutex)
            b.set(worker, Worker.ASLEEP, 0, "seq_cst")
            b.call("pthread_mutex_unlock", mutex)
        job = b.job(worker)
        with b.when(b.compare("ne", job, 0)), b.when(b.swap_job(worker, job, BUSY)):
            b.call("take_part", b.value("llvm.inttoptr", [job], POINTER), b.get(worker, Worker.NUMBER))
            b.set(worker, Worker.JOB, 0, "release")
        return []

    b.repeat([], lambda: b.constant(1, types.i1), serve)
    return []


def _run_on_workers(b: _Writer, frame: Value) -> list[Value]:
    job, helpers = b.value("llvm.ptrtoint", [frame], WORD), b.sub(b.get(frame, Frame.THREADS), 1)
    workers = b.get(frame, Frame.WORKERS, POINTER)
    with b.loop(0, helpers) as loop:
        worker = b.field(workers, b.mul(loop.index, Worker.SIZE))
        b.set(worker, Worker.JOB, job, "seq_cst")
        with b.when(b.compare("ne", b.get(worker, Worker.ASLEEP, ordering="seq_cst"), 0)):
            b.call("pthread_mutex_lock", b.field(worker, Worker.MUTEX))
            b.call("pthread_cond_signal", b.field(worker, Worker.CONDITION))
            b.call("pthread_mutex_unlock", b.field(worker, Worker.MUTEX))
    b.call("take_part", frame, b.index(0))
    with b.loop(0, helpers) as loop:
        worker = b.field(workers, b.mul(loop.index, Worker.SIZE))
        b.swap_job(worker, job, 0)  # Take back an offer that the worker has not seen: there is nothing left to do.

        def is_busy() -> Value:
            return b.compare("ne", b.job(worker), 0)

        b.spin(is_busy)
        b.repeat([], is_busy, lambda: b.call("sched_yield"))
    return []


def _interrupt(b: _Writer, signal_number: Value) -> list[Value]:
    b.set(b.get(b.interruptible(), 0, POINTER), Arena.STOP, INTERRUPTED, "monotonic")
    return []


def _launch(b: _Writer, frame: Value) -> list[Value]:
    """Gives 0 if all went well. Otherwise the arenas of the threads that failed hold their reports."""
    first, threads = b.arena(frame, 0), b.get(frame, Frame.THREADS)
    with b.loop(0, threads) as loop:
        b.set(b.arena(frame, loop.index), Arena.STATUS, 0)
        b.set(b.arena(frame, loop.index), Arena.NEXT, b.share_start(frame, loop.index))
    b.set(first, Arena.STOP, NEVER)
    is_interruptible = b.compare("ne", b.get(frame, Frame.INTERRUPTIBLE), 0)
    sigint, saved = b.constant(signal.SIGINT, types.i32), b.field(first, Arena.SAVED_HANDLER)
    with b.when(is_interruptible):
        b.set(b.interruptible(), 0, first)
        b.call("sigaction", sigint, b.zero(POINTER), saved)
        b.call("signal", sigint, b.value("llvm.mlir.addressof", [], POINTER, global_name="interrupt"))
    is_alone = b.compare("eq", threads, 1)
    status = b.run_programs(frame, first, 0, b.select(is_alone, b.get(frame, Frame.PROGRAMS), 0))
    b.set(first, Arena.STATUS, status)

    def openmp() -> Sequence[Value]:
        task = b.value("llvm.mlir.addressof", [], POINTER, global_name="openmp_thread")
        return b.call(
            b.get(frame, Frame.GOMP_PARALLEL, POINTER), task, frame, b.cast(threads, types.i32), b.zero(types.i32)
        )

    with b.when(b.all(b.negate(is_alone), b.compare("eq", status, 0))):
        b.branch(b.compare("ne", b.get(frame, Frame.GOMP_PARALLEL), 0), openmp, lambda: _run_on_workers(b, frame))
    with b.when(is_interruptible):
        b.call("sigaction", sigint, saved, b.zero(POINTER))
    return [b.select(b.compare("eq", b.get(first, Arena.STOP), NEVER), status, ABANDONED)]


_FUNCTIONS: dict[str, tuple[Callable[..., Sequence[Value]], list[Type], list[Type]]] = {
    "take_part": (_take_part, [POINTER, WORD], []),
    "openmp_thread": (_openmp_thread, [POINTER], []),
    "interrupt": (_interrupt, [types.i32], []),
    "lowtide_worker": (_worker, [POINTER], []),
    "lowtide_launch": (_launch, [POINTER], [WORD]),
}


def scheduler_module(target: Target) -> ModuleOp:
    module = ModuleOp([])
    for name, (fill, inputs, outputs) in _FUNCTIONS.items():
        block = Block(arg_types=inputs)
        b = _Writer(block)
        b.target = target
        b.op("func.return", [fill(b, *block.args)])
        Builder(module.body.block).op(
            "func.func", [], [], block, sym_name=name, function_type=types.function(inputs, outputs)
        )
    return module
