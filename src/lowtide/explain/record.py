"""Records what the compiler did, as plain data."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from lowtide import recording, text
from lowtide.dialects import control
from lowtide.dialects.core import ModuleOp
from lowtide.dialects.spec import prop
from lowtide.errors import Position
from lowtide.recording import Listing
from lowtide.rewrite.passes import Context, Remark
from lowtide.runtime import cache


@dataclass(frozen=True)
class Step:
    name: str
    seconds: float
    listing: Listing | None
    """This is the IR after the pass, or None if the pass changed nothing."""


@dataclass
class Compilation:
    title: str
    steps: list[Step]
    remarks: dict[Remark, None] = field(default_factory=dict)
    is_finished: bool = False
    calls: int = 0
    run_times: Counter[tuple[str, Position | None]] = field(default_factory=Counter)
    """This has the seconds that all calls spent in the dispatches of each module and line."""
    library: Path | None = None
    """This is the file that a kernel is loaded from, if it has line numbers."""
    samples: Counter[Position | None] = field(default_factory=Counter)
    """This has the number of times that the sampler found a kernel at each line."""

    @property
    def seconds(self) -> float:
        return sum(step.seconds for step in self.steps)


class Recorder:
    wants_assembly = True

    def __init__(self) -> None:
        self.compilations: list[Compilation] = []
        self._thread = threading.local()
        """This holds the module that each thread is working on, and its compilation."""

    def begin(self, title: str, step: str, listing: Listing, remarks: Sequence[Remark]) -> None:
        self.compilations.append(Compilation(title, [Step(step, 0, listing)], dict.fromkeys(remarks)))
        self._thread.begun = self.compilations[-1]

    def planned(self, title: str, listing: Listing, remarks: Listing) -> None:
        found = {Remark(position, text): None for text, position in remarks}
        self.compilations.append(Compilation(title, [Step("ATen ops", 0, listing)], found, is_finished=True))

    def timer(self, title: str, steps: Listing) -> Callable[[Sequence[float]], None]:
        compilation = next(each for each in reversed(self.compilations) if each.title == title)

        def add(seconds: Sequence[float]) -> None:
            compilation.calls += 1
            for step, spent in zip(steps, seconds):
                compilation.run_times[step] += spent  # type: ignore[assignment]

        return add

    def before_pass(self, module: ModuleOp, context: Context) -> None:
        """Finds or starts the module's compilation. A new module continues an unfinished one of the same name."""
        if getattr(self._thread, "module", None) is not module:
            title = next((prop(each, "sym_name") for each in control.public_functions(module).values()), "module")
            found = next((each for each in self.compilations if each.title == title and not each.is_finished), None)
            if begun := vars(self._thread).pop("begun", None):
                found = begun
                found.steps.append(Step("new loops", 0, text.listing(module)))
            elif found is None:
                found = Compilation(title, [Step("input", 0, text.listing(module))])
                self.compilations.append(found)
            self._thread.module, self._thread.compilation = module, found

    def after_pass(self, name: str, seconds: float, module: ModuleOp, context: Context) -> None:
        compilation, listing = self._thread.compilation, text.listing(module)
        before = next(step.listing for step in reversed(compilation.steps) if step.listing)
        compilation.steps.append(Step(name, seconds, None if listing == before else listing))
        compilation.remarks.update(dict.fromkeys(context.remarks))

    def emitted(self, seconds: float, assembly: Listing, library: bytes) -> None:
        compilation = getattr(self._thread, "compilation", None)
        if compilation and not compilation.is_finished:  # Otherwise it is Lowtide's own support code.
            compilation.steps.append(Step("assembly", seconds, assembly))
            compilation.is_finished = True
            compilation.library = cache.library_path(library) if library else None


@contextmanager
def recorded() -> Iterator[list[Compilation]]:
    recording.listener = recorder = Recorder()
    try:
        yield recorder.compilations
    finally:
        recording.listener = None
