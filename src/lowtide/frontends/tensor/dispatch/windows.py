"""Lays out the image and the weights of a sliding window, as in pooling or a depthwise convolution, for its vectors.

Vectors run along the channels where those are contiguous, and otherwise along the image's rows. Padding is then a test
of a whole vector in the first case. In the second it would differ from lane to lane, so the padded image is stored.
"""

from collections.abc import Callable, Sequence

from lowtide.frontends.tensor.dispatch.operands import Operand
from lowtide.frontends.tensor.dispatch.panels import Store
from lowtide.frontends.tensor.formulas.indices import count, estimate, reach
from lowtide.frontends.tensor.formulas.nodes import Formula, guard_of, in_order, loads
from lowtide.frontends.tensor.formulas.stages import Stage, TensorFormula

LEAST_USES = 4
"""A weight is copied only if it is read at least this many times."""
LEAST_CHANNELS = 8
"""Vectors run along contiguous channels only if there are this many."""
LEAST_PLANES = 32
"""With this many planes, each is padded, filtered and finished while it is in the cache."""


def _slides(stage: Stage, subscript: Formula) -> bool:
    return any(map(subscript.uses, stage.loops)) and any(map(subscript.uses, stage.reduced))


def is_window(stage: Stage, operands: Sequence[Operand]) -> bool:
    """Returns whether a reduction reads an operand through a window that moves with its results."""
    return any(_slides(stage, each) for _, subscripts in operands for each in subscripts)


def planes(stage: Stage, axes: int) -> Formula | None:
    """Returns how many planes of some last axes a stage has, or None if they are too few to share among threads."""
    found = count(stage.loops[:-axes])
    return found if axes and estimate(found) >= LEAST_PLANES else None


def with_images_along_lanes(
    stage: Stage, operands: Sequence[Operand], store: Callable[[TensorFormula, int], TensorFormula]
) -> Stage:
    """Returns a reduction with a padded copy in place of each image whose vectors must run along its rows.

    `store` also takes the number of axes in a plane.
    """
    copies = {}
    for tensor, subscripts in operands:
        rows = [axis for axis, each in enumerate(subscripts) if _slides(stage, each)]
        axes = [axis for axis, each in enumerate(tensor.loops) if each.length.static != 1]
        if not rows or len(loads(tensor.formula)) != 1:
            continue
        address = loads(tensor.formula)[0].address
        nearest = min(axes, key=lambda axis: reach(address, tensor.loops[axis]))
        if nearest in rows:
            tests = (guard[0] for x in in_order([tensor.formula]) if (guard := guard_of(x)))
            is_ready = not any(each.uses(tensor.loops[nearest]) for each in tests)
        else:
            is_ready = estimate(tensor.loops[nearest].length) >= LEAST_CHANNELS
        if not is_ready:
            order = sorted(axes, key=lambda axis: (axis in rows, -reach(address, tensor.loops[axis])))
            order = [*(axis for axis in range(len(subscripts)) if axis not in axes), *order]
            copy = store(TensorFormula(tuple(tensor.loops[axis] for axis in order), tensor.formula), len(rows))
            copies[tensor.at(subscripts)] = copy.at([subscripts[axis] for axis in order])
    return stage.substituted(copies)


def with_weights_along_lanes(stage: Stage, store: Store) -> Stage:
    """Returns a reduction that is vectorized across, with a copy in place of each reused load that is strided."""
    lane, copies = stage.in_memory_order().lane(), {}
    if lane is None or lane not in stage.loops:
        return stage
    for x in in_order(stage.values, lambda x: x.kind != "region"):
        if x.kind == "load" and x.uses(lane) and reach(x.address, lane) > 1 and x.variables.isdisjoint(stage.totals):
            loops = (*(each for each in (*stage.loops, *stage.reduced) if x.uses(each) and each is not lane), lane)
            if estimate(count([each for each in stage.loops if not x.uses(each)])) >= LEAST_USES:
                copies[x] = store(TensorFormula(loops, x)).at(loops)
    return stage.substituted(copies)
