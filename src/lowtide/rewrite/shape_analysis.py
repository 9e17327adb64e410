"""Finds the sizes of tensors from the ops that make them, and builds no IR."""

from collections.abc import Callable, Sequence

from lowtide.dialects import linalg, linalg_named, types
from lowtide.dialects.arith import constant
from lowtide.dialects.core import Operation, Value, producer, walk
from lowtide.dialects.spec import SPECS, Index, is_elementwise, mixed, operand_groups, variadic

_LISTS = ("sizes", "result_dims")


def same_shape_operand(tensor: Value) -> Value | None:
    """Returns an operand of the tensor's producer that has the same shape, or None."""
    op = producer(tensor)
    if op is None or op.name not in SPECS:
        return None
    groups, number = operand_groups(op), op.results.index(tensor)
    if op.name == "util.optimization_barrier":
        return op.operands[number]
    like = groups.get("outputs") or groups.get("output") or groups.get("dest") or groups.get("copy")
    return like[number] if like else op.operands[-1] if is_elementwise(op) else None


def explicit_sizes(tensor: Value) -> Sequence[Index] | None:
    """Returns a tensor's sizes if they are static or are operands of an op that makes its shape, and otherwise None."""
    while types.DYNAMIC in (shape := types.shape(tensor.type)) and (like := same_shape_operand(tensor)):
        tensor = like
    if types.DYNAMIC not in shape:
        return shape
    if (op := producer(tensor)) is None or op.name not in SPECS:
        return None
    if op.name == "tensor.expand_shape":
        return mixed(op, "output_shape")
    if op.name == "tensor.extract_slice":
        dynamic = iter(variadic(op, "sizes"))
    elif given := next(filter(None, map(operand_groups(op).get, _LISTS)), None):
        earlier = op.result_types[: op.results.index(tensor)]
        dynamic = iter(given[sum(types.shape(type).count(types.DYNAMIC) for type in earlier) :])
    else:
        return None
    return [next(dynamic) if size == types.DYNAMIC else size for size in shape]


def sizes(tensor: Value) -> Sequence[Index]:
    """Returns the sizes of a tensor that an op reads. `tie-shapes` must have run, so that they are all known."""
    found = explicit_sizes(tensor)
    assert found is not None
    return found


def loop_lengths(op: Operation, sizes_of: Callable[[Value], Sequence[Index]]) -> list[Index]:
    """Returns the length of each loop of a structured op, as the size of an operand along it, static if possible."""
    found: dict[int, Index] = {}
    for value, map in reversed([*zip(op.operands, linalg_named.maps(op))]):
        for size, loop in zip(sizes_of(value), (linalg.loop_of(each) for each in map.results)):
            if loop is not None and (loop not in found or (isinstance(size, int) and not isinstance(found[loop], int))):
                found[loop] = size
    return [found[loop] for loop in sorted(found)]


def used_as_sizes(function: Operation) -> set[Value]:
    """Returns the values that are a tensor's size in the very block that defines them, and so are not negative."""
    ops = walk(function, "tensor.empty", "flow.tensor.reshape", "flow.tensor.tie_shape", "flow.tensor.splat")
    pairs = ((op, size) for op in ops for size in sizes(op.results[0]) if isinstance(size, Value))
    return {size for op, size in pairs if op.parent in (size.owner, size.owner.parent)}


def is_uniform(tensor: Value) -> bool:
    return bool(producer(tensor, "tensor.empty", "linalg.fill", "flow.tensor.splat")) or constant(tensor) is not None
