"""Rewrites a lone program as a grid of helpers, which take chunks of its main loop as they become free.

    if a chunk is left: the ops before the loop
    while a chunk is left:
      for each of its iterations: the body, which saves those of the totals' terms that cannot be computed again
      wait until the chunk before has had its turn
      for each of its iterations: combine the terms into the totals
      if it is the last: the ops after the loop;  else: pass the totals on

A helper waits only for one that is running already, so any number of threads will do. The helpers get one more
argument, a *workspace* of zeros: the next chunk's number, whose turn it is, the totals, and then each one's terms.
"""

from collections.abc import Iterable, Sequence

from lowtide.dialects import control, tt, types
from lowtide.dialects.core import (
    ModuleOp,
    Operation,
    Type,
    Value,
    body,
    body_ops,
    erase,
    free_operands,
    producer,
    replace,
    walk,
)
from lowtide.dialects.spec import Effect, effect
from lowtide.frontends.triton.addresses.origins import NO_ALIAS
from lowtide.frontends.triton.sharing.independence import Independence
from lowtide.frontends.triton.sharing.loops import LOADS, STORES, MainLoop, main_loop
from lowtide.frontends.triton.sharing.terms import Terms, stored_extents
from lowtide.rewrite.builder import Builder, mixed_list
from lowtide.rewrite.loops import ceiling
from lowtide.rewrite.passes import Context
from lowtide.rewrite.scalars import Scalars
from lowtide.runtime.abi import ALONE, Workspace
from lowtide.target import CACHE_LINE

MAX_CHUNK, CHUNKS_EACH = 64, 4
"""A chunk has at most this many iterations, and fewer if a helper would otherwise get fewer chunks than this."""
_TICKET, _TURN = 0, 2 * CACHE_LINE


def share_main_loop(module: ModuleOp, context: Context) -> None:
    if len(functions := control.functions(module)) != 1:  # Only `lowtide-opt` is given such a module.
        return
    (kernel,) = functions
    if ALONE in context.assumptions:
        for op in walk(kernel, "tt.get_program_id", "tt.get_num_programs", "rt.num_programs"):
            replace(op, [Builder.at(op).constant(int("num" in op.name), op.results[0].type)])
    if (loop := main_loop(kernel)) is None or not (independence := Independence(kernel, loop)).can_test:
        return
    context.is_shareable = True
    if ALONE in context.assumptions:
        b = Builder(body(kernel), body(kernel).first_op, loop.op.location)
        b.op("rt.require", [independence.test(b)], assumption=ALONE)
        _Helper(kernel, loop, context).rewrite()


class _Slots:
    """Gives each of some values a place in a stretch of the workspace."""

    def __init__(self, values: Iterable[Value], start: int = 0) -> None:
        self.offsets, self.end = dict[Value, int](), start
        for value in dict.fromkeys(values):
            self.offsets[value] = self.end
            self.end += -(-types.count(value.type) * types.size(value.type) // CACHE_LINE) * CACHE_LINE


def _pointer(b: Builder, base: Value, offset: Value | int, like: Type) -> Value:
    """Returns a pointer, or a block of them, to a value of some type in the workspace."""
    start = b.value("tt.addptr", [base, b.cast(offset, types.i64)], base.type)
    start = b.value("tt.bitcast", [start], tt.pointer_to(types.element(like)))
    if not types.is_tensor(like):
        return start
    shape, zeros = types.shape(like), (0,) * len(types.shape(like))
    layout = {"static_strides": types.row_major(shape), "static_offsets": zeros, "static_shape": zeros}
    return b.value("tts.make_tptr", [start], types.like(like, start.type), sizes=shape, order=(), **layout)


def _reading(ops: Sequence[Operation]) -> list[Operation]:
    """Returns, in order, the ops after the tests of assumptions that read or check memory, or need one that does."""
    start = max(n + 1 for n, op in enumerate(ops) if op.name == "rt.require")
    found: dict[Operation, None] = {}
    for op in ops[start:]:
        if effect(op) != Effect.NONE or any(producer(each) in found for each in free_operands(op)):
            found[op] = None
    return [*found]


class _Helper:
    def __init__(self, kernel: Operation, loop: MainLoop, context: Context) -> None:
        self.loop, self.b, entry = loop, Builder.at(loop.op), body(kernel)
        self.after = body_ops(entry)[body_ops(entry).index(loop.op) + 1 :]
        self.workspace = entry.insert_arg(tt.pointer_to(types.i8), len(entry.args))
        control.update_function_type(kernel)
        control.mark_arguments(kernel, [len(entry.args) - 1], NO_ALIAS)
        self.totals = _Slots((each.argument for each in loop.totals), _TURN + 2 * CACHE_LINE)
        self.plan = Terms(kernel, loop)
        self.terms = _Slots(self.plan.saved)
        read = _Slots([*self.plan.saved, *(op.results[0] for op in self.plan.ops if op.name in LOADS)]).end
        self.most = min(max(context.target.caches[1] // 4 // max(read, 1), 1), MAX_CHUNK)
        extents, scalars = stored_extents([x for x in loop.totals if types.is_tensor(x.result.type)]), Scalars(kernel)
        is_known = all(isinstance(x, int) or scalars.is_known_at(x, loop.op) for x in extents)
        self.extents = [x if isinstance(x, int) else scalars.at(self.b, x, loop.op) for x in extents if is_known]
        """Blocks pass through the workspace only as far as the totals are stored in the end."""
        self.before = body_ops(entry)[: body_ops(entry).index(loop.op)]
        context.workspace = Workspace(_TURN + 2 * CACHE_LINE, self.totals.end, self.most * self.terms.end)

    def rewrite(self) -> None:
        b = self.b
        helper, helpers = (
            b.cast(b.value(f"tt.get_{x}", [], types.i32, axis="x"), types.i64) for x in ("program_id", "num_programs")
        )
        self.count = self.loop.count(b, {})
        self.size = b.min(ceiling(b, self.count, b.mul(helpers, CHUNKS_EACH)), self.most)
        self.own = b.add(b.mul(helper, self.most * self.terms.end), self.totals.end)
        chunks = ceiling(b, self.count, self.size)
        opening, first = _reading(self.before), self.ticket()
        with b.when(b.compare("slt", first, chunks)):  # A late helper would read what the ops after the loop wrote.
            b.move(*opening)
            b.repeat([first], lambda chunk: b.compare("slt", chunk, chunks), self.chunk)
        for op in reversed([self.loop.op, *self.after]):
            erase(op)

    def load(self, offset: Value | int, type: Type) -> Value:
        pointer, (static, dynamic) = _pointer(self.b, self.workspace, offset, type), mixed_list(self.extents)
        if types.is_tensor(type):
            return self.b.value("tts.load", [pointer, dynamic], type, static_mask_dims=static)
        return self.b.value("tt.load", [pointer], type)

    def store(self, offset: Value | int, value: Value) -> None:
        pointer, (static, dynamic) = _pointer(self.b, self.workspace, offset, value.type), mixed_list(self.extents)
        if types.is_tensor(value.type):
            self.b.op("tts.store", [pointer, value, dynamic], static_mask_dims=static)
        else:
            self.b.op("tt.store", [pointer, value])

    def atomic(self, offset: int, semantics: str) -> Value:
        """Adds one to a counter of the workspace, and returns what it was."""
        operands = [_pointer(self.b, self.workspace, offset, types.i64), self.b.constant(1, types.i64)]
        return self.b.value("tt.atomic_rmw", operands, types.i64, atomic_rmw_op="add", sem=semantics, scope="gpu")

    def ticket(self) -> Value:
        return self.atomic(_TICKET, "relaxed")

    def place(self, iteration: Value, term: Value) -> Value:
        b = self.b
        return b.add(b.add(self.own, b.mul(iteration, self.terms.end)), self.terms.offsets[term])

    def chunk(self, number: Value) -> list[Value]:
        b, totals = self.b, self.loop.totals
        first = b.mul(number, self.size)
        length = b.min(b.sub(self.count, first), self.size)
        with b.loop(0, length) as each:
            self.iteration(b.add(first, each.index), each.index)
        turn = _pointer(b, self.workspace, _TURN, types.i64)
        b.value("tt.atomic_poll", [turn, number], types.i1, sem="acquire", scope="gpu")
        starts = b.branch(
            b.compare("eq", number, 0),
            lambda: [total.start for total in totals],
            lambda: [self.load(offset, x.type) for x, offset in self.totals.offsets.items()],
        )
        with b.loop(0, length, 1, starts) as each:
            values = {x: self.load(self.place(each.index, x), x.type) for x in self.terms.offsets}
            values |= {total.argument: x for total, x in zip(totals, each.carried)}
            values |= self.loop.at(b, b.add(first, each.index), {})
            for op in self.plan.ops:
                b.clone(op, values)
            each.next = [values[total.op.results[0]] for total in totals]
        is_last = b.compare("eq", b.add(first, length), self.count)
        b.branch(is_last, lambda: self.finish(each.results), lambda: self.pass_on(each.results))
        return [self.ticket()]

    def iteration(self, number: Value, in_chunk: Value) -> None:
        """Copies the loop's body, with stores of the saved terms in place of the ops that give the totals."""
        b, totals = self.b, {total.op for total in self.loop.totals}
        values, unsaved = self.loop.at(b, number, {}), [*self.plan.saved]
        for op in body_ops(body(self.loop.op)):
            if op.name in STORES or op in totals:  # Before a store, which may overwrite what a term was read from.
                for term in [each for each in unsaved if each in values]:
                    self.store(self.place(in_chunk, term), values[term])
                    unsaved.remove(term)
            if op not in totals:
                b.clone(op, values)

    def pass_on(self, totals: Sequence[Value]) -> list[Value]:
        for value, offset in zip(totals, self.totals.offsets.values()):
            self.store(offset, value)
        self.atomic(_TURN, "release")
        return []

    def finish(self, totals: Sequence[Value]) -> list[Value]:
        ends = self.loop.at(self.b, self.count, {})
        values = {each.result: ends[each.argument] for each in self.loop.counters}
        values |= {total.result: value for total, value in zip(self.loop.totals, totals)}
        for op in self.after:
            self.b.clone(op, values)
        return []
