"""Hands `linalg_ext.matmul_into`, whose operands and result are memrefs, to the engine."""

from collections.abc import Sequence

from lowtide.codegen.matmul.engine import write_product
from lowtide.codegen.matmul.instructions import BY_NAME
from lowtide.codegen.matmul.product import InBuffer, Matrix, Product
from lowtide.codegen.matmul.tiles import choose_tile
from lowtide.codegen.matmul.windows import window
from lowtide.codegen.memory.allocations import static_strides
from lowtide.dialects import types
from lowtide.dialects.core import ModuleOp, Operation, Value, walk
from lowtide.dialects.spec import operand, optional, prop
from lowtide.rewrite.builder import Builder, simplest
from lowtide.rewrite.passes import Context
from lowtide.rewrite.rules import Outcome, Rules, rewrite_each
from lowtide.target import Target

rules = Rules[Target]()


def lower_matmul(module: ModuleOp, context: Context) -> None:
    rewrite_each(walk(module, "linalg_ext.matmul_into"), rules, context.target)


@rules.on("linalg_ext.matmul_into")
def matmul(b: Builder, op: Operation, target: Target) -> Outcome:
    left, right, result = (operand(op, name) for name in "abc")
    (*batch, rows, columns), count = types.shape(result.type), optional(op, "count")

    def matrix(buffer: Value, outer: Sequence[Value]) -> Value:
        height, width = types.shape(buffer.type)[-2:]
        return window(b, buffer, [*outer, 0, 0], {-2: height, -1: width}) if outer else buffer

    def side(buffer: Value, shifts: Value | None) -> Matrix:
        def term(run: Value) -> Value:
            if shifts is None:
                return buffer
            offset = b.apply("arith.divui", b.load(shifts, [run]), types.size(buffer.type))
            return b.view(buffer, offset, types.shape(buffer.type), static_strides(buffer.type))

        return Matrix(lambda at, run: matrix(term(run), at.batch))

    product = Product(
        types.element(result.type),
        BY_NAME[prop(op, "packed", "fused")],
        choose_tile(target, result.type, rows, columns, pads=False),
        simplest(optional(op, "rows") or rows),
        simplest(optional(op, "columns") or columns),
        types.shape(left.type)[-1],
        side(left, optional(op, "a_shifts")),
        side(right, optional(op, "b_shifts")),
        InBuffer(lambda at: matrix(result, at.batch), optional(op, "initial")),
        batch,
        count or 1,
        most_rows=rows,
    )
    write_product(b, product, target)
    return []
