"""Runs each contender in a process of its own, which is stopped between its turns so that no thread of it spins.

A contender is a picklable function that prepares a call and returns it. A worker imports only what that function needs.
"""

import ctypes
import signal
import statistics
import subprocess
import sys
import timeit
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection

import numpy as np

WARM_UP, TURN = 0.03, 0.1
"""The least seconds for which a turn calls untimed, to wake the threads and fill the caches, and then timed."""
_PR_SET_PDEATHSIG = 1


class Worker:
    def __init__(self):
        self.pipe, theirs = Pipe()
        with theirs:
            command = [sys.executable, __file__, str(theirs.fileno())]
            self.process = subprocess.Popen(command, pass_fds=[theirs.fileno()])

    def start(self, contender):
        """Has the worker prepare a call in place of its last one, while this process goes on."""
        self.process.send_signal(signal.SIGCONT)
        self.pipe.send(contender)

    def answer(self):
        """Waits for the elements of the new call's result. It raises EOFError if the worker has failed."""
        found = self.pipe.recv()
        self.process.send_signal(signal.SIGSTOP)
        return found

    def turn(self):
        """Returns the median seconds of a call over one turn."""
        self.start(None)
        return self.answer()

    def close(self):
        self.process.kill()
        self.process.wait()
        self.pipe.close()


class Workers(dict):
    """Holds a worker for each contender's name, until the end of a `with` block."""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for worker in self.values():
            worker.close()

    def prepare(self, contenders):
        """Prepares the contenders side by side, and returns their results. One that fails is left out."""
        for name, contender in contenders.items():
            if name not in self:
                self[name] = Worker()
            self[name].start(contender)
        results = {}
        for name in contenders:
            try:
                results[name] = self[name].answer()
            except (EOFError, ConnectionError):
                self.pop(name).close()
        return results


def elements(result):
    """Returns the elements of an array or a tensor, or of a sequence of them, as one vector."""
    parts = result if isinstance(result, list | tuple) else [result]
    return np.concatenate([np.asarray(part).ravel() for part in parts])


def _times(call, seconds):
    timer, found = timeit.Timer(call), []
    while sum(found) < seconds:
        found.append(timer.timeit(1))
    return found


def _serve(pipe):
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)  # A stopped process would outlive a killed parent.
    call = None
    while True:
        if contender := pipe.recv():
            call = contender()
            call()
            pipe.send(elements(call()))
        else:
            _times(call, WARM_UP)
            pipe.send(statistics.median(_times(call, TURN)))


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        _serve(Connection(int(sys.argv[1])))
