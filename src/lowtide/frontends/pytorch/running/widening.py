"""Compiles a graph again when its frozen weights need more bits than it was compiled for.

Dynamo's guards do not see values, so an int4 model and an int8 model of one shape share a graph. Levels only ever
widen, so that models which take turns soon share one version of the code.
"""

import threading
from collections.abc import Callable, Sequence
from typing import Any

from lowtide.frontends.pytorch.levels import Levels, widened
from lowtide.frontends.pytorch.running.host import Run
from lowtide.frontends.pytorch.running.weights import Unprepared


def widening(current: Run, levels: Levels, compile: Callable[[Levels], Run]) -> Run:
    """While any levels are known, the code must raise `Unprepared` before it has an effect, and otherwise never."""
    lock = threading.Lock()

    def widen(failed: Run, arguments: Sequence[Any]) -> None:
        nonlocal current, levels
        with lock:
            if current is failed:
                wider: Levels = {n: widened(each, arguments[n]) for n, each in levels.items()}
                if wider == levels:  # Another check has failed, and code without levels leaves that to PyTorch.
                    wider = dict.fromkeys(levels)
                current, levels = compile(wider), wider

    def run(arguments: list[Any]) -> Sequence[Any]:
        while True:
            tried = current
            try:
                return tried(arguments)
            except Unprepared:
                pass
            widen(tried, arguments)

    run._boxed_call = True  # type: ignore[attr-defined]
    return run
