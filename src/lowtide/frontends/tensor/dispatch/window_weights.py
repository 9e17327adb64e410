"""Lays out the weights of a small window, such as a depthwise convolution's, so that its vectors need no gathers."""

from lowtide.frontends.tensor.dispatch.panels import Store
from lowtide.frontends.tensor.formulas.indices import count, estimate, reach
from lowtide.frontends.tensor.formulas.nodes import in_order
from lowtide.frontends.tensor.formulas.stages import Stage, TensorFormula

LEAST_USES = 4
"""A weight is copied only if it is read at least this many times."""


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
