"""The ops for scaled dot-product attention, and the names and axes of their operands."""

from lowtide.dialects.core import Operation, Value
from lowtide.dialects.linalg import OPERANDS, STRUCTURED
from lowtide.dialects.properties import ANY, I64_ARRAY, UNIT, array_of
from lowtide.dialects.spec import define, variadic

# softmax(q k^T scale + mask) v, with the inputs of `tm_tensor.attention`. With `causal`, row i sees keys up to i.
# A second output gets the logarithm of each row's denominator. A row that sees no key gives zeros.
# With `backward`, it gives the gradients instead. `inputs` and `outputs` below name the operands.
define("linalg_ext.attention", STRUCTURED, f"{OPERANDS} results", scale=ANY, causal=UNIT, backward=UNIT)

TILED = "flow.attention"
# The same, when it is to be one dispatch. Inside that its outputs are flat, with their axes in the order of `layouts`.
define(TILED, STRUCTURED, f"{OPERANDS} results", scale=ANY, causal=UNIT, backward=UNIT, layouts=array_of(I64_ARRAY))

AXES = {
    **dict.fromkeys(("query", "query_gradient"), "md"),
    **dict.fromkeys(("key", "key_gradient"), "nd"),
    **dict.fromkeys(("value", "value_gradient"), "ne"),
    **dict.fromkeys(("result", "result_gradient"), "me"),
    "mask": "mn",
    "logarithm": "m",
}
"""Each operand has these axes after those of the batch: m counts queries, n keys, and d and e are the sizes of a head.

The mask is broadcast along any axis of size 1. So are the keys and values together, along those of the batch.
"""


def is_backward(op: Operation) -> bool:
    return "backward" in op.properties


def is_per_key(name: str) -> bool:
    """Returns whether the operand has a row for each key, so that several queries' heads may share it."""
    return AXES[name][0] == "n"


def inputs(op: Operation) -> dict[str, Value]:
    saved = ("result", "logarithm", "result_gradient") if is_backward(op) else ()
    return dict(zip(("query", "key", "value", *saved, "mask"), variadic(op, "inputs")))


def outputs(op: Operation) -> dict[str, Value]:
    """Returns the op's results, which have the shapes of its outputs."""
    names = ("query_gradient", "key_gradient", "value_gradient") if is_backward(op) else ("result", "logarithm")
    return dict(zip(names, op.results))
