"""What generated code and the launcher agree on.

A kernel is one function, which runs the programs from `begin` to `end` and gives 0 or a status:

    i64 run(ptr frame, ptr arena, i64 begin, i64 end)

The *frame* is read-only and shared by all threads. It holds a header and then a slot for each
argument, all in 8-byte fields. An *arena* belongs to one thread: a header, then its scratch memory.

A function of a whole program takes a record of `Threads`, or null, before its own arguments, and gives a status too.
"""

from dataclasses import dataclass
from enum import IntEnum
from math import prod
from typing import NamedTuple

from lowtide.errors import Position

ENTRY = "lowtide_run"
SUPPORT = tuple(f"lowtide_{name}" for name in ("launch", "enter", "leave", "allocate", "release", "parallel"))
"""The functions that `backend.support` exports."""

THREAD_WORK = 6000
"""The least work, in the units of `codegen.costs`, that pays for waking one more thread."""
CHUNK_WORK = 2000
"""The least work that pays for a thread's claiming a chunk of programs."""
POLL_WORK = 1 << 18
"""The most work that a launch does without looking for Ctrl-C: 0.1 ms at best, and 30 ms if every load misses."""

DISJOINT, IN_RANGE, EXCLUSIVE = "disjoint", "in_range", "exclusive"
ASSUMPTIONS = frozenset({DISJOINT, IN_RANGE, EXCLUSIVE})
"""What a kernel's first variant takes for granted."""
ALONE = "alone"
"""This assumes that the grid has one program, and that the iterations of its main loop may be shared among threads."""


def grid_order(fastest_axis: int) -> list[int]:
    """Returns the axes of a grid in the order in which they vary with a program's number, the fastest first."""
    return sorted(range(3), key=lambda axis: axis != fastest_axis)


def overlapping(argument: int) -> str:
    """Returns the name of the exception to `DISJOINT` that lets an argument share storage with others that have one."""
    return f"overlapping_{argument}"


class Frame(IntEnum):
    """Lists the byte offsets of the fields in the record that describes one launch."""

    ENTRY = 0
    ARENAS = 8
    ARENA_SIZE = 16
    THREADS = 24
    GOMP_PARALLEL = 32
    """The address of OpenMP's `GOMP_parallel`, or 0 to use Lowtide's own workers."""
    OMP_THREAD_NUMBER = 40
    TOGETHER = 48
    """Whether every program needs a thread of its own."""
    GRAIN = 56
    """The fewest programs that are worth claiming at a time."""
    PROGRAMS = 64
    GRID = 72
    INTERRUPTIBLE = 96
    """Whether Ctrl-C should stop the launch."""
    STRIDE = 104
    """The bytes from one thread's copy of the frame to the next, or 0 if they share one."""
    SLOTS = 136
    """The slot of argument 0. Before it is one whose storage is all of memory."""


class Slot(IntEnum):
    VALUE = 0
    """An address, an integer, an f64 for either wide float, or the bits of a narrow float."""
    STORAGE = 8
    STORAGE_SIZE = 16
    SIZE = 24


ALL_MEMORY = (4096, 1 << 62)
"""The bounds of a pointer whose storage is unknown. They leave out the first page, so that null is still caught."""


class Arena(IntEnum):
    """Lists the byte offsets in a thread's own memory.

    Fields that other threads touch have cache lines of their own.
    """

    PROGRAM = 0
    DETAILS = 8
    STATUS = 24
    HAS_RUN = 32
    """This is 0 when a launch starts, so that what an earlier one left in scratch memory is not trusted."""
    NEXT = 128
    """The first unclaimed program of this thread's share."""
    STOP = 256
    """In the first arena only: the lowest program that has failed."""
    SAVED_HANDLER = 384
    """In the first arena only: what SIGINT did before the launch."""
    SCRATCH = 640


NEVER = (1 << 63) - 1
"""The value of `Arena.STOP` while no program has failed."""
INTERRUPTED = -1
"""The value of `Arena.STOP` after Ctrl-C."""
ABANDONED = -1
"""The status of a program that gave up, because another failed or the launch was interrupted."""
OUT_OF_MEMORY, SHORT_OF_THREADS = -2, -3
"""The statuses of a launch that could not get its memory, or its threads."""


class Threads(IntEnum):
    COUNT = 0
    GOMP_PARALLEL = 8
    OMP_THREAD_NUMBER = 16


class Team(IntEnum):
    """Lists the byte offsets in the record of one call's threads and memory.

    It starts with a frame that has one slot.
    """

    THREADS = 192
    DEFAULT_THREADS = 200
    BLOCKS = 208
    TASK = 216
    STEP = 224
    """How many iterations of the task a thread runs before it looks whether the launch has been stopped."""
    SIZE = 256


class Chunk(IntEnum):
    """Lists the byte offsets in the record of one of a team's blocks of memory."""

    NEXT = 0
    DATA = 8
    SIZE = 16
    IN_USE = 24
    """How many of its bytes were asked for, or 0 if it is free."""
    RECORD = 32


class Pool(IntEnum):
    LOCK = 0
    PROCESS = 8
    """The id of the process in which the workers were started."""
    STARTED = 16
    WORKERS = 24
    """The address of the workers' records.

    They are on the heap, so as not to spread a C program's variables over pages.
    """
    KEY = 32
    """A `pthread_key_t`, whose destructor stops the workers."""
    SIZE = 64


class Worker(IntEnum):
    JOB = 0
    """The worker's job: 0 when it is idle, a frame that is on offer, `BUSY`, or `QUIT`."""
    ASLEEP = 8
    NUMBER = 16
    HANDLE = 24
    FLOAT_MODE = 32
    """How the job's owner rounds, and treats subnormal numbers."""
    WAKE_UPS = 40
    """The futex on which the worker sleeps, which counts its wake-ups."""
    SIZE = 128


BUSY, QUIT = 1, 2


@dataclass(frozen=True)
class Site:
    """A place where a kernel can stop."""

    kind: str
    """Either "access", whose details are the argument and the address, or "assertion" or "assumption"."""
    text: str
    position: Position | None = None


@dataclass(frozen=True)
class Accumulator:
    """Describes an argument that a kernel only combines values into."""

    argument: int
    dtype: str = ""
    """NumPy's code for its elements, or nothing if copies of it cannot be merged."""
    function: str = ""
    """The name of NumPy's function that merges them."""
    identity: float = 0


@dataclass(frozen=True)
class Accumulation:
    """Describes code that assumes `EXCLUSIVE`, with guesses of a program's updated elements and of its cost."""

    accumulators: tuple[Accumulator, ...]
    updates: int
    work: int


@dataclass(frozen=True)
class Workspace:
    """Gives the bytes of the memory that is the last argument of code which assumes `ALONE`."""

    zeros: int
    """This many at its start must be zeros."""
    common: int
    for_each_thread: int


@dataclass(frozen=True)
class Executable:
    code: bytes
    """The bytes of the object file."""
    scratch: int = 0
    work: int = 0
    written: tuple[int, ...] = ()
    sites: tuple[Site, ...] = ()
    atomic: tuple[int, ...] = ()
    """The arguments that atomics may touch, with -1 for any memory."""
    accumulation: Accumulation | None = None
    is_shareable: bool = False
    """Whether the kernel has a variant that assumes `ALONE`."""
    workspace: Workspace | None = None
    fastest_axis: int = 0


@dataclass(frozen=True)
class Parameter:
    dtype: str
    """NumPy's name for the element type."""
    shape: tuple[int | None, ...] | None
    """The sizes of a tensor, with None for each dynamic one, or None for a scalar."""

    @property
    def is_dynamic(self) -> bool:
        return None in (self.shape or ())

    @property
    def count(self) -> int:
        """The number of elements, or 0 if a size is dynamic."""
        return prod(size or 0 for size in self.shape or ())


@dataclass(frozen=True)
class Routine:
    """Describes a function on row-major tensors: `i64 ENTRY(ptr threads, ptr slots)`, with 8 bytes to a slot.

    A scalar argument has one slot. A tensor has one for its address, and then one for each dynamic size. Then each
    result has one, which says where to write it. For a result with a dynamic size, what is written there is the
    address of memory that the caller must `free`, and then every size; but a function that is marked as working in
    place writes the elements of every result. Timed code has one more slot, for a `timespec` for each of its steps.
    """

    code: bytes
    inputs: tuple[Parameter, ...]
    outputs: tuple[Parameter, ...]
    sites: tuple[Site, ...]
    steps: tuple[Site, ...] = ()


class Recipe(NamedTuple):
    """Says how a prepared constant is made. Equal recipes give equal bytes from the same arguments, in any program."""

    digest: str
    arguments: tuple[int, ...]


@dataclass(frozen=True)
class TensorCode:
    main: Routine
    prepare: Routine | None
    """The routine that takes the frozen arguments and then the constants, and returns the last arguments of `main`."""
    constants: tuple[str | bytes, ...]
    """The constant arguments, each as the name of a resource or as bytes."""
    recipes: tuple[Recipe | None, ...] = ()
    """With frozen arguments, a recipe for each result of `prepare`, or None for one that cannot be shared."""
