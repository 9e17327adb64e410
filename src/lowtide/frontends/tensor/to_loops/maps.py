"""Writes the loops of a map, in which each element is computed independently of the others."""

from collections.abc import Sequence

from lowtide.frontends.tensor.formulas.indices import count
from lowtide.frontends.tensor.formulas.loops import coalesce
from lowtide.frontends.tensor.formulas.nodes import Formula
from lowtide.frontends.tensor.formulas.stages import lane_among
from lowtide.frontends.tensor.to_loops.kernel import DispatchWriter, Store, StripMined
from lowtide.frontends.tensor.to_loops.stencils import write_stencil
from lowtide.frontends.tensor.to_loops.transposes import write_transposed

PIECE = 2048
"""A thread takes this many elements of a long row at a time."""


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
    if k.is_threaded:
        with k.each(outer, lane.length), k.lanes(lane, k.length(lane.length)):
            k.store([(buffer, at, value)])
        return
    pieces, before = StripMined(lane, PIECE), loops.index(lane)
    outer.insert(before, pieces.piece)
    at, value = pieces.rewritten(formulas)
    with k.each(outer, k.work(formulas, pieces.lane.length)), k.lanes(pieces.lane, pieces.live(k), pieces.most):
        k.store([(buffer, at, value)])
