"""Where the runtime's memory comes from.

In Python it is the C library's heap. Linked into a user's program, the runtime maps pages instead, because that
program's `malloc` may be its own: small, counted, not safe under threads or signals, or without an
`aligned_alloc` to match.
"""

import mmap

from lowtide.backend.support.writer import POINTER, SupportBuilder
from lowtide.dialects import types
from lowtide.dialects.core import Value
from lowtide.dialects.spec import Index
from lowtide.target import CACHE_LINE

HUGE_PAGE = 1 << 21
_MADV_HUGEPAGE = 14


def _map(b: SupportBuilder, size: Index) -> Value:
    """Returns the address of new pages, or 0."""
    protection, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    return b.max(b.system("mmap", 0, size, protection, flags, -1, 0), 0)


def _map_aligned(b: SupportBuilder, size: Value) -> Value:
    """Returns the address of new pages at the start of a huge page, or 0. The size is a multiple of a huge page's."""
    start = _map(b, b.add(size, HUGE_PAGE))
    before = b.apply("arith.andi", b.sub(0, start), HUGE_PAGE - 1)
    with b.when(b.is_set(start)):
        b.system("munmap", start, before)
        b.system("munmap", b.add(b.add(start, before), size), b.sub(HUGE_PAGE, before))
    return b.add(start, before)


def record(b: SupportBuilder, size: int) -> Value:
    """Returns new memory that holds zeros, or null."""
    if b.is_linked:
        return b.pointer(_map(b, size))
    return b.call("calloc", b.index(1), b.index(size), results=[POINTER])[0]


def block(b: SupportBuilder, least: Value) -> tuple[Value, Value]:
    """Returns new memory that starts a cache line, or null, and the size that it has."""
    is_huge = b.compare("sge", least, 2 * HUGE_PAGE)
    alignment = b.select(is_huge, HUGE_PAGE, CACHE_LINE)
    size = b.apply("arith.andi", b.sub(b.add(least, alignment), 1), b.sub(0, alignment))
    if b.is_linked:
        data = b.pointer(b.branch(is_huge, lambda: [_map_aligned(b, size)], lambda: [_map(b, size)])[0])
    else:
        (data,) = b.call("aligned_alloc", alignment, size, results=[POINTER])
    with b.when(b.all(is_huge, b.is_set(data))):
        b.system("madvise", data, size, _MADV_HUGEPAGE)
    return data, b.select(b.is_set(data), size, b.zero(types.index))


def free(b: SupportBuilder, data: Value, size: Index) -> None:
    """Frees a record or a block. A null pointer with a size of 0 is ignored."""
    if b.is_linked:
        b.system("munmap", data, size)
    else:
        b.call("free", data)
