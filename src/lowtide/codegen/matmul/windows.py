"""Small views into larger ones. Accesses at constant places in a window then share one address calculation."""

from collections.abc import Mapping, Sequence

from lowtide.dialects import types
from lowtide.dialects.core import Value
from lowtide.dialects.spec import Index
from lowtide.rewrite.builder import Builder


def window(b: Builder, source: Value, corner: Sequence[Index], sizes: Mapping[int, int]) -> Value:
    """Returns a view that starts at `corner` and keeps only the axes in `sizes`, which must be in ascending order."""
    strides, kept = types.strides(source.type), {axis % len(corner): size for axis, size in sizes.items()}
    type = types.memref(tuple(kept.values()), types.element(source.type), tuple(strides[axis] for axis in kept), None)
    extents = [kept.get(axis, 1) for axis in range(len(corner))]
    return b.slice("memref.subview", source, type, corner, extents, [1] * len(corner))
