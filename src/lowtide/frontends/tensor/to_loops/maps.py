"""Writes the loops of a map, in which each element is computed independently of the others."""

from collections.abc import Sequence

from lowtide.dialects import types
from lowtide.frontends.tensor.formulas.indices import count, estimate
from lowtide.frontends.tensor.formulas.loops import coalesce
from lowtide.frontends.tensor.formulas.nodes import Formula, guard_of
from lowtide.frontends.tensor.formulas.stages import lane_among
from lowtide.frontends.tensor.to_loops.kernel import DispatchWriter, Store, StripMined
from lowtide.frontends.tensor.to_loops.stencils import write_stencil
from lowtide.frontends.tensor.to_loops.transposes import write_transposed

PIECE = 2048
"""A thread takes this many elements of a long row at a time."""
SHORT_ROW = 8
"""A row of at most this many vectors is short."""


def _pads_short_rows(k: DispatchWriter, value: Formula, lane: Formula) -> bool:
    """Returns whether a map only pads rows that are so short that masks cost less than finding their ends."""
    is_padding = (guard := guard_of(value)) and guard[1].kind == "load" and guard[2].kind == "constant"
    has_masks = k.target.has_avx512 or ("avx2" in k.target.features and types.bits(value.type) >= 32)
    return bool(is_padding) and has_masks and estimate(lane.length) <= SHORT_ROW * k.target.lanes


def write_map(k: DispatchWriter, loops: Sequence[Formula], store: Store) -> None:
    buffer = store[0]
    loops, formulas = coalesce(loops, store[1:])
    at, value = formulas
    lane = lane_among(loops)
    if lane is None:
        with k.each(loops, k.work(formulas, count([]))):
            k.store([(buffer, at, value)])
        return
    outer = [each for each in loops if each is not lane]
    if any(write(k, outer, lane, (buffer, at, value)) for write in (write_transposed, write_stencil)):
        return
    masked = _pads_short_rows(k, value, lane)
    if k.is_threaded:
        with k.each(outer, lane.length), k.lanes(lane, k.length(lane.length), masked=masked):
            k.store([(buffer, at, value)])
        return
    pieces, before = StripMined(lane, PIECE), loops.index(lane)
    outer.insert(before, pieces.piece)
    at, value = pieces.rewritten(formulas)
    work = k.work(formulas, pieces.lane.length)
    with k.each(outer, work), k.lanes(pieces.lane, pieces.live(k), pieces.most, masked=masked):
        k.store([(buffer, at, value)])
