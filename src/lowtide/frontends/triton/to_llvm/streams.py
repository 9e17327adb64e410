"""Finds a kernel's contiguous accesses to the user's memory, once they are pointer arithmetic in `simd` loops."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from lowtide.codegen.vectorize.lanes import Lanes
from lowtide.dialects import simd, types
from lowtide.dialects.arith import constant_int
from lowtide.dialects.core import Operation, Value, body, walk
from lowtide.dialects.spec import operand, prop
from lowtide.frontends.triton.addresses.origins import UNKNOWN, Origins
from lowtide.frontends.triton.to_llvm.ahead import ops_behind
from lowtide.target import CACHE_LINE

SHORT_ROW = 1024
"""Along a row of more bytes than this, the hardware's own prefetcher gets going."""


@dataclass(frozen=True)
class Stream:
    access: Operation
    address: Value
    loop: Operation
    rows: Operation | None
    """This is the loop over the rows of the block, or None if it has one dimension."""
    size: int
    """The bytes of an element."""

    @property
    def lane(self) -> Value:
        return body(self.loop).args[0]

    @property
    def lines(self) -> int:
        return -(-longest(self.loop) * self.size // CACHE_LINE)

    @property
    def has_short_rows(self) -> bool:
        return self.lines * CACHE_LINE <= SHORT_ROW

    @property
    def is_tile(self) -> bool:
        """Returns whether the stream is short rows with gaps between them."""
        if self.rows is None or not self.has_short_rows:
            return False
        pitch = Lanes([body(self.rows)]).step(self.address)
        return not isinstance(pitch, int) or abs(pitch) > self.lines * CACHE_LINE

    def identity(self) -> Hashable:
        """Returns what is likely to be equal just for streams over the same addresses."""
        names = dict[Value, Hashable]({self.lane: "lane"})
        if self.rows:
            names[body(self.rows).args[0]] = "row"
        for op in ops_behind(self.address, self.rows or self.loop) or ():
            key = op.name, *map(id, op.properties.values()), *(names.get(each, each) for each in op.operands)
            names.update(dict.fromkeys(op.results, hash(key)))
        return names.get(self.address, self.address)


def longest(loop: Operation) -> int:
    """Returns the most lanes that a loop may have, or 0 if that is unknown."""
    return constant_int(operand(loop, "count")) or int(prop(loop, "at_most", 0))


def streams(function: Operation, origins: Origins, *accesses: str) -> Iterator[Stream]:
    for loop in filter(longest, walk(function, *simd.LOOPS)):
        lanes, parent = None, loop.parent_op()
        rows = parent if parent and simd.ROWS in parent.attributes else None
        for access in walk(body(loop), *accesses):
            address, data = operand(access, "ptr"), access.results[0] if access.results else operand(access, "value")
            if UNKNOWN not in origins.of(address):
                lanes = lanes or Lanes([body(loop)])
                if lanes.step(address) == types.size(data.type):
                    yield Stream(access, address, loop, rows, types.size(data.type))
