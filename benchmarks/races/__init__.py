"""The races of `run_engines.py`. Each is a function that takes the options and yields rows."""

import traceback
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from timing import in_turns

ENGINES = ("Lowtide", "ONNX Runtime", "OpenVINO", "eager", "Inductor", "llama.cpp")
QUANTIZED_MARGIN = 1.25
"""Lowtide's error on a quantized model is wrong above this multiple of eager's. Roundings that flip move both."""


@dataclass(frozen=True)
class Options:
    only: list[str]
    engines: list[str]
    rounds: int
    threads: int
    folder: Path
    llama_cpp: str | None

    def picks(self, name):
        return any(part in name for part in self.only)


@dataclass
class Row:
    """Holds what one race found on one model. A contender is named by its engine, then a slash and any setting."""

    race: str
    name: str
    seconds: dict[str, float] = field(default_factory=dict)
    errors: dict[str, float] = field(default_factory=dict)
    """The norm of each result's difference from the reference, over the reference's norm."""
    failures: dict[str, str] = field(default_factory=dict)
    figures: dict[str, float] = field(default_factory=dict)
    """Any further ratios, by their titles."""
    tokens: int = 0
    """How many tokens a call handles, if its speed is given in tokens a second."""

    def fastest(self, engines):
        """Returns the name of the fastest contender of these engines, or None if none of them finished."""
        names = (name for name in self.seconds if name.partition("/")[0] in engines)
        return min(names, key=self.seconds.get, default=None)

    @property
    def peer(self):
        return self.fastest(ENGINES[1:])

    @property
    def ratio(self):
        """Returns Lowtide's speed over the fastest peer's, or None if either is missing."""
        return self.seconds[self.peer] / self.seconds["Lowtide"] if self.peer and "Lowtide" in self.seconds else None

    def lost(self):
        """Returns the failures of the engines that finished at none of their settings."""
        return {name: why for name, why in self.failures.items() if not self.fastest([name.partition("/")[0]])}

    def enter(self, engine, contenders):
        """Returns by name what the function `contenders` gives by setting. If it fails, the others race on."""
        try:
            return {f"{engine}/{setting}".rstrip("/"): each for setting, each in contenders().items()}
        except Exception:
            traceback.print_exc(limit=-3)
            self.failures[engine] = "failed"
            return {}

    def check(self, workers, contenders, reference, tolerance):
        """Prepares the contenders, and returns the results of those whose error is within `tolerance(name)`."""
        results = workers.prepare(contenders)
        self.errors |= {name: distance(result, reference) for name, result in results.items()}
        for name in contenders:
            if name not in results:
                self.failures[name] = "failed"
            elif not self.errors[name] <= tolerance(name):
                self.failures[name] = f"is wrong by {self.errors[name]:.1e}"
        return {name: result for name, result in results.items() if name not in self.failures}

    def run(self, workers, contenders, reference, tolerance, rounds):
        """Checks the contenders, and times those that are right."""
        right = self.check(workers, contenders, reference, tolerance)
        self.seconds = in_turns({name: workers[name].turn for name in right}, rounds)


def distance(found, expected):
    if found.shape != expected.shape:
        return np.inf
    squares = [np.square(each).sum(dtype=np.float64) for each in (found - expected, expected)]
    return float(np.sqrt(squares[0] / squares[1]))
