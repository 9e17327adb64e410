"""The rules of `triton_to_linalg` for the ops that become several others."""

from lowtide.dialects import types
from lowtide.dialects.core import Operation, Value
from lowtide.dialects.spec import optional
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.conversion import Conversion
from lowtide.rewrite.rules import Outcome, Rules
from lowtide.rewrite.tensors import generate, loop_index

rules = Rules[Conversion]()


@rules.on("tt.histogram")
def histogram(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    """Each bin counts its matches. A value that fits no bin is left out."""
    values, type = op.operands[0], op.results[0].type
    mask, count = optional(op, "mask") or b.constant(1, types.like(values.type, types.i1)), types.element(type)

    def matches(value: Value, is_live: Value) -> Value:
        is_match = b.compare("eq", b.cast(value, types.index, signed=False), loop_index(b, 0))
        return b.cast(b.all(is_match, is_live), count, signed=False)

    table = types.tensor([types.count(type), types.count(values.type)], count)
    ones = generate(b, table, [(values, [1]), (mask, [1])], matches)
    add = b.region([count, count], "linalg.yield", lambda x, y: [b.add(x, y)])
    return b.op("linalg_ext.reduce", [[ones]], [type], add, axis=1).results
