"""Gives a matmul's operands the element types that the micro-kernel multiplies.

Narrow operands are widened to the accumulator's type, unless the CPU has a dot instruction for
them. Then neighbours along k are packed into 32 bits:

    a: MxK bf16, b: KxN bf16   ->   a: Mx(K/2) i32, b: (K/2)xN i32, packed = "bf16"
    a: MxK i8, b: KxN i8       ->   a + 128: Mx(K/4) i32, b: (K/4)xN i32, packed = "u8"

The new ops stand right after the operand's definition, so an operand from outside a loop is packed
once, and fusion folds them into the load.
"""

from lowtide.codegen.matmul.instructions import I8, LEAST_LANES, U8, dot_instruction, join
from lowtide.dialects import control, types
from lowtide.dialects.core import AffineExpr, ModuleOp, Operation, Value, walk
from lowtide.frontends.triton.to_loops.layouts import Layouts
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.passes import Context
from lowtide.rewrite.rules import Outcome, Rules, rewrite_each
from lowtide.rewrite.static_tensors import generate, swap_last_axes
from lowtide.target import Target

rules = Rules[tuple[Target, Layouts]]()


def pack_matmul(module: ModuleOp, context: Context) -> None:
    for function in control.functions(module):
        if matmuls := walk(function, "linalg_ext.matmul"):
            rewrite_each(matmuls, rules, (context.target, Layouts(function)))


@rules.on("linalg_ext.matmul")
def pack(b: Builder, op: Operation, state: tuple[Target, Layouts]) -> Outcome:
    target, layouts = state
    left, right, accumulator = op.operands
    wanted = types.element(accumulator.type)
    working = types.f32 if types.is_float(wanted) and types.bits(wanted) < 32 else wanted
    *_, depth, columns = types.shape(right.type)
    instruction = dot_instruction(target, left.type, right.type, working)
    if instruction.member and depth % instruction.members == 0 and columns % LEAST_LANES == 0:
        near_left, near_right = _near(left, op), _near(right, op)
        left, right = near_left.resize(left, instruction.member), near_right.resize(right, instruction.member)
        if instruction is I8:
            left, instruction = near_left.apply("arith.xori", left, 0x80), U8
        packed, operands = (
            instruction.name,
            [_group(near_left, left), _group_rows(near_right, right, layouts.axis(op.operands[1]))],
        )
    else:
        packed = None
        operands = [_near(operand, op).resize(operand, working) for operand in (left, right)]
    start = b.resize(accumulator, working)
    product = b.value("linalg_ext.matmul", [*operands, start], start.type, packed=packed)
    return b.resize(product, wanted)


def _near(operand: Value, matmul: Operation) -> Builder:
    b = Builder.after(operand)
    b.location = matmul.location
    return b


def _group(b: Builder, value: Value) -> Value:
    *outer, last = types.shape(value.type)
    return b.value("linalg_ext.group", [value], types.tensor([*outer, last * types.bits(value.type) // 32], types.i32))


def _group_rows(b: Builder, value: Value, unit_axis: int | None) -> Value:
    *batch, rows, columns = types.shape(value.type)
    k, width = len(batch), types.bits(value.type)
    if unit_axis == k:  # The neighbours are side by side in memory already: transpose whole groups.
        return swap_last_axes(b, _group(b, swap_last_axes(b, value)))

    size = 32 // width
    inputs = [(value, [*range(k), AffineExpr.dimension(k) * size + n, k + 1]) for n in range(size)]
    return generate(
        b, types.tensor([*batch, rows // size, columns], types.i32), inputs, lambda *members: join(b, members)
    )
