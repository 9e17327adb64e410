"""A progress bar for a long compile. It appears only on a terminal, and only once the user has waited a while."""

import sys
import time
from typing import Any

PATIENCE = 1.0
"""The seconds that pass before a progress bar appears."""


class Progress:
    def __init__(self, title: str, steps: int) -> None:
        self._title, self._steps, self._done, self._start = title, steps, 0, time.monotonic()
        self._bar: Any = None

    def step(self, name: str) -> None:
        if self._bar is None and time.monotonic() - self._start > PATIENCE and sys.stderr and sys.stderr.isatty():
            from rich import console, progress

            columns = progress.TextColumn("{task.description}", markup=False), progress.BarColumn()
            self._bar = progress.Progress(
                *columns, console=console.Console(stderr=True), transient=True, auto_refresh=False
            )
            self._task = self._bar.add_task(self._title, total=self._steps)
            self._bar.start()
        if self._bar:
            self._bar.update(self._task, completed=self._done, description=f"{self._title}: {name:<36}", refresh=True)
        self._done += 1

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *failure: object) -> None:
        if self._bar:
            self._bar.stop()
