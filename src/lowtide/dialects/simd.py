"""The `simd` dialect: innermost loops with scalar bodies, which the vectorizer may run many lanes at a time.

The first region of each op runs for the indices 0 to `count` - 1. No iteration reads what another
writes, and nothing of type `index` overflows. One may read what it has written itself, if that is at an address
of its own.
"""

from lowtide.dialects.core import Operation
from lowtide.dialects.properties import BOOL, I64
from lowtide.dialects.spec import define

# `at_most` is a bound on a dynamic count. `masked` asks that comparisons of the index become masks, and not branches.
define("simd.map", "count: index", "$count region attrs", at_most=I64, masked=BOOL)
# The first region yields an element; the second combines two. `count` is at least 1.
define("simd.reduce", "count: index -> Ts", "$count region combine region attrs : Ts")
# As `simd.reduce`, in order. The third region gets each index and the running result up to and including it.
define("simd.scan", "count: index", "$count region combine region then region attrs")
define("simd.yield", "values*: Ts", "{ $values : Ts } attrs", is_terminator=True)

LOOPS = ("simd.map", "simd.reduce", "simd.scan")
ROWS = "simd.rows"


def mark_rows(loop: Operation, most: int) -> None:
    """Say that an `scf.for` runs over at most that many rows of a block, with a `simd` loop along each."""
    loop.attributes[ROWS] = I64.encode(most)


def most_rows(loop: Operation) -> int | None:
    """Returns the bound that `mark_rows` gave, or None if the loop is not marked."""
    return int(I64.decode(loop.attributes[ROWS])) if ROWS in loop.attributes else None
