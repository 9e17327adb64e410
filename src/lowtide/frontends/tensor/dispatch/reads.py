"""Counts how often a block's generics read each tensor's elements, and finds the tensors that other ops need whole."""

from collections import Counter

from lowtide.dialects import attention, linalg, types
from lowtide.dialects.core import Block, Operation, Value, body, body_ops, walk
from lowtide.dialects.spec import operand, prop

FUSIBLE = ("linalg.generic", "flow.tensor.reshape", attention.TILED)
MANY = 2
_FREE = frozenset(
    {"linalg.index", *(f"arith.{name}" for name in ("constant", "index_cast", "extf", "extsi", "extui", "bitcast"))}
)


def is_view(op: Operation) -> bool:
    """Returns whether computing an element of the op's result costs no more than loading it."""
    if op.name != "linalg.generic" or linalg.IN_BOUNDS in op.attributes:
        return op.name != attention.TILED
    return "reduction" not in prop(op, "iterator_types") and all(inner.name in _FREE for inner in body_ops(body(op)))


class Reads:
    def __init__(self, block: Block) -> None:
        self.times = Counter[Value]()
        """This counts the reads of each element of a tensor, and saturates at `MANY`."""
        self.whole: set[Value] = set()
        for op in reversed(block.ops):
            if op.name not in FUSIBLE:
                self.whole.update(x for inner in (op, *walk(op)) for x in inner.operands if types.is_tensor(x.type))
                continue
            own = sum(self.times[result] for result in op.results) + len(self.whole.intersection(op.results))
            for value, times in _read_by(op).items():
                self.times[value] = min(self.times[value] + times * (own if is_view(op) else min(own, 1)), MANY)


def _read_by(op: Operation) -> Counter[Value]:
    if op.name == attention.TILED:  # It stores for itself any input that it would compute again and again.
        return Counter(attention.inputs(op).values())
    if op.name != "linalg.generic":
        return Counter([operand(op, "source")])
    maps, first = prop(op, "indexing_maps"), len(op.operands) - len(op.results)
    pairs = (
        (linalg.loop_of(x), size)
        for map, type in zip(maps, op.operand_types)
        for x, size in zip(map.results, types.shape(type))
    )
    long = {loop for loop, size in pairs if size != 1 and loop is not None}
    found, seen = Counter[Value](), set()
    for argument, value, map in zip(body(op).args, op.operands, maps):
        is_once = argument.index >= first or long <= {linalg.loop_of(each) for each in map.results}
        if argument.uses and (value, map) not in seen:
            seen.add((value, map))
            found[value] += 1 if is_once else MANY
    for load in walk(op, "tensor.extract"):
        found[operand(load, "source")] += 1 if linalg.IN_BOUNDS in op.attributes else MANY
    return found
