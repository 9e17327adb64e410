"""Decides when a function on tensors may compute a result straight into the memory that its caller gave for it.

The caller gives memory for each result of a static shape, and with `linalg.IN_PLACE` for all. The first few of those
may be the memory of an argument. Such a result can be written only once nothing needs the argument any more.
"""

from lowtide.dialects import linalg, types
from lowtide.dialects.core import Operation, Value, body, terminator
from lowtide.frontends.tensor.dispatch import jobs
from lowtide.frontends.tensor.dispatch.lifetimes import Lifetimes, origin


class Results:
    def __init__(self, function: Operation) -> None:
        block, count = body(function), linalg.marked(function, linalg.IN_PLACE)
        self._values, self._lifetimes = terminator(block).operands, Lifetimes(block)
        self._has_all, self._replaced = (
            count is not None,
            block.args[: count or linalg.marked(function, linalg.STATE) or 0],
        )
        self._times: dict[object, int] = {op: time for time, op in enumerate(block.ops)}
        self._numbers: dict[Value, list[int]] = {}
        for number, value in enumerate(self._values):
            self._numbers.setdefault(origin(value), []).append(number)
        self.writable: list[Value] = [argument for argument in self._replaced if self.stays(argument.index)]
        """These arguments become their results through changes in place alone."""

    def has_memory(self, number: int) -> bool:
        return self._has_all or types.DYNAMIC not in types.shape(self._values[number].type)

    def stays(self, number: int) -> bool:
        """Returns whether a result is in the storage of the argument that it replaces, from start to end."""
        is_replacement = number < len(self._replaced)
        return is_replacement and self._lifetimes.final_use(self._replaced[number])[0] is origin(self._values[number])

    def is_overwritten(self, storage: Value) -> bool:
        """Returns whether the storage is an argument that will have a result copied over it."""
        return storage in self._replaced and storage not in self.writable

    def destination_of(self, tensor: Value) -> int | None:
        """Returns the number of the result that a new tensor ends as, if it can be made in that one's memory."""
        numbers = self._numbers.get(self._lifetimes.final_use(tensor)[0], ())
        return next((n for n in numbers if self.has_memory(n) and self._is_free(n, tensor)), None)

    def _is_free(self, number: int, tensor: Value) -> bool:
        last = self._lifetimes.last.get(self._replaced[number]) if number < len(self._replaced) else None
        if last is None or last is not tensor.owner:
            return last is None or self._times[last] < self._times[tensor.owner]
        allowed = jobs.PAIRS.decode(last.attributes[jobs.OVERWRITES]) if jobs.OVERWRITES in last.attributes else ()
        uses = [n for n, value in enumerate(last.operands) if origin(value) is self._replaced[number]]
        is_read_inside = self._lifetimes.used[last][self._replaced[number]] > len(uses)
        return not is_read_inside and all((last.results.index(tensor), n) in allowed for n in uses)
