"""What a front end says about an attention.

    result[head, row, :] = softmax(scale * query[head, row, :] . key[head, :, :] + mask[head, row, :]) . value[head]

A *head* is one set of keys and values. The queries of all heads of the model that share them are its *rows*, token by
token, so that a tile of keys is read once for the whole group.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from lowtide.dialects import types
from lowtide.dialects.core import Type, Value
from lowtide.dialects.spec import Index
from lowtide.rewrite.builder import Builder
from lowtide.target import CACHE_LINE


def working_type(type: Type) -> Type:
    """Returns the type in which scores and sums are kept for operands of this type."""
    return types.f32 if types.is_narrow_float(type) else types.element(type)


@dataclass(frozen=True)
class Matrices:
    """This is a matrix for each head, in which the elements of a row are contiguous."""

    element: Type
    width: int
    start: Callable[[Value, Value], Value]
    """Takes a head and a row, and gives the row's address."""
    pitch: Index | None
    """The elements from one row to the next, if that is constant. It must be for keys and values."""

    def row(self, b: Builder, head: Value, row: Value, word: Type | None = None) -> Value:
        """Returns a view of a row, as elements or as wider words."""
        return b.view(b.buffer_at(self.start(head, row), word or self.element), 0, [self.width], [1])

    def prefetch(self, b: Builder, head: Value, row: Value) -> None:
        """Asks for a row to be brought into the cache."""
        start = self.start(head, row)
        for offset in range(0, self.width * types.size(self.element), CACHE_LINE):
            b.op("rt.prefetch", [b.advance(start, offset)], write=False, level=1)


@dataclass(frozen=True)
class Mask:
    element: Callable[[Value, Value, Value], Value]
    """Takes a head, a row and a key, and gives what is added to that score, in the working type."""
    step: Index | None
    """It is the same for each run of this many rows, or for all of them if this is None."""


@dataclass(frozen=True)
class Attention:
    heads: Index
    rows: Index
    keys: Index
    group: Index
    """This many consecutive rows belong to one token."""
    scale: float
    is_causal: bool
    mask: Mask | None
    operands: Mapping[str, Matrices]
    """The inputs and the outputs that are wanted, by their names in `dialects.attention`."""
