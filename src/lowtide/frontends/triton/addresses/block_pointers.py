"""Turns Triton's block pointers into blocks of pointers, which the analyses then find to be strided.

%p = tt.make_tensor_ptr %X, [%n], [%s], [%at]        %i = %at + arange(64)
tt.load %p {boundaryCheck = [0]}                ->   tt.load (%X + %i * %s), (0 <= %i < %n), 0
"""

import math
from collections.abc import Sequence

from lowtide.dialects import tt, types
from lowtide.dialects.arith import constant_int
from lowtide.dialects.core import ModuleOp, Operation, Type, Value, position, producer, walk
from lowtide.dialects.spec import operand, prop, variadic
from lowtide.errors import Error, located
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.passes import Context
from lowtide.rewrite.rules import Outcome, Rules, rewrite_each
from lowtide.rewrite.shadows import Shadows, sweep

rules = Rules[Shadows]()


def expand_block_pointers(module: ModuleOp, context: Context) -> None:
    def parts(pointer: Value) -> Sequence[Value]:
        """Returns the base of a block pointer, and then its shape, strides and offsets."""
        op = producer(pointer, "tt.make_tensor_ptr", "tt.advance")
        if op is None:
            place = position(Builder.after(pointer).before or module)
            raise Error(located(place, "a block pointer must come from tt.make_tensor_ptr in the same function"))
        if op.name == "tt.make_tensor_ptr":
            return tuple(op.operands)
        before, steps = shadows.of(operand(op, "ptr")), variadic(op, "offsets")
        return [*before[: -len(steps)], *map(Builder.at(op).add, before[-len(steps) :], steps)]

    accesses = [op for op in walk(module, "tt.load", "tt.store") if tt.is_block_pointer(operand(op, "ptr").type)]
    if accesses or walk(module, "tt.make_tensor_ptr"):
        shadows = Shadows(parts, _kinds)
        rewrite_each(accesses, rules, shadows)
        sweep(module, tt.is_block_pointer)


def _kinds(pointer: Value) -> list[Type]:
    block = tt.pointee(pointer.type)
    rank = len(types.shape(block))
    return [tt.pointer_to(types.element(block)), *[types.i64] * 2 * rank, *[types.i32] * rank]


def _along(b: Builder, line: Value, axis: int, shape: types.Shape) -> Value:
    """Broadcasts a tensor of one axis along all the other axes of a block."""
    element = types.element(line.type)
    for new in (other for other in range(len(shape)) if other != axis):
        sizes = types.shape(line.type)
        line = b.value("tt.expand_dims", [line], types.tensor([*sizes[:new], 1, *sizes[new:]], element), axis=new)
    return line if types.shape(line.type) == shape else b.value("tt.broadcast", [line], types.tensor(shape, element))


def indices_along(b: Builder, shape: types.Shape, axis: int) -> Value:
    """Returns a block in which each element is its own index along one axis."""
    line = b.value("tt.make_range", [], types.tensor([shape[axis]], types.i32), start=0, end=shape[axis])
    return _along(b, line, axis, shape)


@rules.on("tt.load", "tt.store")
def access(b: Builder, op: Operation, shadows: Shadows) -> Outcome:
    block, (base, *lists) = tt.pointee(operand(op, "ptr").type), shadows.of(operand(op, "ptr"))
    shape, tests = types.shape(block), []
    pointers = b.value("tt.splat", [base], types.like(block, base.type))
    for axis, size in enumerate(shape):
        end, stride, offset = lists[axis :: len(shape)]
        line = types.tensor([size], types.i64)
        ends, strides, first = (b.value("tt.splat", [b.cast(each, types.i64)], line) for each in (end, stride, offset))
        steps = b.cast(b.value("tt.make_range", [], types.like(line, types.i32), start=0, end=size), types.i64)
        at = b.apply("arith.addi", first, steps, overflowFlags=("nsw",))  # Both sides have 32 bits.
        pointers = b.value("tt.addptr", [pointers, _along(b, b.mul(at, strides), axis, shape)], pointers.type)
        if axis in prop(op, "boundaryCheck", ()):
            tests.append(_along(b, b.compare("slt", at, ends), axis, shape))
            if (known := constant_int(offset)) is None or known < 0:
                tests.append(_along(b, b.compare("sge", at, 0), axis, shape))
    mask = b.all(*tests) if tests else None
    if op.name == "tt.store":
        b.op(op.name, [pointers, operand(op, "value"), mask])
        return []
    padding = math.nan if prop(op, "padding") == "nan" and types.is_float(block) else 0
    other = mask and b.constant(padding, block)
    return b.op(op.name, [pointers, mask, other], [block], isVolatile=prop(op, "isVolatile")).results
