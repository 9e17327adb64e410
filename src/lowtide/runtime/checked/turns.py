"""Lets programs wait for each other although only one runs at a time.

A program that waits keeps its thread, which sleeps, and another thread goes on with the rest of the grid. Once every
program has begun, or there can be no more threads, those that wait take turns. Nothing here depends on timing.
"""

import _thread
import threading
from collections import deque
from collections.abc import Callable

from lowtide.errors import Error
from lowtide.settings import MAX_THREADS


class Turns:
    def __init__(
        self, has_more: Callable[[], bool], run_more: Callable[[], None], stop: Callable[[BaseException], None]
    ) -> None:
        """`run_more` runs programs that have not begun, until one has waited. `stop` makes all of them end soon."""
        self._has_more, self._run_more, self._stop = has_more, run_more, stop
        self._sleepers: deque[threading.Lock] = deque()
        self._finished, self._has_finished = _held_lock(), False

    def run(self) -> None:
        """Returns when all programs have ended.

        The calling thread only sleeps, since a signal's handler may raise in it at any point. That stops the launch.
        """
        _thread.start_new_thread(self._work, ())
        while not self._has_finished:
            try:
                self._finished.acquire()
            except BaseException as error:
                self._stop(error)

    def wait(self) -> None:
        """Returns when the calling program has its next turn."""
        self._sleepers.append(turn := _held_lock())
        self._pass_on()
        turn.acquire()

    def _pass_on(self) -> None:
        if self._has_more() and len(self._sleepers) < MAX_THREADS:
            try:
                _thread.start_new_thread(self._work, ())
                return
            except RuntimeError as error:
                self._stop(Error(f"cannot check a launch in which {len(self._sleepers)} programs wait: {error}"))
        if self._sleepers:
            self._sleepers.popleft().release()
        else:
            self._has_finished = True
            self._finished.release()

    def _work(self) -> None:
        try:
            self._run_more()
        finally:
            self._pass_on()


def _held_lock() -> threading.Lock:
    lock = threading.Lock()
    lock.acquire()
    return lock
