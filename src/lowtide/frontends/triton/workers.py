"""Compiles several kernels at once, with the help of other processes, since the passes hold Python's lock.

A worker only fills the cache. Whatever it fails to put there, for whatever reason, is compiled by the process that
needs it, which also raises any error in the usual way.

The user's process may have threads, so it is never forked. It runs this module in a new Python, which imports the
compiler once and then forks the workers.
"""

import gc
import os
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from importlib import import_module
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from queue import Empty, SimpleQueue
from subprocess import DEVNULL, Popen

from lowtide import recording, settings
from lowtide.errors import Error
from lowtide.frontends.triton.source import KernelSource
from lowtide.runtime import cache, threads

MAX_WORKERS = 8
MIN_LINES = 400
"""Workers are started for a batch with this many lines of TTIR, which take as long to compile as they take to start."""
IDLE_SECONDS = 10.0
"""A worker that has had nothing to do for this long ends, and gives back its memory."""
_MOST_OBJECTS = 500_000
_COMPILER = "lowtide.frontends.triton.compile"


class _Pool:
    """Has a thread for each worker, which feeds it from one queue."""

    def __init__(self) -> None:
        self.jobs: SimpleQueue[tuple[Future[None], object]] = SimpleQueue()
        self.workers: set[Future[None]] = set()
        """This has a future for each worker, which is done once that has imported the compiler or failed to."""

    def start(self) -> None:
        """Starts workers until there is one for each core."""
        missing = min(threads.provider()[0], MAX_WORKERS) - len(self.workers)
        if missing <= 0:
            return
        paths = os.pathsep.join(each for each in sys.path if isinstance(each, str))
        environment = os.environ | {"PYTHONPATH": paths, "OPENBLAS_NUM_THREADS": "1"}
        with suppress(OSError):
            pipes = [Pipe() for _ in range(missing)]
            ends = [theirs.fileno() for _, theirs in pipes]
            command = [sys.executable, "-P", "-m", __name__, *map(str, ends)]
            process = Popen(command, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL, pass_fds=ends, env=environment)
            for ours, theirs in pipes:
                theirs.close()
                self.workers.add(started := Future[None]())
                try:
                    threading.Thread(target=self._feed, args=[ours, process, started], daemon=True).start()
                except RuntimeError:
                    self._forget(started)

    def _feed(self, worker: Connection, process: Popen[bytes], started: Future[None]) -> None:
        with suppress(OSError, EOFError, Empty), worker:
            worker.recv()
            started.set_result(None)
            while True:
                future, message = self.jobs.get(timeout=IDLE_SECONDS)
                if future.set_running_or_notify_cancel():
                    try:
                        worker.send(message)
                        worker.recv()
                    finally:
                        future.set_result(None)
        self._forget(started)
        process.wait()

    def _forget(self, started: Future[None]) -> None:
        self.workers.discard(started)
        if not started.done():
            started.set_result(None)

    def tidy(self) -> None:
        """Empties the queue if there is no worker to do so. A job that is dropped falls to its own batch."""
        with suppress(Empty):
            while not self.workers:
                self.jobs.get_nowait()


_pool = _Pool()
os.register_at_fork(after_in_child=_pool.__init__)  # type: ignore[misc]
_batch: ContextVar[dict[KernelSource, Future[None]] | None] = ContextVar("batch", default=None)


def can_help() -> bool:
    """Returns whether there are cores for workers, a Python to run them, and a cache for their results."""
    is_python = Path(sys.executable or "").name.startswith("python")
    return is_python and threads.provider()[0] > 1 and settings.cache_limit() > 0 and recording.current() is None


def build(source: KernelSource, *, is_tuning: bool = False) -> None:
    """Compiles a kernel into the cache: now, or by the end of the batch if this thread has one open.

    If tuning is what first needs the compiler, the workers import it while this process does.
    """
    jobs = _batch.get()
    is_first = (is_tuning or jobs is not None) and _COMPILER not in sys.modules
    if is_first and can_help() and not source.is_built():
        _pool.start()
    if jobs is None:
        source.build()
        if is_first:
            wait([*_pool.workers])
    elif source not in jobs and not source.is_built():
        jobs[source] = Future()
        if len(jobs) > 1 and sum(each.ttir.count("\n") for each in jobs) >= MIN_LINES:
            _pool.start()
        _pool.jobs.put((jobs[source], (settings.variables(), source)))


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


def _serve(client: Connection) -> None:
    """Compiles what a client sends until it hangs up or falls silent, as it may if a forked child holds its end."""
    client.send(None)
    while client.poll(2 * IDLE_SECONDS):
        variables, source = client.recv()
        settings.set_variables(variables)
        with suppress(Error):
            source.build()
        if gc.get_count()[0] > _MOST_OBJECTS:  # Not after the answer, when kernels are being timed.
            gc.collect()
        client.send(None)


def _become_workers(ends: list[int]) -> None:
    gc.disable()
    import_module(_COMPILER)
    cache.compiler_version()
    gc.freeze()
    for end in ends:
        if os.fork() == 0:
            for other in ends[ends.index(end) + 1 :]:
                os.close(other)
            try:
                _serve(Connection(end))
            finally:
                os._exit(0)
        os.close(end)
    for _ in ends:
        os.wait()
    os._exit(0)


if __name__ == "__main__":
    _become_workers([*map(int, sys.argv[1:])])
