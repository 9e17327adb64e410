"""Converts what is left of `tt` to the dialects that the optimiser takes.

    tt.broadcast, tt.trans, tt.make_range    ->   linalg.generic
    tt.reduce, tt.scan, tt.dot               ->   linalg_ext
    tt.addptr, tt.load, tt.store             ->   ptr.ptr_add, ptr.gather, ptr.scatter

Elementwise `arith` and `math` ops stay as they are, on tensors.
"""

from lowtide.dialects import control, ptr, tt, types
from lowtide.dialects.core import AffineExpr, Block, ModuleOp, Operation, Region, Type, Value, walk
from lowtide.dialects.spec import operand, prop
from lowtide.frontends.triton.to_linalg import triton_composites, triton_to_arith, triton_to_ptr
from lowtide.frontends.triton.to_linalg.contiguity import unit_axes
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.conversion import Conversion, ConversionTarget, TypeConverter, elements
from lowtide.rewrite.passes import Context
from lowtide.rewrite.rules import Outcome, Rules
from lowtide.rewrite.static_tensors import generate, loop_index, rearrange, reshape

rules = Rules[Conversion](triton_to_arith.rules, triton_to_ptr.rules, triton_composites.rules)


def triton_to_linalg(module: ModuleOp, context: Context) -> None:
    for function in control.functions(module):
        axes = unit_axes(function)
        for op in walk(function, *tt.ACCESSES, "rt.check_access"):
            shape = types.shape(operand(op, "ptr").type)
            if long := [axis for axis in axes.get(operand(op, "ptr"), ()) if shape[axis] > 1]:
                ptr.set_unit_axis(op, max(long))
    convert = TypeConverter(elements(_pointer))
    target = ConversionTarget(
        illegal={"tt", "ttg", "gpu", "llvm.intr.assume"},
        legal_if=lambda op: not convert.changes(op),
        tolerated={"tt.extern_elementwise"} if context.exporting else (),
    )
    Conversion(rules, target, convert, retypes=lambda op: not op.name.startswith("tt.")).run(module)


def _pointer(type: Type) -> Type | None:
    return ptr.POINTER if tt.is_pointer(type) else None


def _take_body(op: Operation) -> Block:
    return op.regions[0].detach_block(0)


@rules.on("tt.func")
def function(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    new = b.op("func.func")
    new.properties, new.attributes = op.properties, op.attributes
    new.add_region(Region())
    op.regions[0].move_blocks(new.regions[0])
    return []


@rules.on(control.CAST)
def cast(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    return b.remake(op, conversion.operands(b, op), [conversion.convert(type) for type in op.result_types])


@rules.on("tt.return", "tt.reduce.return", "tt.scan.return")
def end(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    b.op("func.return" if op.name == "tt.return" else "linalg.yield", [conversion.operands(b, op)])
    return []


@rules.on("tt.get_program_id", "tt.get_num_programs")
def grid(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    return b.value(op.name.replace("tt.get_", "rt."), [], types.i32, axis="xyz".index(prop(op, "axis")))


@rules.on("tt.assert")
def assertion(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    b.op("rt.assert", op.operands, message=prop(op, "message"))
    return []


@rules.on("llvm.intr.assume")
def hint(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    """Drops `tl.assume`, since a wrong one must not be able to remove a bounds check."""
    return []


@rules.on("tt.make_range")
def make_range(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    def element() -> Value:
        index = b.cast(loop_index(b, 0), types.i64)
        narrow = b.convert("arith.trunci", index, types.i32, overflowFlags=("nsw",))
        return b.apply("arith.addi", narrow, prop(op, "start"), overflowFlags=("nsw",))

    return generate(b, op.results[0].type, [], element)


@rules.on("tt.splat")
def splat(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    return b.spread(conversion.operand(b, operand(op, "x")), op.results[0].type)


@rules.on("tt.unsplat")
def unsplat(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    (source,) = conversion.operands(b, op)
    return b.value(
        "tensor.extract", [source, [b.index(0) for _ in types.shape(source.type)]], conversion.result_type(op)
    )


@rules.on(*tt.REARRANGEMENTS)
def rearrangement(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    (source,), shape, axes = conversion.operands(b, op), types.shape(op.results[0].type), tt.source_axes(op)
    return reshape(b, source, shape) if axes is None else rearrange(b, source, shape, axes)


def _stack(b: Builder, first: Value, second: Value, axis: int) -> Value:
    """Stacks two tensors along a new axis."""
    shape = types.shape(first.type)
    loops = [loop for loop in range(len(shape) + 1) if loop != axis]
    type = types.tensor([*shape[:axis], 2, *shape[axis:]], types.element(first.type))
    inputs = [(first, loops), (second, loops)]
    return generate(b, type, inputs, lambda x, y: b.select(b.compare("eq", loop_index(b, axis), 0), x, y))


@rules.on("tt.join")
def join(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    first, second = conversion.operands(b, op)
    return _stack(b, first, second, len(types.shape(first.type)))


@rules.on("tt.cat")
def concatenate(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    first, second = conversion.operands(b, op)
    return reshape(b, _stack(b, first, second, 0), types.shape(op.results[0].type))


@rules.on("tt.split")
def split(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    (source,), type = conversion.operands(b, op), conversion.result_type(op)
    loops = range(len(types.shape(type)))
    return [generate(b, type, [(source, [*loops, AffineExpr.constant(half)])]) for half in (0, 1)]


@rules.on("tt.gather")
def gather(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    (source, indices), axis = conversion.operands(b, op), prop(op, "axis")
    shape = types.shape(source.type)

    def element(index: Value) -> Value:
        at = [loop_index(b, loop) for loop in range(len(shape))]
        at[axis] = b.apply("arith.minui", b.cast(index, types.index, signed=False), shape[axis] - 1)  # Stay inside.
        return b.value("tensor.extract", [source, at], types.element(source.type))

    return generate(b, conversion.result_type(op), [(indices, range(len(shape)))], element)


@rules.on("tt.reduce", "tt.scan")
def combine(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    properties = {name: prop(op, name) for name in op.properties}
    results = [conversion.convert(type) for type in op.result_types]
    name = op.name.replace("tt.", "linalg_ext.")
    return b.op(name, [conversion.operands(b, op)], results, _take_body(op), **properties).results


@rules.on("tt.dot")
def dot(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    return b.value("linalg_ext.matmul", op.operands, op.results[0].type)
