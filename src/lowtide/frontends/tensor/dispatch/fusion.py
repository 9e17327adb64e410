"""Decides which tensors are stored. Every other one is computed where it is read."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from lowtide.dialects import control
from lowtide.dialects.attention import TILED
from lowtide.dialects.core import Block, ModuleOp, Operation, Value, blocks, body, erase, walk
from lowtide.frontends.tensor.dispatch import attention, operands, windows, winograd
from lowtide.frontends.tensor.dispatch.constants import constants
from lowtide.frontends.tensor.dispatch.groups import Groups, Job
from lowtide.frontends.tensor.dispatch.integer_products import as_integers
from lowtide.frontends.tensor.dispatch.partial_sums import in_parts
from lowtide.frontends.tensor.dispatch.reads import FUSIBLE, Reads, is_view
from lowtide.frontends.tensor.dispatch.remarks import remarks
from lowtide.frontends.tensor.dispatch.workgroups import WorkgroupsWriter
from lowtide.frontends.tensor.formulas import quantized
from lowtide.frontends.tensor.formulas.attention import read_attention
from lowtide.frontends.tensor.formulas.indices import count, estimate, place, substitute
from lowtide.frontends.tensor.formulas.nodes import (
    Formula,
    apply,
    cost,
    in_order,
    is_constant,
    load,
    loads,
    loop,
    number_of,
)
from lowtide.frontends.tensor.formulas.reader import Generic, Reader
from lowtide.frontends.tensor.formulas.stages import Stage, TensorFormula, summed_in_f32, varying
from lowtide.rewrite import shape_analysis
from lowtide.rewrite.passes import Context

MAX_NODES = 300
"""A formula with more nodes than this is stored instead of being inlined."""
ALWAYS_UNROLLED, UNROLLED_ACROSS, UNROLLED_WINDOW = 4, 64, 25
"""These are the most steps that are unrolled: of any reduction, of one that is vectorized across, and of a window."""


def form_dispatches(module: ModuleOp, context: Context, fuse: bool = True) -> None:
    """Groups generics into dispatches. Without `fuse`, each generic becomes a dispatch of plain loops."""
    for function in control.functions(module):
        sizes, known, pending = shape_analysis.used_as_sizes(function), set(constants(function)), [body(function)]
        while pending:
            block = pending.pop()
            if any(op.name in ("linalg.generic", TILED) for op in block.ops):
                _Fuser(block, Reader(sizes, known), context, fuse).run(known)
            pending += [inner for op in block.ops if op.name in control.STRUCTURED for inner in blocks(op)]


class _Fuser:
    def __init__(self, block: Block, reader: Reader, context: Context, fuse: bool) -> None:
        self._ops, self._reader, self._context, self._fuse = list(block.ops), reader, context, fuse
        self._reads, self._groups, self._op = Reads(block), Groups(fuse), self._ops[0]
        self._operands: dict[TensorFormula, TensorFormula] = {}
        self._axes: dict[tuple[int, Formula], Formula] = {}
        """This has one loop for each position and length, in terms of which equal operands are the same formula."""

    def run(self, known: set[Value]) -> None:
        waiting: dict[Value, TensorFormula] = {}
        escaping: dict[Value, tuple[TensorFormula, Operation]] = {}
        for op in self._ops:
            self._op = op
            if op.name == "linalg.generic":
                self._generic(op)
            elif op.name == TILED:
                self._attention(op)
            elif op.name not in FUSIBLE:
                for value in (x for inner in (op, *walk(op)) for x in inner.operands if x in waiting):
                    escaping[value] = waiting.pop(value), op
                    self._groups.finish(op)
            for value in filter(self._reads.whole.__contains__, op.results if op.name in FUSIBLE else ()):
                waiting[value] = self._row_major(self._reader.tensor(value))
                self._groups.export(waiting[value].formula.data)
            if op.name == "flow.tensor.reshape" and self._reads.times[op.results[0]]:
                self._reader.tensor(op.results[0])  # Now, so that a long chain of them is not read by recursion.
        self._groups.finish(self._op)
        self._context.remarks += [
            remark for group in self._groups.finished if group.exports for remark in remarks(group)
        ]
        WorkgroupsWriter(self._reader.sources, known).run(self._groups.finished, escaping)
        for op in reversed(self._ops):
            if op.name in (*FUSIBLE, "tensor.empty", "linalg.fill") and not any(each.uses for each in op.results):
                erase(op)

    def _generic(self, op: Operation) -> None:
        reads = self._reads
        used = [n for n, result in enumerate(op.results) if reads.times[result] or result in reads.whole]
        if not used:
            return
        generic = self._reader.generic(op)
        formulas = self._reduce(generic, used) if generic.stage.reduced else [generic.stage.values[n] for n in used]
        for n, formula in zip(used, formulas):
            result, tensor = op.results[n], TensorFormula(tuple(generic.axes[n]), formula)
            if result in reads.whole:
                tensor = self._row_major(tensor)
            elif self._fuse and quantized.is_dequantized(tensor):
                tensor = self._with_stored_levels(tensor)
            elif formula.kind != "load" and not self._is_inlined(op, result, tensor):
                loops = varying(tensor.loops, formula) if self._fuse else tensor.loops
                tensor = TensorFormula(tensor.loops, *self._store(Stage(loops, (formula,)), reorder=self._fuse))
            self._reader.tensors[result] = tensor

    def _attention(self, op: Operation) -> None:
        given = read_attention(op, self._reader)
        refined, origins = given.refined()
        tiled = attention.prepare(refined, self._row_major)
        self._groups.add(job := Job(tiled.stage, op.location, attention=tiled))
        for result, buffer, (name, layout) in zip(op.results, job.outputs, tiled.layouts.items()):
            stored = TensorFormula(given.loops(name), load(buffer, *substitute([place(layout)], origins)))
            self._reader.tensors[result] = stored.reshaped(self._reader.shape(result))

    def _is_inlined(self, op: Operation, result: Value, tensor: TensorFormula) -> bool:
        if not self._fuse or len(in_order([tensor.formula])) > MAX_NODES:
            return False
        formula = tensor.formula
        is_number = not formula.variables and not loads(formula) and is_constant(formula) and cost(formula) <= 1
        if is_view(op) or is_number or (quantized.is_nibble(formula) and quantized.is_extracted(formula)):
            return True
        largest = max((estimate(each.data.count) for each in loads(tensor.formula)), default=0)
        is_folded = is_constant(tensor.formula) and estimate(count(tensor.loops)) <= largest
        return self._reads.times[result] <= 1 and not is_folded

    def _with_stored_levels(self, tensor: TensorFormula) -> TensorFormula:
        stored = {
            x: self._store(Stage(tuple(filter(x.uses, tensor.loops)), (x,)), reorder=True)[0]
            for x in quantized.parts_of(tensor.formula)
            if quantized.is_level(x) and not quantized.is_extracted(x)
        }
        return TensorFormula(tensor.loops, *substitute([tensor.formula], stored))

    def _operand(self, tensor: TensorFormula) -> TensorFormula:
        """Stores a copy for a contraction, unless another, such as a sibling projection, has asked for the same."""
        loops = tuple(self._axes.setdefault((n, length), loop(length)) for n, length in enumerate(tensor.shape))
        if (key := TensorFormula(loops, tensor.at(loops))) not in self._operands:
            self._operands[key] = self._row_major(tensor)  # The key's loops would tie its recipe to earlier jobs.
        return self._operands[key]

    def _row_major(self, tensor: TensorFormula, plane_axes: int = 0) -> TensorFormula:
        if tensor.buffer:
            return tensor
        stage = Stage(tensor.loops, (tensor.formula,))
        return TensorFormula(tensor.loops, *self._store(stage, reorder=False, plane_axes=plane_axes))

    def _store(self, stage: Stage, *, reorder: bool, plane_axes: int = 0) -> list[Formula]:
        """Adds a job. If it belongs to a sliding window, that many of its last loops make up a plane."""
        stage, origins = stage.refined()
        stage = stage.in_memory_order().rejoined(origins) if reorder else stage
        planes = windows.planes(stage, plane_axes)
        return self._add(Job(stage, self._op.location, planes=planes), origins)

    def _add(self, job: Job, origins: Mapping[Formula, Formula]) -> list[Formula]:
        """Adds a job, and returns loads of its results in terms of the loops that its own were derived from."""
        self._groups.add(job)
        (address,) = substitute([place(job.stage.loops)], origins)
        return [load(buffer, address) for buffer in job.outputs]

    def _reduce(self, generic: Generic, used: Sequence[int]) -> list[Formula]:
        narrow = _only(generic.stage, used)
        results = self._totals(generic, summed_in_f32(narrow))[: len(used)]
        return [x if x.type == y.type else apply("arith.truncf", y.type, x) for x, y in zip(results, narrow.values)]

    def _totals(self, generic: Generic, stage: Stage) -> list[Formula]:
        if not self._fuse:
            return self._store(stage, reorder=False)
        stage = stage.without_repeats()
        steps = count(stage.reduced).static
        if count(stage.loops).static == 0:
            return [*stage.starts]  # No total is ever read.
        if steps is not None and steps <= ALWAYS_UNROLLED:
            return stage.unrolled()
        inputs = [(self._reader.tensor(value), subscripts) for value, subscripts in generic.inputs]
        integers = as_integers(stage, self._context.target)
        if total := self._contract(integers.stage if integers else stage, inputs):
            total = integers.finished(total, partial(self._store, reorder=True)) if integers else total
            is_plain = number_of(stage.starts[0]) == 0
            return [total if is_plain else apply(stage.values[0].kind, total.type, *stage.starts, total)]
        is_window = windows.is_window(stage, inputs)
        stage = windows.with_images_along_lanes(stage, inputs, self._row_major)
        ordered, most = stage.refined()[0].in_memory_order(), UNROLLED_WINDOW if is_window else UNROLLED_ACROSS
        is_small = steps is not None and steps <= most and steps * len(in_order(stage.values)) <= 8 * MAX_NODES
        if (is_small or is_window) and ordered.lane() in ordered.loops:
            stage = windows.with_weights_along_lanes(stage, self._row_major)
            if is_small:
                return stage.unrolled()
            return self._store(stage, reorder=True, plane_axes=2)
        return self._store(in_parts(stage, lambda first: self._store(first, reorder=True)), reorder=True)

    def _contract(self, stage: Stage, inputs: Sequence[operands.Operand]) -> Formula | None:
        """Returns a sum of products from zero, or None if the stage does not suit the micro-kernel."""
        if found := winograd.prepare_gradient(stage, self._context.target):
            contraction, origins, gradient = found
            (total,) = self._add(Job(contraction.stage, self._op.location, contraction, winograd=gradient), origins)
            if contraction.batch:
                step = apply("arith.addf", total.type, *stage.totals, total)
                parts = Stage(stage.loops, (step,), contraction.batch, stage.totals, contraction.stage.starts)
                (total,) = self._store(parts, reorder=True)
            return total
        if not (prepared := operands.prepare(stage, inputs, self._context.target, self._operand)):
            return None
        contraction, origins, packing = prepared
        tiled = winograd.prepare(contraction, self._row_major) if packing else None
        return self._add(Job(contraction.stage, self._op.location, contraction, packing, tiled), origins)[0]


def _only(stage: Stage, used: Sequence[int]) -> Stage:
    """Returns the stage with the used totals first, and without any total that they do not depend on."""
    kept = list(used)
    for n in kept:
        kept += [m for m, total in enumerate(stage.totals) if stage.values[n].uses(total) and m not in kept]
    values, totals, starts = (tuple(each[n] for n in kept) for each in (stage.values, stage.totals, stage.starts))
    return replace(stage, values=values, totals=totals, starts=starts)
