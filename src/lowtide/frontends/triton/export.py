"""Spells Lowtide's own ops in upstream's dialects, so that other MLIR tools can take the result of a lowering.

rt.program_id, rt.num_programs     ->   six more arguments: the grid's size, then the program's place in it
rt.assert, rt.require              ->   cf.assert
linalg_ext.reduce, scan, matmul    ->   linalg.generic
bufferization.to_tensor            ->   the same and a copy, since upstream's would see later writes
"""

from collections.abc import Sequence

from lowtide.dialects import control, ptr, types
from lowtide.dialects.arith import constant
from lowtide.dialects.core import ModuleOp, Operation, Type, Value, ancestors, body, replace, retype, walk
from lowtide.dialects.spec import Index, operand, prop
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.elements import scalar_op
from lowtide.rewrite.passes import Context
from lowtide.rewrite.rules import CHANGED, Declined, Outcome, Rules, rewrite_each
from lowtide.rewrite.static_tensors import generic, reshape

rules = Rules[None]()
triton_rules = Rules[None]()
_BROKEN = "the arithmetic behind an address may overflow; lower with assume-in-range=false"


def export(module: ModuleOp, context: Context) -> None:
    for function in control.functions(module):
        for _ in range(6):
            body(function).insert_arg(types.i32, len(body(function).args))
        for argument in body(function).args:
            _take_memref(argument)
        control.update_function_type(function)
        if "arg_attrs" in function.properties:
            control.mark_arguments(function, [], "")
    rewrite_each(walk(module), rules, None)


def export_to_triton(module: ModuleOp, context: Context) -> None:
    """Rewrites the run-time test that `assume` adds as ops of the `tt` dialect."""
    rewrite_each(walk(module), triton_rules, None)


def _take_memref(argument: Value) -> None:
    """A pointer that is only ever viewed as one kind of memref is passed as that."""
    casts = [use.operation for use in argument.uses]
    kinds = {op.results[0].type if op.name == control.CAST else None for op in casts}
    if len(kinds) == 1 and (type := kinds.pop()) and types.is_memref(type):
        argument = retype(argument, type)
        for op in casts:
            replace(op, [argument])


@triton_rules.on("rt.num_programs")
def triton_grid(b: Builder, op: Operation, _: None) -> Outcome:
    return b.value("tt.get_num_programs", [], types.i32, axis="xyz"[prop(op, "axis")])


@triton_rules.on("rt.require")
def triton_assumption(b: Builder, op: Operation, _: None) -> Outcome:
    if not constant(operand(op, "condition")):
        b.op("tt.assert", op.operands, message=_BROKEN)
    return []


@rules.on("rt.program_id", "rt.num_programs")
def grid(b: Builder, op: Operation, _: None) -> Outcome:
    function = next(each for each in ancestors(op) if each.name in control.FUNCTIONS)
    return body(function).args[int(prop(op, "axis")) - (3 if op.name == "rt.program_id" else 6)]


@rules.on("rt.assert")
def assertion(b: Builder, op: Operation, _: None) -> Outcome:
    condition = operand(op, "condition")
    with b.loops(types.shape(condition.type)) as at:
        holds = b.value("tensor.extract", [condition, at], types.i1) if at else condition
        b.op("cf.assert", [holds], msg=prop(op, "message"))
    return []


@rules.on("bufferization.to_tensor")
def snapshot(b: Builder, op: Operation, _: None) -> Outcome:
    alias = b.value(op.name, op.operands, op.results[0].type, restrict=True)
    return b.value("bufferization.alloc_tensor", [[], alias], alias.type)


@rules.on("ptr.gather", "ptr.scatter")
def in_one_dimension(b: Builder, op: Operation, _: None) -> Outcome:
    type = operand(op, "ptr").type
    op.attributes.clear()
    if not types.is_shaped(type):
        return scalar_op(b, op, op.operands)
    if len(types.shape(type)) == 1:
        return CHANGED
    operands = [reshape(b, each, [types.count(type)]) for each in op.operands]
    results = b.remake(
        op, operands, [types.tensor([types.count(type)], types.element(each)) for each in op.result_types]
    )
    return [reshape(b, result, types.shape(type)) for result in results]


@rules.on("rt.to_address", "rt.from_address")
def address(b: Builder, op: Operation, _: None) -> Outcome:
    """Converts between a pointer and its address, which is its distance from null."""
    null = b.value("ptr.constant", [], ptr.POINTER, value=ptr.Null(ptr.POINTER))
    if op.name == "rt.from_address":
        return b.advance(null, operand(op, "address"))
    pointer = operand(op, "ptr")
    return b.value("ptr.ptr_diff", [pointer, b.spread(null, pointer.type)], op.results[0].type)


def _window(type: Type, axis: int, start: Index, length: int) -> tuple[Sequence[Index], Sequence[int], Sequence[int]]:
    shape = types.shape(type)
    return (
        [start if each == axis else 0 for each in range(len(shape))],
        [length if each == axis else size for each, size in enumerate(shape)],
        [1] * len(shape),
    )


def _layer(b: Builder, source: Value, axis: int, at: Index) -> Value:
    """Returns the slice of a tensor at one index along an axis, without that axis."""
    shape = [size for each, size in enumerate(types.shape(source.type)) if each != axis]
    type = types.tensor(shape, types.element(source.type))
    return b.slice("tensor.extract_slice", source, type, *_window(source.type, axis, at, 1))


def _combine(b: Builder, op: Operation, new: Sequence[Value], so_far: Sequence[Value]) -> Sequence[Value]:
    """Folds `new`, which may have the op's axis or not, into `so_far`."""
    count, loops = len(new), range(len(types.shape(new[0].type)))
    has_axis = len(loops) > len(types.shape(so_far[0].type))
    kept = [loop for loop in loops if not has_axis or loop != prop(op, "axis")]
    inputs, outputs = [(each, loops) for each in new], [(each, kept) for each in so_far]
    return generic(b, len(loops), inputs, outputs, lambda *xs: b.inline(body(op), [*xs[count:], *xs[:count]])).results


@rules.on("linalg_ext.reduce")
def reduction(b: Builder, op: Operation, _: None) -> Outcome:
    """A combiner need not have a neutral element, so the first layer is the initial value."""
    axis, type = prop(op, "axis"), op.operands[0].type
    totals: Sequence[Value] = [_layer(b, source, axis, 0) for source in op.operands]
    if length := types.shape(type)[axis] - 1:
        window = _window(type, axis, 1, length)
        kinds = [types.tensor(window[1], types.element(source.type)) for source in op.operands]
        rest = [b.slice("tensor.extract_slice", *pair, *window) for pair in zip(op.operands, kinds)]
        totals = _combine(b, op, rest, totals)
    return [x if types.shape(x.type) else b.value("tensor.extract", [x], types.element(x.type)) for x in totals]


@rules.on("linalg_ext.scan")
def scan(b: Builder, op: Operation, _: None) -> Outcome:
    axis, type = prop(op, "axis"), op.operands[0].type
    length, backwards = types.shape(type)[axis], prop(op, "reverse")
    with b.loop(1, length, 1, tuple(op.operands)) as loop:
        at = b.sub(length - 1, loop.index) if backwards else loop.index
        previous = b.add(at, 1 if backwards else -1)
        layers = ([_layer(b, each, axis, index) for each in loop.carried] for index in (at, previous))
        pairs = zip(_combine(b, op, *layers), loop.carried)
        loop.next = [b.slice("tensor.insert_slice", pair, pair[1].type, *_window(type, axis, at, 1)) for pair in pairs]
    return loop.results


@rules.on("linalg_ext.matmul")
def matmul(b: Builder, op: Operation, _: None) -> Outcome:
    if prop(op, "packed"):
        return Declined("its operands are packed")
    first, second, start = op.operands
    *batch, m, n, k = range(len(types.shape(start.type)) + 1)

    def step(x: Value, y: Value, total: Value) -> list[Value]:
        x, y = (b.resize(each, total.type) for each in (x, y))
        return [b.add(total, b.mul(x, y))]

    return generic(
        b, k + 1, [(first, [*batch, m, k]), (second, [*batch, k, n])], [(start, [*batch, m, n])], step
    ).results
