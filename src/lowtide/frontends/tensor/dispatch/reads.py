"""How often the generics of a block read the elements of each tensor, and which tensors other ops need whole."""

from collections import Counter

from lowtide.dialects import linalg, types
from lowtide.dialects.core import Block, Operation, Value, body, body_ops, walk
from lowtide.dialects.spec import prop

FUSIBLE = ("linalg.generic", "flow.tensor.reshape")
MANY = 2
_FREE = frozenset(
    {"linalg.index", *(f"arith.{name}" for name in ("constant", "index_cast", "extf", "extsi", "extui", "bitcast"))}
)


def is_view(op: Operation) -> bool:
    """Whether computing an element is no dearer than loading it."""
    if op.name != "linalg.generic" or linalg.IN_BOUNDS in op.attributes:
        return True
    return "reduction" not in prop(op, "iterator_types") and all(inner.name in _FREE for inner in body_ops(body(op)))


class Reads:
    def __init__(self, block: Block) -> None:
        self.times = Counter[Value]()
        """For each element; at most `MANY`."""
        self.whole: set[Value] = set()
        for op in reversed(block.ops):
            if op.name not in FUSIBLE:
                self.whole.update(x for inner in (op, *walk(op)) for x in inner.operands if types.is_tensor(x.type))
                continue
            own = sum(self.times[result] + (result in self.whole) for result in op.results)
            for value, times in _read_by(op).items():
                self.times[value] = min(self.times[value] + times * (own if is_view(op) else min(own, 1)), MANY)


def _read_by(op: Operation) -> Counter[Value]:
    if op.name != "linalg.generic":
        return Counter(op.operands[:1])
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
        found[load.operands[0]] += 1 if linalg.IN_BOUNDS in op.attributes else MANY
    return found
