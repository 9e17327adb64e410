"""Turns the tensor ops that only move data into `flow` ops, which need no kernel.

    tensor.collapse_shape %x : tensor<?x4xf32> into ..   ->   flow.tensor.reshape %x : tensor<?x4xf32>{%n} -> ..{%n * 4}

What is inside a dispatch is a kernel already, and stays as it is.
"""

from collections.abc import Sequence
from functools import reduce
from itertools import product

from lowtide.dialects import types
from lowtide.dialects.arith import constant, constant_int
from lowtide.dialects.core import AffineExpr, AffineMap, ModuleOp, Operation, Type, Value, ancestors, producer
from lowtide.dialects.iree import DISPATCH
from lowtide.dialects.spec import Index, mixed, operand, operand_groups, prop, variadic
from lowtide.passes.canonicalize import gather_constants
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.dynamic_tensors import all_sizes, dims_of, dynamic, known_size, reshaped, size_of
from lowtide.rewrite.greedy import apply_greedily
from lowtide.rewrite.passes import Context
from lowtide.rewrite.rules import Declined, Outcome, Rules

folds, reshapes, fills, constants, others = (Rules[None]() for _ in range(5))


def convert_linalg_tensor_ops(module: ModuleOp, context: Context, run_before_dispatch_region_formation: bool) -> None:
    chosen = [reshapes] if run_before_dispatch_region_formation else [fills, constants]
    _apply(module, context, Rules(folds, *chosen))


def convert_to_flow(module: ModuleOp, context: Context) -> None:
    _apply(module, context, Rules(folds, reshapes, fills, others))


def _apply(module: ModuleOp, context: Context, rules: Rules[None]) -> None:
    def is_eligible(op: Operation) -> bool:
        is_ranked = all(value.type.name != "unranked_tensor" for value in (*op.operands, *op.results))
        return is_ranked and not any(each.name == DISPATCH for each in ancestors(op))

    apply_greedily(module, rules, None, is_eligible)
    gather_constants(module, context)


# Sizes


@folds.on("tensor.dim")
def resolve_dim(b: Builder, op: Operation, _: None) -> Outcome:
    tensor, axis = operand(op, "source"), constant_int(operand(op, "axis"))
    known = known_size(b, tensor, axis) if axis in range(len(types.shape(tensor.type))) and axis is not None else None
    return Declined("the size is not known") if known is None else b.index(known)


def _identity(size: Value) -> object:
    dim = producer(size, "tensor.dim")
    if dim:
        return operand(dim, "source"), _identity(operand(dim, "axis"))
    return size if constant(size) is None else constant(size)


@folds.on("flow.tensor.reshape")
def flatten(b: Builder, op: Operation, _: None) -> Outcome:
    (source,), before, after = operand_groups(op).values()
    if inner := producer(source, op.name):
        return b.value(op.name, [operand(inner, "source"), variadic(inner, "source_dims"), after], op.results[0].type)
    if source.type == op.results[0].type and [*map(_identity, before)] == [*map(_identity, after)]:
        return source
    return Declined("it changes the shape")


# Reshapes and splats


@reshapes.on("tensor.collapse_shape", "tensor.expand_shape")
def regroup(b: Builder, op: Operation, _: None) -> Outcome:
    return reshaped(b, operand(op, "source"), op.results[0].type, all_sizes(b, op.results[0]))


@fills.on("linalg.fill")
def fill(b: Builder, op: Operation, _: None) -> Outcome:
    value, output = op.operands
    if not op.results or value.type != types.element(output.type):
        return Declined("it fills a memref, or converts its value")
    return b.value("flow.tensor.splat", [value, dims_of(b, output)], output.type)


@constants.on("arith.constant")
def splat(b: Builder, op: Operation, _: None) -> Outcome:
    type, number = op.results[0].type, constant(op.results[0])
    if not types.is_tensor(type) or number is None:
        return Declined("it is not a splat tensor")
    return b.value("flow.tensor.splat", [b.constant(number, types.element(type))], type)


@others.on("tensor.cast", "tensor.bitcast")
def cast(b: Builder, op: Operation, _: None) -> Outcome:
    source, type = operand(op, "source"), op.results[0].type
    sizes = [size_of(b, source, axis) if n == types.DYNAMIC else n for axis, n in enumerate(types.shape(type))]
    name = "flow.tensor.reshape" if op.name == "tensor.cast" else "flow.tensor.bitcast"
    return b.value(name, [source, dynamic(b, source.type, sizes), dynamic(b, type, sizes)], type)


@others.on("tensor.reshape")
def reshape(b: Builder, op: Operation, _: None) -> Outcome:
    (source, listed), type = op.operands, op.results[0].type
    sizes = [_load(b, listed, [axis]) if n == types.DYNAMIC else n for axis, n in enumerate(types.shape(type))]
    return reshaped(b, source, type, sizes)


# Elements


def _load(b: Builder, source: Value, at: Sequence[Index]) -> Value:
    """Loads an element, or forwards it from a store that made the tensor if their indices are constant."""
    wanted, current = [*map(constant_int, at)], source
    while None not in wanted and (store := producer(current, "flow.tensor.store")):
        place = [*map(constant_int, variadic(store, "indices"))]
        if place == wanted:
            return operand(store, "value")
        if None in place:
            break
        current = operand(store, "target")
    return b.value("flow.tensor.load", [source, dims_of(b, source), [*map(b.index, at)]], types.element(source.type))


def _store(b: Builder, value: Value, target: Value, at: Sequence[Index]) -> Value:
    return b.value("flow.tensor.store", [value, target, dims_of(b, target), [*map(b.index, at)]], target.type)


@others.on("tensor.extract")
def extract(b: Builder, op: Operation, _: None) -> Outcome:
    return _load(b, operand(op, "source"), variadic(op, "indices"))


@others.on("tensor.insert")
def insert(b: Builder, op: Operation, _: None) -> Outcome:
    value, target, *at = op.operands
    return _store(b, value, target, at)


@others.on("tensor.from_elements")
def from_elements(b: Builder, op: Operation, _: None) -> Outcome:
    type = op.results[0].type
    if len(op.operands) == 1:
        return b.value("flow.tensor.splat", op.operands, type)
    result = b.value("tensor.empty", [], type)
    for value, at in zip(op.operands, product(*map(range, types.shape(type)))):
        result = _store(b, value, result, at)
    return result


# Slices


def _comes_from_a_tensor(values: Sequence[Index]) -> bool:
    stack = [value for value in values if isinstance(value, Value)]
    seen = set(stack)
    while stack:
        if op := producer(stack.pop()):
            if op.name in ("tensor.extract", "flow.tensor.load"):
                return True
            stack += [value for value in op.operands if value not in seen and not types.is_tensor(value.type)]
            seen.update(op.operands)
    return False


def _window(op: Operation, whole: Value) -> tuple[list[Index], list[Index], Type] | Declined:
    """Returns the offsets, sizes and full-rank type of a contiguous slice, and declines any other slice."""
    offsets, sizes, shape = mixed(op, "offsets"), mixed(op, "sizes"), types.shape(whole.type)
    if any(constant_int(stride) != 1 for stride in mixed(op, "strides")):
        return Declined("it skips elements")
    if _comes_from_a_tensor([*offsets, *sizes]):
        return Declined("the host would have to wait for its place")
    first = next((axis for axis, size in enumerate(sizes) if constant_int(size) != 1), len(sizes))
    for axis in range(first + 1, len(sizes)):
        size = sizes[axis]
        if (size if isinstance(size, int) else _identity(size)) not in (shape[axis], (whole, axis)):
            return Declined("it is not contiguous")
    return offsets, sizes, types.tensor(prop(op, "static_sizes"), types.element(whole.type))


@others.on("tensor.extract_slice")
def slice(b: Builder, op: Operation, _: None) -> Outcome:
    source, result = operand(op, "source"), op.results[0].type
    if isinstance(window := _window(op, source), Declined):
        return window
    offsets, sizes, type = window
    dims = dynamic(b, type, sizes)
    part = b.value(
        "flow.tensor.slice", [source, dims_of(b, source), *([*map(b.index, x)] for x in (offsets, sizes)), dims], type
    )
    return part if type == result else b.value("flow.tensor.reshape", [part, dims, dims], result)


def _update(b: Builder, target: Value, offsets: Sequence[Index], source: Value, dims: Sequence[Value]) -> Value:
    return b.value(
        "flow.tensor.update", [target, dims_of(b, target), [*map(b.index, offsets)], source, dims], target.type
    )


@others.on("tensor.insert_slice")
def update(b: Builder, op: Operation, _: None) -> Outcome:
    source, target = operand(op, "source"), operand(op, "dest")
    if isinstance(window := _window(op, target), Declined):
        return window
    offsets, sizes, type = window
    dims = dynamic(b, type, sizes)
    if type != source.type:
        source = b.value("flow.tensor.reshape", [source, dims, dims], type)
    return _update(b, target, offsets, source, dims)


def _sum(b: Builder, terms: Sequence[Index]) -> Index:
    values, number = [x for x in terms if isinstance(x, Value)], sum(x for x in terms if isinstance(x, int))
    if not values or (len(values) == 1 and not number):
        return values[0] if values else number
    total = reduce(AffineExpr.__add__, map(AffineExpr.symbol, range(len(values))))
    map_ = AffineMap(0, len(values), (total + number if number else total,))
    return b.value("affine.apply", [values], types.index, map=map_)


@others.on("tensor.concat")
def concatenate(b: Builder, op: Operation, _: None) -> Outcome:
    if prop(op, "dim") != 0:
        return Declined("only pieces along the first axis are contiguous")
    type, starts, shapes = op.results[0].type, [], list[list[Index]]()
    for piece in op.operands:
        starts.append(_sum(b, [shape[0] for shape in shapes]))
        shapes.append(all_sizes(b, piece))
    length = _sum(b, [shape[0] for shape in shapes])
    result = b.value("tensor.empty", [dynamic(b, type, [length, *shapes[0][1:]])], type)
    for piece, start in zip(op.operands, starts):
        result = _update(b, result, [start, *[0] * len(shapes[0][1:])], piece, dims_of(b, piece))
    return result
