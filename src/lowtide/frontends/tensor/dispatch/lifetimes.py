"""Finds which op of a block is the last to use each tensor's storage, and which tensor takes it over."""

from collections import Counter

from lowtide.dialects import control, linalg, types
from lowtide.dialects.core import Block, Operation, Value, producer, walk
from lowtide.dialects.spec import operand

ALIASES = ("flow.tensor.reshape", "flow.tensor.tie_shape", "flow.tensor.bitcast", "util.optimization_barrier")
UPDATES = ("tensor.insert", "tensor.insert_slice")
"""These ops may change their `dest` operand in place."""


def origin(tensor: Value) -> Value:
    """Returns the tensor that first had this one's storage, looking through aliasing ops."""
    while op := producer(tensor, *ALIASES):
        tensor = op.operands[op.results.index(tensor)]
    return tensor


def updated(op: Operation) -> list[tuple[Value, Value]]:
    """Returns each operand that the op may change in place, with the result that it then becomes."""
    if linalg.INDEPENDENT in op.attributes:
        _lower, _upper, _step, *initial = op.operands
        return [*zip(initial, op.results)]
    return [(operand(op, "dest"), op.results[0])] if op.name in UPDATES else []


class Lifetimes:
    def __init__(self, block: Block) -> None:
        self.last: dict[Value, Operation] = {}
        self.used: dict[Operation, Counter[Value]] = {}
        for op in block.ops:
            operands = (x for inner in (op, *walk(op)) for x in inner.operands if types.is_tensor(x.type))
            self.used[op] = Counter(map(origin, operands))
            self.last.update(dict.fromkeys(self.used[op], op))

    def may_take(self, op: Operation, storage: Value) -> bool:
        """Returns whether the op may take over the storage, because nothing else in it or after it needs that."""
        is_only = self.used[op][storage] == 1 or op.name not in (*UPDATES, *control.LOOPS)
        return self.last.get(storage) is op and is_only

    def final_use(self, storage: Value) -> tuple[Value, Operation | None]:
        """Follows the storage through changes in place, and returns its last tensor and that one's last user."""
        while (op := self.last.get(storage)) and self.may_take(op, storage):
            result = next((new for old, new in updated(op) if origin(old) is storage), None)
            if result is None:
                break
            storage = result
        return storage, op or producer(storage)
