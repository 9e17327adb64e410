"""Reads a dispatch's jobs, gives their buffers memory, and picks the shape of the loops."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

from lowtide.codegen.matmul.engine import write_on_threads
from lowtide.dialects import control, linalg, ptr, types
from lowtide.dialects.attention import TILED
from lowtide.dialects.core import ModuleOp, Operation, Value, body, body_ops, erase, retype, terminator
from lowtide.frontends.tensor.dispatch import jobs
from lowtide.frontends.tensor.dispatch.lifetimes import origin
from lowtide.frontends.tensor.formulas.contractions import Contraction, factors
from lowtide.frontends.tensor.formulas.indices import count, digits, place, substitute
from lowtide.frontends.tensor.formulas.nodes import ZERO, FlatBuffer, Formula, load, loads, loop
from lowtide.frontends.tensor.formulas.reader import Reader
from lowtide.frontends.tensor.formulas.stages import Stage, TensorFormula
from lowtide.frontends.tensor.formulas.winograd import Convolution, FilterGradient
from lowtide.frontends.tensor.to_loops.attention import AttentionWriter
from lowtide.frontends.tensor.to_loops.kernel import DispatchWriter, Store
from lowtide.frontends.tensor.to_loops.maps import write_map
from lowtide.frontends.tensor.to_loops.products import ProductAdapter
from lowtide.frontends.tensor.to_loops.reductions import write_reduction
from lowtide.frontends.tensor.to_loops.winograd.convolution import ConvolutionWriter
from lowtide.frontends.tensor.to_loops.winograd.gradient import GradientWriter
from lowtide.rewrite import shape_analysis
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.passes import Context

MAX_ROW_BYTES = 1 << 18
"""A longer row of a tensor that no other dispatch needs is not kept in scratch memory."""


@dataclass(frozen=True)
class _Job:
    op: Operation
    stage: Stage
    outputs: Sequence[FlatBuffer]

    @property
    def outer(self) -> tuple[Formula, ...]:
        return self.stage.loops[: linalg.marked(self.op, jobs.JOB)]

    @property
    def inner(self) -> tuple[Formula, ...]:
        return self.stage.loops[len(self.outer) :]


def dispatch_to_loops(module: ModuleOp, context: Context) -> None:
    for function in control.functions(module):
        if jobs.SIZES in function.attributes:
            _lower(function, context)


def _read(function: Operation, reader: Reader) -> list[_Job]:
    found = []
    for op in (op for op in body(function).ops if op.name == "linalg.generic"):
        stage = reader.generic(op).stage
        tensors = [TensorFormula(stage.loops, value) for value in stage.values]
        if jobs.JOB in op.attributes:
            found.append(_Job(op, stage, [FlatBuffer(value.type, count(stage.loops)) for value in stage.values]))
            tensors = [TensorFormula.stored(buffer, tensors[0].shape) for buffer in found[-1].outputs]
        reader.tensors.update(zip(op.results, tensors))
    return found


def _lower(function: Operation, context: Context) -> None:
    block, end = body(function), terminator(body(function))
    reader = Reader({*block.args[: linalg.marked(function, jobs.SIZES)], *shape_analysis.used_as_sizes(function)})
    found = _read(function, reader)
    attention = next((AttentionWriter(op, reader) for op in block.ops if op.name == TILED), None)
    results = [reader.tensor(value).formula.data for value in end.operands]
    tied = {buffer: origin(value) for buffer, value in reader.sources.items()}
    end.operands = []
    for op in reversed(body_ops(block)):
        if types.is_tensor(op.results[0].type):
            erase(op)
    pointers: dict[Value, Value] = {
        argument: retype(argument, ptr.POINTER) for argument in block.args if types.is_tensor(argument.type)
    }
    k = DispatchWriter(Builder(block, end, function.location), context.target)
    for buffer, argument in tied.items():
        k.locate(buffer, pointers[argument])
    for buffer in results:
        k.locate(buffer, block.insert_arg(ptr.POINTER, len(block.args)))
    if attention:
        attention.write(k)
    elif not _as_products(k, found, block.args):
        _as_rows(k, found)
    for buffer in (buffer for job in found for buffer in job.outputs if buffer in k.pointers and buffer not in results):
        k.b.op("rt.release", [k.pointers[buffer]])
    function.attributes.clear()
    control.update_function_type(function)


def _as_products(k: DispatchWriter, found: Sequence[_Job], arguments: Sequence[Value]) -> bool:
    """Writes the jobs as blocked products, or returns False if the engine cannot take them."""
    starts = [n for n, job in enumerate(found) if linalg.marked(job.op, jobs.COLUMNS)]
    products = []
    for first, *others in (found[start:stop] for start, stop in pairwise([*starts, len(found)])):
        if not factors(first.stage) or count(first.stage.reduced) is ZERO:
            return False
        marks = jobs.COLUMNS, jobs.PANEL, jobs.MEMBERS, jobs.WINOGRAD, jobs.FILTERS
        columns, panel, members, side, filters = (linalg.marked(first.op, name) for name in marks)
        contraction, finish = Contraction(first.stage, columns or 0, k.target), partial(_finish, k, first, others)
        is_packed = (panel, members) == (contraction.tile.width, contraction.instruction.members)
        if side and filters is None and (gradient := FilterGradient.of(contraction)):
            GradientWriter(k, gradient, side, finish).write(gradient.slopes)
        elif side and filters is not None and is_packed and (convolution := Convolution.of(contraction)):
            ConvolutionWriter(k, convolution, side, finish).write(arguments[filters])
        elif (runs := contraction.runs) and (own := ProductAdapter(k, contraction, runs, finish).product(is_packed)):
            products.append(own)
        else:
            return False
    if products:
        write_on_threads(k.b, products, k.target)
    return bool(starts)


def _finish(k: DispatchWriter, product: _Job, others: Sequence[_Job], at: Formula, total: Formula) -> list[Store]:
    values = {product.outputs[0]: total}
    for job in others:
        earlier = {each: values[each.data] for each in loads(*job.stage.values) if each.data in values}
        values[job.outputs[0]] = substitute(job.stage.values, earlier | digits(at, job.stage.loops))[0]
    return [(buffer, at, value) for buffer, value in values.items() if buffer in k.pointers]


def _write(k: DispatchWriter, job: _Job, stage: Stage, at: Formula) -> None:
    with k.b.located(job.op):
        if stage.reduced:
            write_reduction(k, stage, job.outputs, at)
        else:
            write_map(k, stage.loops, (job.outputs[0], at, stage.values[0]))


def _as_rows(k: DispatchWriter, found: Sequence[_Job]) -> None:
    has_rows = len(found) > 1 and linalg.marked(found[0].op, jobs.JOB) != -1
    lengths: dict[FlatBuffer, Formula] = {}
    """This has the length of a row, for each buffer that holds only one row at a time."""
    for job, buffer in [(each, x) for each in found for x in each.outputs if x not in k.pointers]:
        length, size = count(job.inner), types.size(buffer.element)
        if has_rows and length.static is not None and length.static * size <= MAX_ROW_BYTES:
            lengths[buffer] = length
        else:
            k.locate(buffer, k.b.value("rt.allocate", [k(buffer.count * size)], ptr.POINTER))
    if not has_rows:
        for job in found:
            _write(k, job, job.stage, place(job.stage.loops))
        return
    row = loop(count(found[0].outer))
    costs = (k.work(job.stage.values, count((*job.inner, *job.stage.reduced))) for job in found)
    with k.each([row], sum(costs, start=ZERO)):
        for job in found:
            stage = job.stage.substituted(digits(row, job.outer))
            local = {
                x: load(x.data, x.address - row * lengths[x.data]) for x in loads(*stage.formulas) if x.data in lengths
            }
            at = place(job.inner) + row * (ZERO if job.outputs[0] in lengths else count(job.inner))
            for buffer in filter(lengths.__contains__, job.outputs):
                k.memory[buffer] = k.memory[k.scratch(buffer.element, max(lengths[buffer].static or 0, 1))]
            _write(k, job, replace(stage.substituted(local), loops=job.inner), at)
