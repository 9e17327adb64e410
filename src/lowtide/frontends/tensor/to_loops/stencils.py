"""Writes maps and reductions whose neighbouring results read the same pixels, as a depthwise convolution's do.

    for each piece of the lanes and each strip of results, on threads:
      for each row of taps, unless the window is small enough to be a map:
        point at each pixel that the strip reads, or at zeros if it is padding
        for each vector of lanes:
          for each tap: load its weight, and update every result of the strip, in registers

This is unroll-and-jam. A strip of 8 results with a row of 7 taps loads 14 pixels, and not 56. Where the channels come
first, the lanes run along a row of the image and a strip runs down it.
"""

from collections.abc import Sequence

from lowtide.dialects import types
from lowtide.frontends.tensor.formulas.indices import count, divide, stride, substitute
from lowtide.frontends.tensor.formulas.nodes import (
    ONE,
    ZERO,
    FlatBuffer,
    Formula,
    constant,
    guard_of,
    in_order,
    index,
    load,
    loads,
    loop,
)
from lowtide.frontends.tensor.formulas.stages import Stage
from lowtide.frontends.tensor.to_loops.kernel import DispatchWriter, Store, StripMined

LEAST_LOADS = 5
"""A map with fewer loads than this is limited by memory anyway."""
MAX_STRIP, MAX_LOADS = 8, 1000
"""A strip has at most this many results, and its formulas at most this many loads before they are shared."""
MAX_UNROLLED = 64
"""A row of a window is unrolled if it has at most this many taps."""
LEAST_VECTORS = 4
"""A piece of the channels has at least this many vectors to pay for its pointers."""


def _is_computed(x: Formula) -> bool:
    """Returns whether a node is neither an index nor the inside of a branch."""
    return x.kind != "region" and not types.is_index(x.type)


def _is_pixel(x: Formula, lane: Formula) -> bool:
    """Returns whether a node loads consecutive lanes, from an address that is safe to compute even for padding."""
    is_contiguous = x.kind == "load" and not types.is_bool(x.type) and stride(x.address, lane) is ONE
    return is_contiguous and all(each.kind not in ("load", "assert") for each in in_order([x.address]))


def _paddings(value: Formula, lane: Formula) -> dict[Formula, tuple[Formula, Formula]] | None:
    """Returns the test and the load of each branch, or None unless all of them pad whole pixels with zeros."""
    found = {}
    for x in in_order([value], lambda x: x.kind != "region"):
        if x.kind == "result":
            test, inside, outside = guard_of(x) or (lane, x, x)
            if test.uses(lane) or not _is_pixel(inside, lane) or outside is not constant(0, x.type):
                return None
            found[x] = test, inside
    return found


def _strip_length(k: DispatchWriter, along: Formula, reads: int) -> int:
    """Returns how many results fit in registers beside the pixels that they read, or fewer if that divides them."""
    most, length = min(MAX_STRIP, k.target.registers // 4, MAX_LOADS // reads), along.length.static
    if length is None or most < 2:
        return most // 2
    return max(range(min(most, length), most // 2, -1), key=lambda n: length % n == 0, default=length)


def _piece_length(k: DispatchWriter, channels: int | None, reads: int) -> int:
    """Returns how many channels of a strip stay in the first-level cache for the next, in whole vectors."""
    lanes = k.target.lanes
    most = max(k.target.caches[0] // reads // (4 * lanes), LEAST_VECTORS)
    return lanes * max(range(most, most // 3, -1), key=lambda n: channels is not None and channels % (n * lanes) == 0)


def _shares_pixels(value: Formula, along: Formula, lane: Formula) -> bool:
    moving = {x for x in loads(value) if x.uses(along) and x.uses(lane)}
    return not moving.isdisjoint(substitute([*moving], {along: along + 1}))


def write_window(k: DispatchWriter, stage: Stage, lane: Formula, output: FlatBuffer, at: Formula) -> bool:
    """Writes a reduction in strips and returns True, or returns False if its results have no pixels in common.

    One row of taps is unrolled. The totals wait in the output from one such row to the next.
    """
    outer = [each for each in stage.loops if each is not lane]
    for tap in stage.reduced if outer and len(stage.totals) == 1 and stage.terms() else ():
        if (length := tap.length.static or 0) in range(2, MAX_UNROLLED + 1):
            (value,) = stage.after([load(output, at)], [{tap: index(n)} for n in range(length)])
            rows = [each for each in stage.reduced if each is not tap]
            if write_stencil(k, outer, lane, (output, at, value), rows, stage.starts):
                return True
    return False


def write_stencil(
    k: DispatchWriter,
    outer: Sequence[Formula],
    lane: Formula,
    store: Store,
    rows: Sequence[Formula] = (),
    starts: Sequence[Formula] = (),
) -> bool:
    """Writes the map in strips and returns True, or returns False if its results have no pixels in common.

    A strip first gets any value in `starts`, and is then written once for each index of `rows`.
    """
    buffer, at, value = store
    if not outer or len(loads(value)) < LEAST_LOADS or _paddings(value, lane) is None:
        return False
    *others, along = outer
    length = _strip_length(k, along, len(loads(value)))
    if length < 2 or not _shares_pixels(value, along, lane):
        return False
    (whole, spare), reads = divide(along.length, length), len(loads(*_copies([value], along, along, length)[0]))
    pieces = StripMined(lane, _piece_length(k, lane.length.static, reads))
    at, value, *starts = pieces.rewritten([at, value, *starts])

    def write(first: Formula, n: int) -> None:
        for start in starts:
            _write_strip(k, pieces, (buffer, at, start), along, first, n)
        with k.each(rows, ZERO):
            _write_strip(k, pieces, (buffer, at, value), along, first, n)

    rest = 1 if spare.static is None else spare.static
    strip = loop(whole + (spare if spare.static is None else min(rest, 1)))
    with k.each([*others, pieces.piece, strip], k.work([value], pieces.lane.length) * length * count(rows)):
        is_whole = k.b.compare("ult", k(strip), k(whole)) if rest else k.b.all()
        with k.b.when(is_whole):
            write(strip * length, length)
        if rest:
            with k.b.when(k.b.negate(is_whole)):
                write(whole * length + strip - whole, rest)
    return True


def _copies(formulas: Sequence[Formula], along: Formula, first: Formula, length: int) -> list[tuple[Formula, ...]]:
    """Returns each formula at each place of a strip."""
    return [*zip(*(substitute(formulas, {along: first + n}) for n in range(length)))]


def _write_strip(k: DispatchWriter, pieces: StripMined, store: Store, along: Formula, first: Formula, n: int) -> None:
    """Writes `n` results side by side, an op of each in turn, so that a pixel is needed only for a short while."""
    buffer, at, value = store
    ordered = [x for x in in_order([value], _is_computed) if not types.is_bool(x.type) and x is not value]
    places, *steps = _copies([at, *ordered, value], along, first, n)
    formulas, padded = [*places, *(x for step in steps for x in step)], dict[Formula, Formula]()
    for result in steps[-1]:
        for x, (test, inside) in (_paddings(result, pieces.lane) or {}).items():
            if x not in padded:
                padded[x] = load(pixel := FlatBuffer(x.type, ZERO), pieces.lane)
                pointer = k.pointer(inside.data, inside.address - pieces.lane)
                k.locate(pixel, k.or_zeros(pointer, [k(test)], pieces.most * types.size(x.type)))
    formulas = substitute(formulas, padded)
    with k.vectors(pieces.live(k)) as channel:
        values = k.all(substitute(formulas, {pieces.lane: channel}))
        for place, computed in zip(values[:n], values[-n:]):
            k.b.store(computed, k.memory[buffer], [place])
