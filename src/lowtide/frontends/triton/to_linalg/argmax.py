"""Finds where a maximum or minimum is in two plain reductions, which vectors do far quicker than one of pairs.

top, where = reduce (x, arange)    ->    top = max(x);  where = min(select(x == top, arange, none))
"""

from lowtide.dialects import tt, types
from lowtide.dialects.core import ModuleOp, Operation, Value, producer, walk
from lowtide.dialects.spec import prop
from lowtide.frontends.triton.to_linalg.triton_combiners import argmax_comparison
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.passes import Context
from lowtide.rewrite.rules import Declined, Outcome, Rules, rewrite_each
from lowtide.rewrite.terms import Term

rules = Rules[None]()
_NONE = 2**31 - 1


def split_argmax(module: ModuleOp, context: Context) -> None:
    rewrite_each(walk(module, "tt.reduce"), rules, None)


@rules.on("tt.reduce")
def split(b: Builder, op: Operation, _: None) -> Outcome:
    if (comparison := argmax_comparison(op)) is None or not _counts_along(op.operands[1], axis := prop(op, "axis")):
        return Declined("it is not a standard argmax or argmin")
    x, indices = op.operands

    def reduce(value: Value, name: str, like: Value) -> Value:
        combiner = b.region([types.element(value.type)] * 2, "tt.reduce.return", lambda *pair: [b.apply(name, *pair)])
        return b.op("tt.reduce", [[value]], [like.type], combiner, axis=axis).results[0]

    best = reduce(x, "arith.maxnumf" if prop(comparison, "predicate") == "ogt" else "arith.minnumf", op.results[0])
    if types.is_tensor(best.type):
        shape = [1 if n == axis else size for n, size in enumerate(types.shape(x.type))]
        kept = b.value("tt.expand_dims", [best], types.tensor(shape, types.element(x.type)), axis=axis)
        spread = b.value("tt.broadcast", [kept], x.type)
    else:
        spread = b.value("tt.splat", [best], x.type)

    def least(keys: Value) -> Value:
        key = reduce(b.select(b.compare("oeq", x, spread), keys, _NONE), "arith.minsi", op.results[1])
        return b.select(b.compare("eq", key, _NONE), 0, key)  # Only NaNs equal nothing.

    if not op.results[0].uses:
        return [best, least(indices)]
    # Zeros of both signs tie, and the value must be the one at the index. So the sign goes along as the lowest bit.
    key = least(
        b.add(
            b.add(indices, indices),
            b.select(b.compare("slt", Term(b, x).bits().value, 0), b.constant(1, indices.type), 0),
        )
    )
    size = b.apply("math.absf", best)
    is_negative = b.compare("ne", b.apply("arith.andi", key, 1), 0)
    return [b.select(is_negative, b.apply("arith.negf", size), size), b.apply("arith.shrui", key, 1)]


def _counts_along(indices: Value, axis: int | None) -> bool:
    """Returns whether a block is `tl.arange` from 0 along an axis, and the same along the others."""
    while (op := producer(indices, "tt.broadcast", "tt.expand_dims")) and axis is not None:
        indices, axis = op.operands[0], (tt.source_axes(op) or ())[axis]
    op = producer(indices, "tt.make_range")
    return op is not None and axis == 0 and prop(op, "start") == 0
