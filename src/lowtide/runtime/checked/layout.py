"""What a checked kernel, the monitor and the launcher agree on.

An *epoch* is a stretch of one program, which ends when the program releases, waits or returns. Epochs are numbered in
the order in which they run. A *stamp* is 32 bits that say who made an access:

    Monitor.FIRST + (epoch << Monitor.SHIFT) + (watch << KIND_BITS) + kind

Each launch starts where the last one ended, so the stamps that it finds in shadow memory are too low to mean anything,
and nothing has to be cleared. A *tagged address* has the number of its argument, plus one, above its `ADDRESS_BITS`.
"""

from dataclasses import dataclass
from enum import IntEnum, IntFlag

from lowtide.errors import Position
from lowtide.runtime.abi import Executable

MONITORED = frozenset({"races", "views"})
"""The checks that need the monitor."""
COMPILED_IN = MONITORED | {"hints", "numerics"}
"""The checks that change a kernel's code."""

BEGIN, STRIDED, LISTED, PREPARE, RECORD, WAIT, GIVE_WAY = FUNCTIONS = tuple(
    f"lowtide_watch_{name}" for name in ("begin", "strided", "listed", "prepare", "record", "wait", "give_way")
)
"""The functions that the monitor exports."""
STOPPED = "the monitor stopped the program"
"""The message of the assertion that follows a call to the monitor."""

ADDRESS_BITS = 48
KIND_BITS = 2
STAMP_SIZE = 4
STRIDED_AXES = 3
MAX_LEVELS = 8
LOG_CAPACITY = 1 << 14


class Access(IntFlag):
    """Describes an access to the monitor. Its lowest `KIND_BITS` go into stamps."""

    ATOMIC = 1
    WRITES = 2
    ACQUIRES = 4
    RELEASES = 8
    OBSERVES = 16
    """The program uses the value that this atomic gives."""


class Monitor(IntEnum):
    """Lists the byte offsets in the monitor's record. The launcher fills the fields before `EPOCH`."""

    FIRST = 0
    SHIFT = 8
    MAX_EPOCHS = 16
    CALLBACK = 24
    ARGUMENTS = 32
    """The address of an `Argument` record for pointers of unknown origin, which one for each argument follows."""
    RUNS = 40
    """The address of the current access, as pairs of a tagged address and a number of bytes."""
    SAVED = 48
    """The address of a copy of what those runs held before the access."""
    OWNERS = 56
    """The address of each epoch's program, in 32 bits."""
    LOG = 64
    """The address of the events that Python has not seen, as triples of an epoch, an `Event` and an address."""
    CLOCK = 72
    """The address of a bit for each epoch, which is set if that happens before the current one."""
    EPOCH = 80
    """The number of epochs that have begun."""
    NOW = 88
    """The lowest stamp of the current epoch."""
    OWN = 96
    """The lowest stamp since the current program began, or last waited."""
    ORDERED = 104
    """The lowest stamp of the epoch that was last found to happen before the current one."""
    HAS_ACQUIRED = 112
    CLOCK_IS_STALE = 120
    NEXT_PROGRAM = 128
    SPINS = 136
    RUN_COUNT = 144
    LOG_COUNT = 152
    WAITING = 160
    FAILURE = 168
    FAILED_ADDRESS = 176
    FAILED_STAMP = 184
    OTHER_STAMP = 192
    SIZE = 256


class Argument(IntEnum):
    START = 0
    """The address that the first cell of shadow memory stands for."""
    WRITERS = 8
    """The address of each cell's last writer, or 0 if the argument has no shadow."""
    READERS = 16
    CELL_SHIFT = 24
    """The logarithm of the number of bytes that a cell stands for."""
    VIEW = 32
    """The view's lowest address, or 0 if stores are not checked against it."""
    ROW = 40
    LEVEL_COUNT = 48
    LEVELS = 56
    SIZE = LEVELS + 16 * MAX_LEVELS


class Event(IntEnum):
    ACQUIRE = 0
    RELEASE = 1
    WAIT = 2


class Request(IntEnum):
    """Lists what the monitor may ask of Python."""

    EMPTY_LOG = 0
    UPDATE_CLOCK = 1
    RUN_OTHERS = 2
    RUN_THOSE_WAITING = 3


class Failure(IntEnum):
    NONE = 0
    RACE = 1
    OUTSIDE_VIEW = 2
    OUT_OF_EPOCHS = 3


@dataclass(frozen=True)
class Watch:
    """Describes an access that calls the monitor."""

    name: str
    position: Position | None
    origins: frozenset[int]
    size: int
    writes: bool


@dataclass(frozen=True)
class CheckedCode:
    """Holds a kernel that was compiled with checks.

    One that calls the monitor takes two more arguments: the monitor's record, and room for a block of addresses.
    """

    executable: Executable
    watches: tuple[Watch, ...]
    largest_block: int
