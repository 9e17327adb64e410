"""Writes groups of jobs as `flow.dispatch.workgroups`. Its tensors are flat, and each job is one generic."""

from collections.abc import Mapping, Sequence

from lowtide.dialects import attention, linalg, types
from lowtide.dialects.core import Block, Operation, Type, Value, ancestor_beside
from lowtide.dialects.iree import DISPATCH
from lowtide.dialects.spec import Index
from lowtide.frontends.tensor.dispatch import jobs
from lowtide.frontends.tensor.dispatch.attention import TiledAttention
from lowtide.frontends.tensor.dispatch.constants import MAY_FAIL
from lowtide.frontends.tensor.dispatch.groups import Group, Job
from lowtide.frontends.tensor.dispatch.reads import FUSIBLE
from lowtide.frontends.tensor.formulas.indices import place
from lowtide.frontends.tensor.formulas.nodes import FlatBuffer, Formula, in_order, loop
from lowtide.frontends.tensor.formulas.stages import Stage, TensorFormula
from lowtide.frontends.tensor.formulas.writer import Writer
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.dynamic_tensors import empty, extract, reshaped, tensor_type
from lowtide.rewrite.static_tensors import generic, loop_index


def _flat_type(buffer: FlatBuffer) -> Type:
    return types.tensor([types.DYNAMIC if buffer.count.static is None else buffer.count.static], buffer.element)


def _lengths(w: Writer, formulas: Sequence[Formula]) -> list[Index]:
    return [w(each) if each.static is None else each.static for each in formulas]


class WorkgroupsWriter:
    def __init__(self, sources: Mapping[FlatBuffer, Value], constants: set[Value]) -> None:
        self._values, self._constants = dict(sources), constants

    def run(self, groups: Sequence[Group], escaping: Mapping[Value, tuple[TensorFormula, Operation]]) -> None:
        """Writes each group's dispatch.

        `escaping` maps each tensor that a non-fusible op uses to its formula and first user.
        """
        for group in groups:
            if group.exports:
                self._dispatch(group)
        for value, (tensor, user) in escaping.items():
            w, buffer = Writer(Builder.at(user), _no_loads), tensor.formula.data
            new = reshaped(w.b, self._values[buffer], value.type, _lengths(w, tensor.shape))
            if buffer.is_constant:
                self._constants.add(new)
            value.replace_uses_with_if(new, lambda use: ancestor_beside(use.operation, user).name not in FUSIBLE)  # noqa: B023

    def _dispatch(self, group: Group) -> None:
        assert group.before is not None and group.before.parent is not None
        own = [buffer for job in group.jobs for buffer in job.outputs]
        roots = [
            x for job in group.jobs for x in (*job.stage.loops, *job.stage.reduced, *job.stage.formulas, *job.loads)
        ]
        read = [*dict.fromkeys(x.data for x in in_order(roots) if x.kind == "load" and x.data not in own)]
        leaves = [x for x in in_order([*roots, *(each.count for each in read)]) if x.kind in ("size", "input")]
        leaves.sort(key=lambda leaf: leaf.kind != "size")
        exports = [buffer for buffer in own if buffer in group.exports]

        block = Block(arg_types=[*(leaf.type for leaf in leaves), *map(_flat_type, read)])
        b, flat = Builder(block, None, group.jobs[0].location), dict[FlatBuffer, Value]()
        w = Writer(b, lambda buffer, at: extract(b, flat[buffer], [at]))
        with w.given(dict(zip(leaves, block.args))):
            for buffer, argument in zip(read, block.args[len(leaves) :]):
                is_static = buffer.count.static is not None
                flat[buffer] = (
                    argument
                    if is_static
                    else b.value("flow.tensor.tie_shape", [argument, [w(buffer.count)]], argument.type)
                )
            for job in group.jobs:
                with b.placed(job.location):
                    op = _job(w, job, group.rows)
                    if job.winograd:
                        linalg.mark(op, jobs.WINOGRAD, job.winograd.side)
                    if job.winograd and job.winograd.filters:
                        linalg.mark(op, jobs.FILTERS, len(leaves) + read.index(job.winograd.filters.data))
                    for buffer, result in zip(job.outputs, op.results):
                        flat[buffer] = reshaped(b, result, _flat_type(buffer), _lengths(w, [buffer.count]))
        b.op("flow.return", [[flat[buffer] for buffer in exports]])

        w = Writer(b := Builder(group.before.parent, group.before, b.location), _no_loads)
        tensors = [self._flat(w, buffer) for buffer in read]
        dims = ([w(each.count) for each in side if each.count.static is None] for side in (read, exports))
        op = b.op(DISPATCH, [[], [*w.all(leaves), *tensors], *dims], [*map(_flat_type, exports)], block)
        linalg.mark(op, jobs.SIZES, sum(leaf.kind == "size" for leaf in leaves))
        free = [_overwritable(group, result) for result in exports]
        pairs = [(n, m) for n, own in enumerate(free) for m, buffer in enumerate(read, len(leaves)) if buffer in own]
        op.attributes[jobs.OVERWRITES] = jobs.PAIRS.encode(tuple(pairs))
        if any(x.kind == "assert" for x in in_order(roots)):
            linalg.mark(op, MAY_FAIL)
        self._values.update(zip(exports, op.results))

    def _flat(self, w: Writer, buffer: FlatBuffer) -> Value:
        value, type = self._values[buffer], _flat_type(buffer)
        return value if value.type == type else reshaped(w.b, value, type, _lengths(w, [buffer.count]))


def _overwritable(group: Group, result: FlatBuffer) -> set[FlatBuffer]:
    """Returns the buffers that a result may be written over: only its own map reads them, and only where it writes."""
    (job,) = (each for each in group.jobs if result in each.outputs)
    here = place(job.stage.loops)
    needed = {x.data for each in group.jobs for x in each.loads if each is not job or x.address is not here}
    return set() if job.stage.reduced else {x.data for x in job.loads if x.type == result.element} - needed


def _no_loads(buffer: FlatBuffer, at: Value) -> Value:
    raise AssertionError("a size is no load")


def _job(w: Writer, job: Job, rows: Formula | None) -> Operation:
    if job.attention:
        return _attention(w, job.attention, job.outputs)
    op = _generic(w, job.stage)
    outer = job.row_loops(rows)
    linalg.mark(op, jobs.JOB, -1 if outer is None else outer)
    if contraction := job.contraction:
        linalg.mark(op, jobs.COLUMNS, contraction.column_loops)
        if job.packing:
            linalg.mark(op, jobs.PANEL, job.packing.width)
            linalg.mark(op, jobs.MEMBERS, job.packing.members)
    return op


def _attention(w: Writer, tiled: TiledAttention, results: Sequence[FlatBuffer]) -> Operation:
    """Writes each input as a generic that is no job, and so will be read where it lies."""
    a, inputs = tiled.formulas, list[Value]()
    every = *a.batch, *a.axes.values()
    for name, x in a.inputs.items():
        own = a.loops(name)
        loops = *(each if each in own else loop(1) for each in a.batch), *own[-len(attention.AXES[name]) :]
        inputs += _generic(w, Stage(loops, (x,))).results
    outputs = [empty(w.b, _flat_type(each), _lengths(w, [each.count])) for each in results]
    layouts = tuple(tuple(map(every.index, each)) for each in tiled.layouts.values())
    op = w.b.op(attention.TILED, [inputs, outputs], [each.type for each in outputs], layouts=layouts)
    op.properties.update(a.op.properties)
    return op


def _generic(w: Writer, stage: Stage) -> Operation:
    b, loops, rank = w.b, (*stage.loops, *stage.reduced), len(stage.loops)
    lengths = _lengths(w, [each.length for each in loops])
    if stage.reduced:
        outputs = list[Value](_generic(w, Stage(stage.loops, stage.starts)).results)
        inputs = [empty(b, tensor_type(lengths[rank:], types.i1), lengths[rank:])]  # It says how long those loops are.
    else:
        inputs, outputs = [], [empty(b, tensor_type(lengths, each.type), lengths) for each in stage.values]

    def fill(*arguments: Value) -> list[Value]:
        used = [(n, each) for n, each in enumerate(loops) if any(value.uses(each) for value in stage.values)]
        with w.given({each: loop_index(b, n) for n, each in used} | dict(zip(stage.totals, arguments[1:]))):
            return w.all(stage.values)

    reduced, kept = range(rank, len(loops)), range(rank)
    op = generic(b, len(loops), [(each, reduced) for each in inputs], [(each, kept) for each in outputs], fill)
    linalg.mark(op, linalg.IN_BOUNDS)
    return op
