"""Shortens a round of Triton's autotuner, which would compile and time every config, one after another.

A round compiles its configs together before the first is timed, tries those that are alike only once, and tells the
benchmarker the time to beat.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from math import isfinite
from typing import Any

from triton.runtime.autotuner import Config, Heuristics
from triton.runtime.jit import JITFunction

from lowtide.frontends.triton import workers
from lowtide.frontends.triton.plugin import benchmarker

GPU_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg", "waves_per_eu", "matrix_instr_nonkdim", "kpack")


class Round:
    def __init__(self, kernel: Any, configs: Sequence[Config]) -> None:
        self._kernel, self._untimed = kernel, {id(config): config for config in configs}
        self._timings: list[tuple[object, Any]] = []
        self._has_begun = False
        self._contest = benchmarker.Contest()

    def time(self, config: Config, measure: Callable[[], Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Returns what `measure` gives for a config, or what it gave for an earlier one that runs the same code."""
        if id(config) not in self._untimed:  # The round is over, and its timings may be of other arguments.
            return measure()
        if not self._has_begun:
            self._has_begun = True
            self._compile(args, kwargs)
        essence = self._essence(self._untimed.pop(id(config)))
        timing = next((timing for other, timing in self._timings if other == essence), None)
        if timing is None:
            with self._contest.entered():
                timing = measure()
            if isinstance(timing, list) and isfinite(timing[0]):
                self._timings.append((essence, timing))
        return timing

    def _essence(self, config: Config) -> object:
        """Returns what is left of a config without the options that only tune a GPU.

        A heuristic may read any option, and a kernel may read those that it names.
        """
        if type(self._kernel) is not JITFunction:
            return id(config)
        values = config.all_kwargs().items()
        return config.pre_hook, {
            name: (type(value), value if isinstance(value, int | float | str) else id(value))
            for name, value in values
            if name not in GPU_OPTIONS or name in self._kernel.src
        }

    def _compile(self, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        inner = self._kernel
        while type(inner) is Heuristics:
            inner = inner.fn
        if type(inner) is not JITFunction or inner.pre_run_hooks or not workers.can_help():
            return
        seen = []
        with workers.batch():
            for config in self._untimed.values():
                essence = self._essence(config)
                if config.pre_hook is None and essence not in seen:  # A hook may change the arguments' types.
                    seen.append(essence)
                    with suppress(Exception):  # Triton meets it again, and knows which errors only rule a config out.
                        self._kernel.run(*args, **kwargs | config.all_kwargs() | {"warmup": True})
