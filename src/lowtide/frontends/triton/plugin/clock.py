"""Stands in for what `do_bench` uses of `torch.cuda`. A launch has finished when it returns."""

import time


class Event:
    def __init__(self, enable_timing: bool = True) -> None:
        self._time = 0.0

    def record(self, stream: object = None) -> None:
        self._time = time.perf_counter()

    def synchronize(self) -> None:
        """There is nothing to wait for."""

    def elapsed_time(self, end: "Event") -> float:
        return (end._time - self._time) * 1000


def synchronize() -> None:
    """There is nothing to wait for."""
