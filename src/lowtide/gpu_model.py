"""Says which GPU a test run stands in for, and which of that GPU's rules are checked."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from lowtide.errors import Error

CHECKS = {
    "races": "no program reads or writes what another writes, unless atomics order them",
    "views": "a store stays inside the view that was passed",
    "uninitialized": "memory from torch.empty is poisoned",
    "hints": "tl.assume, tl.multiple_of and tl.max_contiguous are true",
    "devices": "kernels get no host tensors",
    "grid": "a grid is within the GPU's limits",
    "compiler": "Triton can compile the kernel for the GPU, and it fits there",
    "numerics": "dots round to tf32, and floats convert to integers, as on the GPU",
    "configs": "all of an autotuner's configs give the same results",
}
"""What each check ensures, by the name that turns it off. All but the last are on by default."""


@dataclass(frozen=True)
class Hardware:
    product: str
    capability: tuple[int, int]
    multiprocessors: int
    shared_memory: int
    """The most bytes of shared memory that one program may use."""
    threads_per_multiprocessor: int = 2048
    warp_size: int = 32


GPUS = {
    "sm_80": Hardware("NVIDIA A100", (8, 0), 108, 163 << 10),
    "sm_86": Hardware("NVIDIA GeForce RTX 3090", (8, 6), 82, 99 << 10, 1536),
    "sm_89": Hardware("NVIDIA GeForce RTX 4090", (8, 9), 128, 99 << 10, 1536),
    "sm_90": Hardware("NVIDIA H100", (9, 0), 132, 227 << 10),
    "sm_100": Hardware("NVIDIA B200", (10, 0), 148, 227 << 10),
    "sm_120": Hardware("NVIDIA GeForce RTX 5090", (12, 0), 170, 99 << 10, 1536),
    "gfx942": Hardware("AMD Instinct MI300X", (9, 4), 304, 64 << 10, warp_size=64),
    "gfx950": Hardware("AMD Instinct MI355X", (9, 5), 256, 160 << 10, warp_size=64),
}


@dataclass(frozen=True)
class GpuModel:
    name: str = "sm_80"
    checks: frozenset[str] = frozenset(CHECKS) - {"configs"}

    @property
    def hardware(self) -> Hardware:
        return GPUS[self.name]

    @property
    def is_amd(self) -> bool:
        return self.name.startswith("gfx")

    def without(self, checks: Iterable[str]) -> "GpuModel":
        unwanted = [*checks]
        for check in unwanted:
            if check not in CHECKS:
                raise Error(f"there is no check named {check!r}; the checks are {', '.join(CHECKS)}")
        return replace(self, checks=self.checks.difference(unwanted))


def chosen(name: str, unchecked: Iterable[str], every_config: bool) -> GpuModel:
    """Returns the model that a command line asks for. Each item of `unchecked` may list checks with commas."""
    if name not in GPUS:
        raise Error(f"there is no GPU named {name!r}; the GPUs are {', '.join(GPUS)}")
    model = GpuModel(name, frozenset(CHECKS)) if every_config else GpuModel(name)
    return model.without(check for item in unchecked for check in item.split(","))


active: GpuModel | None = None
"""The GPU that launches are checked against, in every thread, or None for ordinary launches."""


def is_checked(check: str) -> bool:
    return active is not None and check in active.checks


@contextmanager
def standing_in_for(model: GpuModel | None) -> Iterator[None]:
    global active
    before, active = active, model
    try:
        yield
    finally:
        active = before
