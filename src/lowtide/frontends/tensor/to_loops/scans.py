"""Turns a loop that is marked as a scan into a `simd.scan`, which the vectorizer runs several lanes at a time.

scf.for %i iter_args(%total = %start) {        simd.scan { yield load %x[%i] }
  %next = addf %total, (load %x[%i])      ->     combine { addf }
  store %next, %y[%i] }                          then { ^bb0(%i, %sum): store (addf %start, %sum), %y[%i] }
"""

from lowtide.dialects import linalg, types
from lowtide.dialects.arith import identity
from lowtide.dialects.core import ModuleOp, Operation, Value, body, body_ops, producer, terminator, users, walk
from lowtide.dialects.spec import operand
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.passes import Context
from lowtide.rewrite.rules import Declined, Outcome, Rules, rewrite_each

rules = Rules[None]()


def form_scans(module: ModuleOp, context: Context) -> None:
    rewrite_each([op for op in walk(module, "scf.for") if linalg.SCAN in op.attributes], rules, None)


@rules.on("scf.for")
def scan(b: Builder, op: Operation, _: None) -> Outcome:
    (index, *others, total), (*yielded, following) = body(op).args, terminator(body(op)).operands
    initial, ops, combiner = op.operands[-len(op.results) :], body_ops(body(op)), producer(following)
    if others != yielded or op.results[-1].uses:
        return Declined("it gives a result")
    if not combiner or users(total) != [combiner] or identity(combiner.name, total.type) is None:
        return Declined("no one op updates its total")
    (term,), position = (each for each in combiner.operands if each is not total), ops.index(combiner)

    def before(at: Value) -> dict[Value, Value]:
        mapping = dict[Value, Value](zip((index, *others), (at, *initial)))
        for each in ops[:position]:
            b.clone(each, mapping)
        return mapping

    def after(at: Value, running: Value) -> list[Value]:
        mapping = before(at) | {following: b.apply(combiner.name, initial[-1], running)}
        for each in ops[position + 1 :]:
            b.clone(each, mapping)
        return []

    regions = (
        b.region([types.index], "simd.yield", lambda at: [before(at).get(term, term)]),
        b.region([total.type] * 2, "simd.yield", lambda x, y: [b.apply(combiner.name, x, y)]),
        b.region([types.index, total.type], "simd.yield", after),
    )
    b.op("simd.scan", [operand(op, "upper")], [], *regions)
    return initial
