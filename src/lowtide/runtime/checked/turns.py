"""Lets programs wait for each other although only one runs at a time.

A program that waits keeps its thread, which sleeps, and another thread goes on with the rest of the grid. Once every
program has begun, or there can be no more threads, those that wait take turns. Nothing here depends on timing.
"""

import threading
from collections import deque
from collections.abc import Callable

from lowtide.settings import MAX_THREADS


class Turns:
    def __init__(self, has_more: Callable[[], bool], run_more: Callable[[], None]) -> None:
        """`run_more` runs programs that have not begun, for as long as its thread's are the latest."""
        self._has_more, self._run_more = has_more, run_more
        self._sleepers: deque[threading.Lock] = deque()
        self._finished = _held_lock()

    def wait(self) -> None:
        """Returns when the calling program has its next turn."""
        self._sleepers.append(turn := _held_lock())
        self._pass_on()
        turn.acquire()

    def finish(self, on_interrupt: Callable[[], None]) -> None:
        """Returns when all programs have ended. The thread that began the launch calls it once its own have."""
        self._pass_on()
        try:
            self._finished.acquire()
        except KeyboardInterrupt:
            on_interrupt()
            self._finished.acquire()
            raise

    def _pass_on(self) -> None:
        if self._has_more() and len(self._sleepers) < MAX_THREADS:
            threading.Thread(target=self._work, daemon=True).start()
        else:
            (self._sleepers.popleft() if self._sleepers else self._finished).release()

    def _work(self) -> None:
        try:
            self._run_more()
        finally:
            self._pass_on()


def _held_lock() -> threading.Lock:
    lock = threading.Lock()
    lock.acquire()
    return lock
