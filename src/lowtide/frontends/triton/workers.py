"""Compiles several kernels at once, with the help of other processes, since the passes hold Python's lock.

A worker only fills the cache. Whatever it fails to put there, for whatever reason, is compiled by the process that
needs it, which also raises any error in the usual way. Running this module makes a process a worker.
"""

import gc
import os
import pickle
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from importlib import import_module
from pathlib import Path
from queue import Empty, SimpleQueue
from subprocess import DEVNULL, PIPE, Popen

from lowtide import recording, settings
from lowtide.errors import Error
from lowtide.frontends.triton.source import KernelSource
from lowtide.runtime import threads

MAX_WORKERS = 8
LINES_PER_WORKER = 250
"""A batch gets a worker for this many lines of TTIR, which take about as long to compile as one takes to start."""
IDLE_SECONDS = 10.0
"""A worker that has had nothing to do for this long ends, and gives back its memory."""
_MOST_OBJECTS = 500_000
_DONE = b"."


class _Pool:
    """Has a thread for each worker, which feeds it from one queue."""

    def __init__(self) -> None:
        self.jobs: SimpleQueue[tuple[Future[None], bytes]] = SimpleQueue()
        self.workers: set[Future[None]] = set()
        """This has a future for each worker, which is done once that has imported the compiler or failed to."""

    def grow(self, count: int) -> None:
        for _ in range(count - len(self.workers)):
            self.workers.add(started := Future[None]())
            try:
                threading.Thread(target=self._keep, args=[started], name="lowtide-compile", daemon=True).start()
            except RuntimeError:
                self._forget(started)

    def tidy(self) -> None:
        """Empties the queue if there is no worker to do so. A job that is dropped falls to its own batch."""
        with suppress(Empty):
            while not self.workers:
                self.jobs.get_nowait()

    def _forget(self, started: Future[None]) -> None:
        self.workers.discard(started)
        if not started.done():
            started.set_result(None)

    def _keep(self, started: Future[None]) -> None:
        paths = os.pathsep.join(each for each in sys.path if isinstance(each, str))
        environment = os.environ | {"PYTHONPATH": paths, "OPENBLAS_NUM_THREADS": "1"}
        command = [sys.executable, "-P", "-m", __name__]
        try:
            with (
                suppress(OSError, Empty),
                Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, env=environment) as worker,
            ):
                try:
                    self._feed(worker, started)
                finally:
                    worker.kill()  # A forked child may hold its input open.
        finally:
            self._forget(started)

    def _feed(self, worker: Popen[bytes], started: Future[None]) -> None:
        assert worker.stdin and worker.stdout
        is_alive = worker.stdout.read(1) == _DONE
        started.set_result(None)
        while is_alive:
            future, message = self.jobs.get(timeout=IDLE_SECONDS)
            if future.set_running_or_notify_cancel():
                try:
                    worker.stdin.write(message)
                    worker.stdin.flush()
                    is_alive = worker.stdout.read(1) == _DONE
                finally:
                    future.set_result(None)


_pool = _Pool()
os.register_at_fork(after_in_child=_pool.__init__)  # type: ignore[misc]
_batch: ContextVar[dict[KernelSource, Future[None]] | None] = ContextVar("batch", default=None)


def can_help() -> bool:
    """Returns whether there are cores for workers, a Python to run them, and a cache for their results."""
    is_python = Path(sys.executable or "").name.startswith("python")
    return is_python and threads.provider()[0] > 1 and settings.cache_limit() > 0 and recording.current() is None


def build(source: KernelSource) -> None:
    """Compiles a kernel into the cache: now, or by the end of the batch if this thread has one open."""
    if (jobs := _batch.get()) is None:
        source.build()
    elif source not in jobs and not source.is_built():
        jobs[source] = Future()
        lines = sum(each.ttir.count("\n") for each in jobs)
        _pool.grow(min(len(jobs) - 1, lines // LINES_PER_WORKER, threads.provider()[0], MAX_WORKERS))
        _pool.jobs.put((jobs[source], pickle.dumps((settings.variables(), source))))


@contextmanager
def batch() -> Iterator[None]:
    """Shares the kernels that are built inside it between this thread and the workers.

    At its end the workers are idle, so they do not disturb the timing of those kernels.
    """
    jobs: dict[KernelSource, Future[None]] = {}
    token = _batch.set(jobs)
    try:
        yield
        for source, future in reversed(jobs.items()):
            if future.cancel():  # No worker has taken it.
                with suppress(Error):  # Its launch raises it again.
                    source.build()
        wait([*_pool.workers, *(future for future in jobs.values() if not future.cancelled())])
    finally:
        _batch.reset(token)
        for future in jobs.values():
            future.cancel()
        _pool.tidy()


def _serve() -> None:
    """Compiles what arrives on standard input, until that ends."""
    gc.disable()
    import_module("lowtide.frontends.triton.compile")
    gc.freeze()
    while True:
        if gc.get_count()[0] > _MOST_OBJECTS:  # Not after the answer, when kernels are being timed.
            gc.collect()
        os.write(sys.stdout.fileno(), _DONE)
        variables, source = pickle.load(sys.stdin.buffer)
        settings.set_variables(variables)
        with suppress(Error):
            source.build()


if __name__ == "__main__":
    with suppress(EOFError):
        _serve()
