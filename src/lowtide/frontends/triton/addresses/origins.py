"""Which function arguments a pointer or memref may have been made from, and so what may alias."""

from lowtide.dialects import control, ptr, tt, types
from lowtide.dialects.core import BlockArgument, Operation, Type, Value, body, producer, walk

UNKNOWN = -1
"""The origin of a pointer that was made from an integer or read from memory."""
NO_ALIAS = "llvm.noalias"
"""On an argument: while the function runs, no memory is both written and reached through it and another."""

_READS = ("tt.load", "tts.load", "ptr.load", "ptr.gather", "memref.load")
_MEANINGLESS = ("ub.poison", "tensor.empty")
_WRITTEN_OPERAND = {
    "tt.store": 0,
    "tt.atomic_rmw": 0,
    "tt.atomic_cas": 0,
    "tt.atomic_store": 0,
    "rt.atomic_rmw": 0,
    "rt.atomic_cas": 0,
    "rt.atomic_store": 0,
    "memref.copy": 1,
    "ptr.store": 1,
    "ptr.scatter": 1,
    "memref.store": 1,
    "bufferization.materialize_in_destination": 1,
}


def points(type: Type) -> bool:
    return tt.is_pointer(type) or ptr.is_pointer(type) or types.is_memref(type)


def written(op: Operation) -> Value | None:
    """The pointer or memref that an op writes through."""
    return op.operands[_WRITTEN_OPERAND[op.name]] if op.name in _WRITTEN_OPERAND else None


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
        """The values that this one comes from, or else its origin."""
        if isinstance(value, BlockArgument) and value.block is body(self._function):
            return frozenset({value.index})
        if channel := control.channel_of(value):
            return channel.sources
        op = producer(value)
        if op and op.name in _MEANINGLESS:
            return []
        sources = [operand for operand in op.operands if points(operand.type)] if op and op.name not in _READS else []
        return sources or frozenset({UNKNOWN})

    def may_alias(self, read: Value, write: Value) -> bool:
        first, second = self.of(read), self.of(write)
        return bool(first & second) or not (first | second) <= self._distinct

    def written_arguments(self) -> frozenset[int]:
        targets = filter(None, map(written, walk(self._function)))
        return frozenset[int]().union(*map(self.of, targets)) - {UNKNOWN}
