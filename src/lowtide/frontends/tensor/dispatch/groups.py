"""Puts jobs together in groups, each of which becomes a dispatch.

- After a contraction come the jobs that use each of its results in place: they run on each tile as it is finished.
- Products that stream their weights past the same few rows, as a step's query, key and value do, run side by side.
- Jobs that each need only the same *row* of the others, as those of a softmax or a normalisation do, run row by row.
  So do the padding of an image, the window that slides over it, and what follows.

A group takes no more jobs once another group reads from it. So it can always move to the end of the list.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from lowtide.codegen.matmul.product import STREAMED_ROWS
from lowtide.dialects.core import Location, Operation
from lowtide.frontends.tensor.dispatch.attention import TiledAttention
from lowtide.frontends.tensor.dispatch.panels import Packing
from lowtide.frontends.tensor.dispatch.winograd import Winograd
from lowtide.frontends.tensor.formulas.contractions import Contraction
from lowtide.frontends.tensor.formulas.indices import count, estimate, is_below, place
from lowtide.frontends.tensor.formulas.nodes import FlatBuffer, Formula, is_constant, loads
from lowtide.frontends.tensor.formulas.stages import Stage

FEW_ROWS, LONG_ROW = 8, 1 << 14
"""A job with few, long rows is quicker by itself, since it then has all threads."""


@dataclass(eq=False)
class Job:
    stage: Stage
    location: Location
    contraction: Contraction | None = None
    packing: Packing | None = None
    """This is given if the right side of the contraction is already packed into panels."""
    winograd: Winograd | None = None
    outputs: Sequence[FlatBuffer] = ()
    attention: TiledAttention | None = None
    """An attention is a dispatch by itself, and its stage only lists what it reads."""
    planes: Formula | None = None
    """A job that makes or reads the images of a sliding window offers this many of them as rows."""

    @property
    def loads(self) -> list[Formula]:
        filters = [self.winograd.filters] if self.winograd and self.winograd.filters else []
        return loads(*self.stage.formulas, *filters)

    @property
    def streamed_rows(self) -> FlatBuffer | None:
        """Returns the left side of a packed product that has so few rows that it is over in microseconds."""
        runs = self.contraction.runs if self.contraction and self.packing and not self.winograd else None
        is_low = self.contraction and (count(self.contraction.rows).static or 1 << 60) <= STREAMED_ROWS
        return runs.load.data if runs and is_low else None

    @property
    def steps(self) -> int:
        """Estimates how many times the job's formulas are evaluated."""
        return estimate(count((*self.stage.loops, *self.stage.reduced)))

    def row_loops(self, rows: Formula | None) -> int | None:
        """Returns how many outer loops make up `rows`, or None if no such split leaves a loop to vectorize."""
        loops, lane = self.stage.loops, self.stage.lane()
        found = next((n for n in range(len(loops) + 1) if count(loops[:n]) is rows), None)
        is_scalar = found == len(loops) and not self.stage.reduced
        return found if is_scalar or lane not in loops[:found] else None


@dataclass(eq=False)
class Group:
    jobs: list[Job]
    rows: Formula | None = None
    is_open: bool = True
    before: Operation | None = None
    """The dispatch is inserted before this op."""
    exports: set[FlatBuffer] = field(default_factory=set)


class Groups:
    def __init__(self, may_join: bool) -> None:
        self._may_join = may_join
        self.finished: list[Group] = []
        self._pending: dict[Group, None] = {}
        self._producers: dict[FlatBuffer, tuple[Group, Job]] = {}
        self._products: dict[FlatBuffer, Job] = {}
        """This has the contraction on whose tiles a buffer is computed, if there is one."""
        self._streams: dict[FlatBuffer, Group] = {}
        """This has the latest group that streams weights past the rows in a buffer."""

    def add(self, job: Job) -> None:
        stage = job.stage
        fixed = is_constant(*stage.formulas, *stage.loops, *stage.reduced)
        results = job.attention.results if job.attention else [(x.type, count(stage.loops)) for x in stage.values]
        job.outputs = [FlatBuffer(*each, fixed, len(self._producers) + 1) for each in results]
        read = sorted({each.data for each in job.loads if each.data in self._producers}, key=lambda each: -each.age)
        candidates = dict.fromkeys(self._producers[each][0] for each in read if each.is_constant == fixed)
        if (latest := next(reversed(self._pending), None)) and _are_siblings(job, latest):
            candidates[latest] = None
        if (rows := None if fixed else job.streamed_rows) and rows in self._streams:
            candidates[self._streams[rows]] = None
        group = next((each for each in candidates if each.is_open and self._joins(job, each)), None)
        if group is None:
            group = Group([], is_open=self._may_join and not job.attention)
        group.rows = group.rows or _own_rows(job)
        self._append(job, group)
        if rows:
            self._streams[rows] = group
        for buffer in read:
            if self._producers[buffer][0] is not group:
                self.export(buffer)
        self._pending.pop(group, None)
        self._pending[group] = None
        self._producers.update(dict.fromkeys(job.outputs, (group, job)))

    def _append(self, job: Job, group: Group) -> None:
        """Adds a job at the end of a group, or of the jobs that follow the same contraction as it does."""
        read = (self._products.get(x.data) for x in job.loads)
        products = {job} if job.contraction else {each for each in read if each and each in group.jobs}
        self._products.update({buffer: product for product in products for buffer in job.outputs})
        own = [n for n, each in enumerate(group.jobs) if self._products.get(each.outputs[0]) in products]
        group.jobs.insert(own[-1] + 1 if own else len(group.jobs), job)

    def export(self, buffer: FlatBuffer) -> None:
        if buffer in self._producers:
            group, _ = self._producers[buffer]
            group.is_open = False
            group.exports.add(buffer)

    def finish(self, before: Operation) -> None:
        for group in self._pending:
            group.is_open, group.before = False, before
        self.finished += self._pending
        self._pending = {}

    def _joins(self, job: Job, group: Group) -> bool:
        stage, first = job.stage, group.jobs[0]
        shared = [each for each in job.loads if each.data in self._producers and self._producers[each.data][0] is group]
        if job.attention:
            return False
        if job.contraction:
            return not shared and job.streamed_rows is first.streamed_rows is not None
        if first.contraction:
            is_elementwise = all(x.address is place(stage.loops) and x.data.count is count(stage.loops) for x in shared)
            return is_elementwise and not stage.reduced and len({self._products[x.data] for x in shared}) == 1
        rows = group.rows or _own_rows(job)
        outer = job.row_loops(rows)
        if rows is None or outer is None or first.row_loops(rows) is None:
            return False
        if estimate(rows) < FEW_ROWS and max(job.steps, first.steps) > LONG_ROW:
            return False
        for load in shared:
            source = self._producers[load.data][1]
            length = count(source.stage.loops[source.row_loops(rows) :])
            offset = load.address - place(stage.loops[:outer]) * length
            if any(map(offset.uses, stage.loops[:outer])) or not is_below(offset, length):
                return False
        return True


def _are_siblings(job: Job, group: Group) -> bool:
    """Returns whether a job and a group reduce the same data, as a mean and a variance do."""
    first = group.jobs[0]
    is_alike = _own_rows(job) is group.rows is not None and job.outputs[0].is_constant == first.outputs[0].is_constant
    return is_alike and not {each.data for each in job.loads}.isdisjoint(each.data for each in first.loads)


def _own_rows(job: Job) -> Formula | None:
    """Returns the number of a window's planes, or of the results of a reduction along its axis; otherwise None."""
    return count(job.stage.loops) if not job.contraction and job.stage.lane() in job.stage.reduced else job.planes
