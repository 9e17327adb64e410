"""Times a config for Triton's autotuner.

Configs that differ only in GPU options run the same code on the same arguments, and share one timing.
"""

import sys
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from lowtide.frontends.triton.plugin.launcher import recording

BUDGET = 0.02
"""One config is repeated for this many seconds. A run that takes longer than this is not repeated."""
PATIENCE = 1.0
"""A terminal shows progress once tuning has taken this many seconds."""
REMEMBERED = 256


class Benchmarker:
    def __init__(self) -> None:
        self._timings: OrderedDict[Hashable, list[float]] = OrderedDict()
        self._began = self._ended = 0.0
        self._count, self._name = 0, "a kernel"

    def __call__(self, call: Callable[[], object], *, quantiles: Sequence[float] | None = None, **_: Any) -> Any:
        """Returns the time of a call in milliseconds at each quantile, or the mean if none is asked for."""
        with self._progress():
            seconds = self._measure(call)
        self._ended = time.perf_counter()
        milliseconds = np.array(seconds) * 1000
        return (milliseconds.mean() if quantiles is None else np.quantile(milliseconds, quantiles)).tolist()

    def _measure(self, call: Callable[[], object]) -> list[float]:
        with recording() as launches:
            call()
        work = tuple(launch.identity for launch in launches)
        self._name = launches[-1].name if launches else self._name
        if work in self._timings:
            return self._timings[work]
        first = sum(launch.seconds for launch in launches)
        seconds, end = [first] if first > 10 * BUDGET else [], time.perf_counter() + BUDGET
        while not seconds or (first < BUDGET and time.perf_counter() < end):
            start = time.perf_counter()
            call()
            seconds.append(time.perf_counter() - start)
        if work:
            self._timings[work] = seconds
            if len(self._timings) > REMEMBERED:
                self._timings.popitem(last=False)
        return seconds

    def _progress(self) -> AbstractContextManager[object]:
        now = time.perf_counter()
        if now - self._ended > PATIENCE / 10:  # A pause: this is another round of tuning.
            self._began, self._count = now, 0
        self._count += 1
        if now - self._began < PATIENCE or not sys.stderr.isatty():
            return nullcontext()
        from rich.console import Console
        from rich.text import Text

        message = f"Lowtide is tuning {self._name}: config {self._count}, {now - self._began:.0f} s so far"
        return Console(stderr=True).status(Text(message))
