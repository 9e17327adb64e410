"""Counts what a run on the stand-in has launched."""

from collections import Counter
from dataclasses import dataclass, field

from lowtide.gpu_model import GpuModel


@dataclass
class Tally:
    launches: Counter[str] = field(default_factory=Counter)
    """The number of launches of each kernel, by its qualified name."""

    def summary(self, model: GpuModel) -> str:
        counts = f"{counted(len(self.launches), 'kernel')}, {counted(self.launches.total(), 'launch', 'es')}"
        unchecked = ", ".join(sorted(GpuModel().checks - model.checks))
        return f"Lowtide stood in for {model.name}: {counts}" + (f"; unchecked: {unchecked}" if unchecked else "")


def counted(number: int, noun: str, plural: str = "s") -> str:
    return f"{number:,} {noun}{'' if number == 1 else plural}"
