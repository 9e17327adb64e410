"""Decides, partly at run time, whether a nest has enough work for its plan to beat LLVM's own loops.

The first nest that runs also pays for starting threads and touching scratch memory. So a program keeps a *credit*, the
work that its nests have had so far, and stays with the original loops until that would have covered the start.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import islpy as isl

from lowtide.dialects import types
from lowtide.dialects.arith import constant
from lowtide.frontends.c.emit import inspectors
from lowtide.frontends.c.emit.checks import require
from lowtide.frontends.c.emit.flow import amount
from lowtide.frontends.c.emit.values import Evaluator
from lowtide.frontends.c.model import costs, sets
from lowtide.frontends.c.model.model import Apply, Nest, RowTable, Unsupported
from lowtide.frontends.c.schedule.plan import For, MatmulNode, Mode, Node, Strips, TimeTiles, Work

WORTH_RESTRUCTURING, WORTH_THREADS, WORTH_STARTING = 30_000, 400_000, 8_000_000
"""A restructured nest, a loop on threads, and the credit must reach these numbers of scalar operations.

The start takes half a million cycles, and a loop that LLVM vectorizes well does 16 operations in each.
"""
READ_ROW, WRITTEN_ROW = 40, 2000
"""A nest must do this many operations for each row of a table, to repay the test that the rows do not overlap."""
SHORTEST_SWEEP = 80
"""A vector loop must do this many operations each time that it runs, to repay its set-up and its masked last step."""


@dataclass(frozen=True)
class Gain:
    condition: isl.Set
    """This holds of the parameters if the deepest statements run at all."""
    work: Work
    """The gain grows with this work, which must reach `least`."""
    least: int
    total: Work
    uses_credit: bool
    """This is False if the versions may round differently, since equal calls must agree."""
    overheads: Sequence[Work]
    """The total must reach each of these, which stand for the tests that read data."""
    sweeps: Sequence[Work]
    """These are the vector loops of the deepest statements, and one of them must be long enough."""

    @property
    def parameters(self) -> set[str]:
        lines = (line for each in (self.work, self.total, *self.overheads, *self.sweeps) for line in each.lines)
        return {name for each in (self.condition, *lines) for name in each.get_var_names(sets.PARAMETER) if name}


def gain(nest: Nest, plan: Sequence[Node], is_restructured: bool) -> Gain | None:
    domains = {each: points for each in nest.statements if not (points := sets.domain(each.scope)).is_empty()}
    depth = max((each.depth for each in domains), default=0)
    deepest = {each: points for each, points in domains.items() if each.depth == depth}
    nodes = [n for top in plan for n in top.walk() if deepest.keys() & n.statements]
    works = (
        n.step if isinstance(n, TimeTiles) else n.threads for n in nodes if isinstance(n, For | Strips | TimeTiles)
    )
    shared = max((len(each.lines) for each in works if each), default=0)
    if not depth or not (is_restructured or shared):
        return None
    points, cost = sets.union(deepest.values()), costs.operations(deepest)
    lines = [sets.axis(points, n) for n in range(depth)]
    is_relaxed = any(isinstance(x, Apply) and x.properties.get("fastmath") for each in domains for x in each.parts)
    work, least = (lines, WORTH_RESTRUCTURING) if is_restructured else (lines[-shared:], WORTH_THREADS)
    overheads = [*_row_tests(nest)]
    for statement, overhead in inspectors.overheads(nest):
        if len(overhead.lines) >= depth and overhead.cost > cost:
            raise Unsupported("testing {} in advance would take longer than it saves", statement.position)
        overheads.append(overhead)
    vectors = {n.axis for n in nodes if isinstance(n, For) and n.mode in (Mode.VECTOR, Mode.REDUCTION)}
    vectors = {axis for axis in vectors if sets.constant_extent(lines[axis]) is None}  # Others need no set-up.
    has_product = any(isinstance(each, MatmulNode) for each in nodes)
    sweeps = [] if has_product or depth == 1 else [Work([lines[axis]], cost) for axis in sorted(vectors)]
    return Gain(points.params(), Work(work, cost), least, Work(lines, cost), not is_relaxed, overheads, sweeps)


def _row_tests(nest: Nest) -> Iterator[Work]:
    cost = WRITTEN_ROW if any(each.rows for each in nest.written) else READ_ROW
    for array in (each for each in nest.arrays if each.rows):
        rows = (sets.values(scope, RowTable.split(x.offset.poly)[0]) for x, scope in nest.accesses(array))
        yield Work([sets.union(rows).remove_divs()], cost)


def emit(e: Evaluator, gain: Gain) -> bool:
    """Builds the gate, whose last argument points to the credit. Returns False if it could never pass."""
    b, credit = e.b, e.b.block.args[-1]
    require(e, e.holds(gain.condition), "there is work to do")
    with e.assuming(gain.condition):
        if constant(is_worthwhile := b.compare("sge", amount(e, gain.work), gain.least)) == 0:
            return False
        require(e, is_worthwhile, "there is enough work")
        if gain.sweeps:
            longest = reduce(b.max, (amount(e, each) for each in gain.sweeps))
            require(e, b.compare("sge", longest, SHORTEST_SWEEP), "a vector loop is long enough")
        for each in gain.overheads:
            require(e, b.compare("sge", amount(e, gain.total), amount(e, each)), "the work repays the tests")
        if gain.uses_credit:
            before = b.value("ptr.load", [credit], types.index, ordering="monotonic", alignment=8)
            after = b.add(before, amount(e, gain.total))
            with b.when(b.compare("slt", before, WORTH_STARTING)):
                b.op("ptr.store", [after, credit], ordering="monotonic", alignment=8)
            require(e, b.compare("sge", after, WORTH_STARTING), "the program has had enough work")
    return True
