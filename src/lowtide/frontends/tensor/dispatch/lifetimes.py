"""Which op of a block is the last to use each tensor's storage, and where that storage goes from there."""

from collections import Counter

from lowtide.dialects import control, linalg, types
from lowtide.dialects.core import Block, Operation, Value, producer, walk

ALIASES = ("flow.tensor.reshape", "flow.tensor.tie_shape", "flow.tensor.bitcast", "util.optimization_barrier")
UPDATES = ("tensor.insert", "tensor.insert_slice")
"""Their second operand may be changed in place."""


def origin(tensor: Value) -> Value:
    """The tensor that first had its storage."""
    while op := producer(tensor, *ALIASES):
        tensor = op.operands[op.results.index(tensor)]
    return tensor


def updated(op: Operation) -> list[tuple[Value, Value]]:
    """Returns each operand that the op may change in place, with the result that it then becomes."""
    if linalg.INDEPENDENT in op.attributes:
        return [*zip(op.operands[3:], op.results)]
    return [(op.operands[1], op.results[0])] if op.name in UPDATES else []


class Lifetimes:
    def __init__(self, block: Block) -> None:
        self.last: dict[Value, Operation] = {}
        self.used: dict[Operation, Counter[Value]] = {}
        for op in block.ops:
            operands = (x for inner in (op, *walk(op)) for x in inner.operands if types.is_tensor(x.type))
            self.used[op] = Counter(map(origin, operands))
            self.last.update(dict.fromkeys(self.used[op], op))

    def may_take(self, op: Operation, storage: Value) -> bool:
        """Whether nothing else needs it, in the op or after it. A branch needs it on only one side."""
        is_only = self.used[op][storage] == 1 or op.name not in (*UPDATES, *control.LOOPS)
        return self.last.get(storage) is op and is_only

    def fate(self, storage: Value) -> tuple[Value, Operation | None]:
        """The last tensor to have the storage, after changes in place, and the last op that uses that."""
        while (op := self.last.get(storage)) and self.may_take(op, storage):
            result = next((new for old, new in updated(op) if origin(old) is storage), None)
            if result is None:
                break
            storage = result
        return storage, op or producer(storage)
