"""Finds which function arguments a pointer or memref may have been made from, and so what may alias."""

from lowtide.dialects import control, ptr, tt, types
from lowtide.dialects.core import BlockArgument, Operation, Type, Value, blocks, body, producer, terminator, walk
from lowtide.dialects.spec import operand

UNKNOWN = -1
"""This is the origin of a pointer that was made from an integer or read from memory."""
NO_ALIAS = "llvm.noalias"
"""This attribute says that no memory which the function writes is reached through both this argument and another."""

_READS = ("tt.load", "tts.load", "ptr.load", "ptr.gather", "memref.load")
_MEANINGLESS = ("ub.poison", "tensor.empty")
_WRITTEN_OPERAND = {
    "tt.store": "ptr",
    "tt.atomic_rmw": "ptr",
    "tt.atomic_cas": "ptr",
    "tt.atomic_store": "ptr",
    "rt.atomic_rmw": "ptr",
    "rt.atomic_cas": "ptr",
    "rt.atomic_store": "ptr",
    "rt.update": "ptr",
    "memref.copy": "target",
    "ptr.store": "ptr",
    "ptr.scatter": "ptr",
    "memref.store": "memref",
    "bufferization.materialize_in_destination": "dest",
}


def points(type: Type) -> bool:
    return tt.is_pointer(type) or ptr.is_pointer(type) or types.is_memref(type)


def written(op: Operation) -> Value | None:
    """Returns the pointer or memref that an op writes through, or None if it writes nothing."""
    return operand(op, _WRITTEN_OPERAND[op.name]) if op.name in _WRITTEN_OPERAND else None


class Origins:
    def __init__(self, function: Operation) -> None:
        self._function = function
        self._distinct = control.marked_arguments(function, NO_ALIAS)
        self._known: dict[Value, frozenset[int]] = {}

    def of(self, value: Value) -> frozenset[int]:
        if value not in self._known:
            found: set[int] = set()
            seen, stack = {value}, [value]
            while stack:
                current = stack.pop()
                sources = self._known.get(current) or self._sources(current)
                if isinstance(sources, frozenset):
                    found |= sources
                else:
                    stack += [source for source in sources if source not in seen]
                    seen.update(sources)
            self._known[value] = frozenset(found)
        return self._known[value]

    def _sources(self, value: Value) -> list[Value] | frozenset[int]:
        """Returns the values that a pointer is computed from, or its origin if there are none."""
        if isinstance(value, BlockArgument) and value.block is body(self._function):
            return frozenset({value.index})
        if channel := control.channel_of(value):
            return channel.sources
        op = producer(value)
        if op and op.name in _MEANINGLESS:
            return []
        inputs: list[Value] = []
        if op and op.name not in _READS:  # A body may yield a pointer that it takes from outside.
            inputs = [*op.operands, *(each for block in blocks(op) for each in terminator(block).operands)]
        elif not op and (parent := value.owner.parent_op()) and parent.name == "linalg.generic":
            inputs = [*parent.operands]
        sources = [each for each in inputs if points(each.type)]
        return sources or frozenset({UNKNOWN})

    def may_alias(self, read: Value, write: Value) -> bool:
        first, second = self.of(read), self.of(write)
        if not first or not second or first & second or UNKNOWN in first | second:
            return True
        return not (first <= self._distinct or second <= self._distinct)

    def written_arguments(self) -> frozenset[int]:
        targets = filter(None, map(written, walk(self._function)))
        return frozenset[int]().union(*map(self.of, targets)) - {UNKNOWN}
