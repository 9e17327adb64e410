"""Passes, what they are told, and the runner."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from lowtide import recording
from lowtide.dialects.core import ModuleOp, Operation, check_op_names, position, walk
from lowtide.errors import Error, InternalError, Position, located
from lowtide.float_modes import default_modes
from lowtide.frames import with_room_for_frames
from lowtide.runtime.abi import Accumulation, Site, Workspace
from lowtide.target import Target


@dataclass(frozen=True)
class Remark:
    """Tells the user what became of some code, or why it did not get a faster lowering."""

    position: Position | None
    text: str


@dataclass
class Context:
    target: Target
    checks: bool = True
    """Whether to test every access against the storage of its argument."""
    contract: bool = True
    """Whether a multiplication and an addition may be fused."""
    assumptions: frozenset[str] = frozenset()
    """What the code may take for granted, so long as it tests each at launch."""
    exporting: bool = False
    """Whether the result is text for other tools, so that ops that only they know may stay and upstream's
    rules hold.
    """
    is_timed: bool = False
    """Whether a function on tensors reads the clock at each of its `steps`."""
    may_start_threads: bool = True
    """Whether a C nest may run on Lowtide's threads, which it may not if the program has OpenMP's."""

    # What passes find out on the way.
    remarks: list[Remark] = field(default_factory=list)
    scratch: int = 0
    """The bytes of scratch memory that a thread needs."""
    work: int = 0
    """The rough cost of one program."""
    written: frozenset[int] = frozenset()
    """The arguments that may be written through."""
    atomic: frozenset[int] = frozenset()
    """The arguments that atomics may touch, with -1 for any memory."""
    may_wait: bool = False
    """Whether a program may wait for another, so that they must start in the order of their ids."""
    fastest_axis: int = 0
    """The axis of the grid along which a thread runs programs. The others follow in their own order."""
    accumulation: Accumulation | None = None
    is_shareable: bool = False
    """Whether threads could share the main loop of a lone program."""
    workspace: Workspace | None = None
    sites: list[Site] = field(default_factory=list)
    """The places where the code can stop; a status of n is the nth."""
    steps: list[Site] = field(default_factory=list)
    """The places where timed code reads the clock: before each dispatch or loop, and at its end."""
    constants: list[str | bytes] = field(default_factory=list)
    """The constants that have become a function's last arguments, each as the name of a resource or as bytes."""

    def status_of(self, site: Site) -> int:
        self.sites += [site] if site not in self.sites else []
        return self.sites.index(site) + 1

    def remark(self, op: Operation, text: str) -> None:
        self.remarks.append(Remark(position(op), text))


@dataclass(frozen=True)
class Pass:
    name: str
    run: Callable[[ModuleOp, Context], None]
    optional: bool = False
    """Whether the program is still right without this pass."""
    removes: tuple[str, ...] = ()
    """The ops and dialects that may not exist after this pass."""

    def __post_init__(self) -> None:
        check_op_names(self.removes, or_dialects=True)


Observer = Callable[[Pass, ModuleOp], None]


@default_modes()
@with_room_for_frames
def run_passes(passes: Sequence[Pass], module: ModuleOp, context: Context, observer: Observer | None = None) -> None:
    """Runs passes in order. The observer sees the module after each, which is where tests verify it."""
    for each in passes:
        if listener := recording.current():
            listener.before_pass(module, context)
        start = time.perf_counter()
        try:
            each.run(module, context)
        except (Error, InternalError):
            raise
        except Exception as error:
            raise InternalError(f"the pass {each.name} failed") from error
        if listener:
            listener.after_pass(each.name, time.perf_counter() - start, module, context)
        if observer:
            observer(each, module)


def check_removed(finished: Pass, module: ModuleOp) -> None:
    """Raises an error that names the first op that a finished pass should have removed."""
    for op in walk(module):
        if op.name in finished.removes or op.name.partition(".")[0] in finished.removes:
            raise InternalError(located(position(op), f"{op.name} is still there after {finished.name}"))
