"""Says which GPU a test run stands in for, and which of that GPU's rules are checked."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

CHECKS = {
    "races": "no program reads or writes what another writes, unless atomics order them",
    "views": "a store stays inside the view that was passed",
    "uninitialized": "memory from torch.empty is poisoned",
    "hints": "tl.assume, tl.multiple_of and tl.max_contiguous are true",
    "devices": "kernels get no host tensors",
    "grid": "a grid is within the GPU's limits",
    "compiler": "Triton can compile the kernel for the GPU, and it fits there",
    "numerics": "dots round to tf32, and floats convert to integers, as on the GPU",
}
"""What each check ensures, by the name that turns it off."""


@dataclass(frozen=True)
class GpuModel:
    name: str = "sm_80"
    checks: frozenset[str] = frozenset(CHECKS)


active: GpuModel | None = None
"""The GPU that launches are checked against, in every thread, or None for ordinary launches."""


@contextmanager
def standing_in_for(model: GpuModel | None) -> Iterator[None]:
    global active
    before, active = active, model
    try:
        yield
    finally:
        active = before
