"""Times a config for Triton's autotuner.

Configs that differ only in GPU options run the same code on the same arguments, and share one timing.
"""

import sys
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from math import inf
from statistics import median
from typing import Any

import numpy as np

from lowtide.frontends.triton.plugin.launcher import recording

BUDGET = 0.02
"""One config is repeated for this many seconds. A run that takes longer than this is not repeated."""
PATIENCE = 1.0
"""A terminal shows progress once tuning has taken this many seconds."""
REMEMBERED = 256
LOSING, LOSING_RUNS = 1.5, 3
"""A config has lost once the fastest of that many runs has taken this many times as long as the best config."""
HOPELESS = 4
"""A first run, with its cold caches, settles it if it takes this many times as long, and longer than the budget."""


@dataclass
class Contest:
    """Holds the median seconds of the best config in one round of tuning."""

    best: float = inf

    @contextmanager
    def entered(self) -> Iterator[None]:
        token = _contest.set(self)
        try:
            yield
        finally:
            _contest.reset(token)

    def has_lost(self, seconds: Sequence[float]) -> bool:
        return len(seconds) == LOSING_RUNS and min(seconds) > LOSING * self.best


_contest: ContextVar[Contest | None] = ContextVar("contest", default=None)


def is_timing() -> bool:
    """Returns whether this thread is in the middle of timing a config."""
    return _contest.get() is not None


class Benchmarker:
    def __init__(self) -> None:
        self._timings: OrderedDict[Hashable, list[float]] = OrderedDict()
        self._began = self._ended = 0.0
        self._count, self._name = 0, "a kernel"

    def __call__(self, call: Callable[[], object], *, quantiles: Sequence[float] | None = None, **_: Any) -> Any:
        """Returns the time of a call in milliseconds at each quantile, or the mean if none is asked for."""
        contest = _contest.get() or Contest()
        with self._progress(), contest.entered():
            seconds = self._measure(call, contest)
        contest.best = min(contest.best, median(seconds))
        self._ended = time.perf_counter()
        milliseconds = np.array(seconds) * 1000
        return (milliseconds.mean() if quantiles is None else np.quantile(milliseconds, quantiles)).tolist()

    def _measure(self, call: Callable[[], object], contest: Contest) -> list[float]:
        with recording() as launches:
            call()
        work = tuple(launch.identity for launch in launches)
        self._name = launches[-1].name if launches else self._name
        if work in self._timings:
            return self._timings[work]
        first = sum(launch.seconds for launch in launches)
        is_settled = first > min(10 * BUDGET, max(BUDGET, HOPELESS * contest.best))
        seconds, end = [first] if is_settled else [], time.perf_counter() + BUDGET
        while not seconds or (first < BUDGET and time.perf_counter() < end and not contest.has_lost(seconds)):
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
