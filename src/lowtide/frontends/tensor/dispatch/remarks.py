"""Writes the remarks that `lowtide explain` shows for each dispatch."""

from collections.abc import Iterator

from lowtide.dialects.core import call_stack, scope_of
from lowtide.frontends.tensor.dispatch.groups import Group, Job
from lowtide.frontends.tensor.formulas.contractions import factors
from lowtide.frontends.tensor.formulas.indices import count
from lowtide.frontends.tensor.formulas.nodes import Formula
from lowtide.rewrite.passes import Remark


def _number(x: Formula) -> str:
    return "?" if x.static is None else str(x.static)


def _about(job: Job, group: Group) -> str:
    first, stage = group.jobs[0], job.stage
    if job.outputs[0].is_constant:
        return "this is computed once, at compile time"
    if job.attention:
        return "this attention runs tile by tile, and never stores its scores"
    if job.winograd:
        return f"this convolution runs by Winograd's algorithm, in tiles of {job.winograd.side}x{job.winograd.side}"
    if contraction := job.contraction:
        sizes = "x".join(_number(count(each)) for each in (contraction.rows, contraction.columns, stage.reduced))
        packed = "packed ahead of it" if job.packing else "packed as it goes"
        tile = f"{contraction.tile.rows}x{contraction.tile.width}"
        return f"this {sizes} product runs on the micro-kernel in tiles of {tile}, with its right side {packed}"
    if first.contraction:
        return "this runs on each tile of the product before it, while that is in cache"
    if any(not side.uses(each) for side in factors(stage) or () for each in stage.loops):
        return "this sum of products does not use the micro-kernel, because too few rows would share each column"
    if stage.reduced and stage.lane() is None:
        return "this reduction runs one element at a time, because its steps cannot be reordered"
    if len(group.jobs) > 1 and group.rows:
        return f"this is one of {len(group.jobs)} steps that run together on each of {_number(group.rows)} rows"
    return "this is stored by a dispatch of its own"


def remarks(group: Group) -> Iterator[Remark]:
    for job in group.jobs:
        scope = f"in {name}, " if (name := scope_of(job.location)) else ""
        yield Remark(next(iter(call_stack(job.location)), None), scope + _about(job, group))
