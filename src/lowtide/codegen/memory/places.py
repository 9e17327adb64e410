"""Fixed places in an arena, shared by buffers whose lifetimes do not meet."""

from lowtide.dialects.core import Operation, walk
from lowtide.target import CACHE_LINE


class Places:
    def __init__(self, function: Operation) -> None:
        self.size = 0
        self._time = {op: tick for tick, op in enumerate(walk(function))}
        self._live: list[tuple[int, int, int]] = []
        """The start, end and time of last use of each buffer that is still live."""

    def last(self, *ops: Operation) -> Operation:
        return max(ops, key=self._time.__getitem__)

    def take(self, size: int, first: Operation, last: Operation) -> int:
        """Reserves and returns the lowest offset that is free from `first` to `last`.

        Calls must come in order of `first`.
        """
        self._live = sorted(entry for entry in self._live if entry[2] >= self._time[first])
        size, offset = -(-size // CACHE_LINE) * CACHE_LINE, 0
        for start, end, _ in self._live:
            offset = offset if offset + size <= start else max(offset, end)
        self._live.append((offset, offset + size, self._time[(walk(last) or [last])[-1]]))
        self.size = max(self.size, offset + size)
        return offset
