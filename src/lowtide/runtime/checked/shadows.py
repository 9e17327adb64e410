"""Gives shadow memory to the storages that a launch writes."""

import mmap
import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from lowtide.runtime.abi import ALL_MEMORY
from lowtide.runtime.checked.layout import KIND_BITS, STAMP_SIZE, Watch
from lowtide.runtime.threads import Memory

STAMPS_PER_LAUNCH = 1 << 31
KEPT_BYTES = 1 << 30
"""Shadow memory that is larger than this is given back after its launch."""


@dataclass
class Region:
    """Holds a storage, or several that overlap, with the arguments that point into it."""

    start: int
    end: int
    cell: int = 8
    """The bytes that one cell of shadow stands for, which is the size of the smallest access."""
    is_written: bool = False
    arguments: set[int] = field(default_factory=set)

    @property
    def shadow_size(self) -> int:
        """The bytes for the stamps of the writers. Those of the readers take as many."""
        return -(-(self.end - self.start) // self.cell) * STAMP_SIZE


def written_regions(watches: Iterable[Watch], storages: Mapping[int, tuple[int, int]]) -> list[Region]:
    regions: list[Region] = []
    region_of = {}
    for index, (start, size) in sorted(storages.items(), key=lambda item: item[1]):
        if size and (start, size) != ALL_MEMORY:
            if not regions or regions[-1].end <= start:
                regions.append(Region(start, start))
            region = region_of[index] = regions[-1]
            region.end = max(region.end, start + size)
            region.arguments.add(index)
    for watch in watches:
        for index in watch.origins & region_of.keys():
            region = region_of[index]
            region.cell, region.is_written = min(region.cell, watch.size), region.is_written or watch.writes
    return [region for region in regions if region.is_written]


class Shadow(threading.local):
    """Holds the shadow memory for the launches of one Python thread. Only the pages that they touch are resident."""

    memory: Memory | None = None
    first_stamp = 0

    def reserve(self, size: int) -> int:
        """Returns the address of memory in which every stamp is below `first_stamp`."""
        if self.memory is None or self.memory.size < size or self.first_stamp >= STAMPS_PER_LAUNCH:
            self.memory, self.first_stamp = Memory(max(size, mmap.PAGESIZE)), 1 << KIND_BITS
        return self.memory.address

    def retire(self, stamps: int) -> None:
        self.first_stamp += stamps
        if self.memory and self.memory.size > KEPT_BYTES:
            self.memory = None
