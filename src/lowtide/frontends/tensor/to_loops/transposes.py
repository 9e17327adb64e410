"""Writes maps whose loads are contiguous along another loop than their stores. They go a tile at a time:

    for each crossing part:   compute it along its own loop, into scratch;  transpose that with `memref.copy`
    compute the rest along the stores' loop

A part that is a plain load needs no first step, and one that is the whole value no last.
"""

from collections.abc import Sequence

from lowtide.codegen.costs import MIN_VECTOR_AXIS
from lowtide.codegen.vectorize.accesses import MAX_SHUFFLED_STEP
from lowtide.dialects import types
from lowtide.dialects.core import Value
from lowtide.frontends.tensor.formulas.indices import count, digits, estimate, reach, stride, substitute
from lowtide.frontends.tensor.formulas.nodes import ZERO, FlatBuffer, Formula, guard_of, in_order, load, loads, loop
from lowtide.frontends.tensor.formulas.stages import by_stride
from lowtide.frontends.tensor.to_loops.kernel import DispatchWriter, Store, StripMined

SIDE = 64
MAX_PARTS = 4


def _run(address: Formula, loops: Sequence[Formula]) -> list[Formula]:
    """Returns the loops that together step through consecutive elements, outermost first."""
    found: list[Formula] = []
    for each in reversed(by_stride(tuple(filter(address.uses, loops)), address)):
        if stride(address, each) is not count(found):
            break
        found.insert(0, each)
    return found


def _crossing(value: Formula, outer: Sequence[Formula], lane: Formula) -> tuple[list[Formula], list[Formula]]:
    """Returns the subformulas whose loads are strided across the lanes, and the loops that they are contiguous in."""
    parts, across = list[Formula](), list[Formula]()
    for part in in_order([value], lambda x: x.kind != "region"):
        inner = guard[1] if (guard := guard_of(part)) else part
        address = loads(inner)[0].address if len(loads(inner)) == 1 and (guard or part.kind == "load") else ZERO
        if stride(address, lane) and reach(address, lane) > MAX_SHUFFLED_STEP and not types.is_bool(part.type):
            run = _run(address, outer)
            if estimate(count(run)) >= MIN_VECTOR_AXIS and run == (across or run):
                parts, across = [*parts, part], run
    return parts[:MAX_PARTS], across


def write_transposed(k: DispatchWriter, outer: Sequence[Formula], lane: Formula, store: Store) -> bool:
    """Writes the map in transposed tiles and returns True, or returns False if none of its loads needs that."""
    parts, run = _crossing(store[2], outer, lane)
    if not parts:
        return False
    merged = loop(count(run))
    rows, columns = StripMined(merged, SIDE), StripMined(lane, SIDE)
    formulas = columns.rewritten(rows.rewritten(substitute([*store[1:], *parts], digits(merged, run))))
    at, value, *parts = formulas
    row, column, shape = rows.lane, columns.lane, [rows.most, columns.most]
    others = [each for each in outer if each not in run]
    with k.each([*others, columns.piece, rows.piece], k.work(formulas, count([row, column])) * 4):
        b, live = k.b, [rows.live(k), columns.live(k)]

        def tile(buffer: FlatBuffer, address: Formula) -> Value | None:
            steps = [stride(address, each) for each in (row, column)]
            if None in steps:
                return None
            (first,) = substitute([address], {row: ZERO, column: ZERO})
            return b.corner(b.view(k.memory[buffer], k(first), shape, [k.length(each or ZERO) for each in steps]), live)

        staged = {}
        for part in parts:
            source = tile(part.data, part.address) if part.kind == "load" else None
            if source is None:
                raw, place = k.scratch(part.type, SIDE * SIDE), column * SIDE + row
                with b.loop(0, live[1]) as line, k.given({column: line.index}), k.lanes(row, live[0], rows.most):
                    k.store([(raw, place, part)])
                source = tile(raw, place)
            destination = tile(store[0], at) if part is value else None
            if destination is None:
                staged[part] = load(k.scratch(part.type, SIDE * SIDE), row * SIDE + column)
                destination = tile(staged[part].data, staged[part].address)
            b.op("memref.copy", [source, destination])
        if staged:
            with b.loop(0, live[0]) as line, k.given({row: line.index}), k.lanes(column, live[1], columns.most):
                k.store([(store[0], at, substitute([value], staged)[0])])
    return True
