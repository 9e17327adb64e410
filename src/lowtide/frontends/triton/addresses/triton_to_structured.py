"""Rewrites the accesses whose addresses are affine and whose masks are boxes.

    %p = X + pid * 64 + arange(64)        %p = tts.make_tptr X to sizes: [64], strides: [1], offsets: [pid * 64]
    tt.load %p, (.. < n), 0         ->    tts.load %p, mask_dims: [clamp(n - pid * 64)], other: 0

The check before such an access becomes two scalar ones, of its lowest and highest address. Every
other access stays as it is, and will become a gather or scatter.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from lowtide.dialects import control, tt, types
from lowtide.dialects.core import ModuleOp, Operation, Value, walk
from lowtide.dialects.spec import Index, optional, prop
from lowtide.frontends.triton.addresses.masks import Limit, MaskBox, Masks
from lowtide.frontends.triton.addresses.strides import Affine, Strides, Sum
from lowtide.rewrite.builder import Builder, mixed_list, simplest
from lowtide.rewrite.passes import Context
from lowtide.rewrite.rules import Declined, Outcome, Rules, rewrite_each
from lowtide.rewrite.tensors import is_uniform, uniform_element

MAX_STRIDE = 1 << 38
"""Further than any storage reaches, yet small enough that a block's span in bytes cannot overflow."""


@dataclass(frozen=True)
class _Analyses:
    strides: Strides
    masks: Masks

    def plan(self, op: Operation) -> tuple[Affine, MaskBox] | Declined:
        pointer, mask = op.operands[0], optional(op, "mask")
        if prop(op, "isVolatile"):
            return Declined("it is volatile")
        if isinstance(form := self.strides.of(pointer), Declined):
            return Declined(f"its address is not affine: {form.reason}")
        if isinstance(box := self.masks.of(mask) if mask else MaskBox(), Declined):
            return Declined(f"its mask is not a box: {box.reason}")
        return form, box


rules = Rules[_Analyses]()


def triton_to_structured(module: ModuleOp, context: Context) -> None:
    for function in control.functions(module):
        strides = Strides(function)
        analyses = _Analyses(strides, Masks(function, strides))
        ops = walk(function, "tt.load", "tt.store", "rt.check_access")
        for op, declined in rewrite_each([op for op in ops if types.is_tensor(op.operands[0].type)], rules, analyses):
            if op.name in tt.ACCESSES:
                context.remark(op, f"this {tt.ACCESSES[op.name]} is not a strided block because {declined.reason}")


@rules.on("tt.load")
def load(b: Builder, op: Operation, analyses: _Analyses) -> Outcome:
    if isinstance(plan := analyses.plan(op), Declined):
        return plan
    type, mask, other = op.results[0].type, optional(op, "mask"), optional(op, "other")
    pointer = _block_pointer(b, op.operands[0], plan[0])
    if mask is None:
        return b.value("tts.load", [pointer], type, static_mask_dims=())
    static, dynamic = mixed_list(_extents(b, plan[1], types.shape(type)))
    padding = uniform_element(b, other) if other and is_uniform(other) else b.zero(types.element(type))
    loaded = b.value("tts.load", [pointer, dynamic, padding], type, static_mask_dims=static)
    return b.select(mask, loaded, other) if other and not is_uniform(other) else loaded


@rules.on("tt.store")
def store(b: Builder, op: Operation, analyses: _Analyses) -> Outcome:
    if isinstance(plan := analyses.plan(op), Declined):
        return plan
    pointer, value = op.operands[:2]
    static, dynamic = mixed_list(_extents(b, plan[1], types.shape(value.type)) if optional(op, "mask") else [])
    b.op("tts.store", [_block_pointer(b, pointer, plan[0]), value, dynamic], static_mask_dims=static)
    return []


@rules.on("rt.check_access")
def check(b: Builder, op: Operation, analyses: _Analyses) -> Outcome:
    if isinstance(plan := analyses.plan(op), Declined):
        return plan
    if not is_uniform(op.operands[1]):
        return Declined("its elements may come from different arguments")
    form, extents = plan[0], _extents(b, plan[1], types.shape(op.operands[0].type))
    assert form.base is not None
    low = high = _evaluate(b, form.offset)
    for stride, extent in zip(form.strides, extents):
        step = b.max(b.min(_evaluate(b, stride), MAX_STRIDE), -MAX_STRIDE)
        last = b.sub(extent, 1)
        low, high = b.add(low, b.mul(b.min(step, 0), last)), b.add(high, b.mul(b.max(step, 0), last))
    live = b.all(*(b.compare("sgt", extent, 0) for extent in extents))
    origin = uniform_element(b, op.operands[1])
    for offset in (low, high):
        b.remake(op, [b.value("tt.addptr", [form.base, b.cast(offset, types.i64)], form.base.type), origin, live])
    return []


def _evaluate(b: Builder, total: Sum) -> Value:
    products = (reduce(b.mul, map(b.index, factors), b.index(number)) for factors, number in total.terms.items())
    return reduce(b.add, products, b.index(0))


def _block_pointer(b: Builder, pointers: Value, form: Affine) -> Value:
    shape = types.shape(pointers.type)
    zeros = (0,) * len(shape)
    strides, dynamic_strides = mixed_list([simplest(_evaluate(b, stride)) for stride in form.strides])
    offsets, dynamic_offsets = mixed_list([simplest(_evaluate(b, form.offset)), *zeros[1:]])
    return b.value(
        "tts.make_tptr",
        [form.base, dynamic_strides, dynamic_offsets],
        pointers.type,
        sizes=shape,
        static_strides=strides,
        static_offsets=offsets,
        static_shape=zeros,
        order=(),
    )


def _extents(b: Builder, box: MaskBox, shape: Sequence[int]) -> list[Index]:
    extents = [b.index(size) for size in shape]
    conditions = list(box.conditions)
    for limit in box.limits:
        if limit.axis is None:
            start, end = _evaluate(b, limit.start), _evaluate(b, limit.end)
            conditions.append(b.compare("sle" if limit.inclusive else "slt", start, end))
        else:
            extents[limit.axis] = b.min(extents[limit.axis], _count(b, limit, shape[limit.axis]))
    extents[0] = b.select(b.all(*conditions), extents[0], 0)
    return [simplest(extent) for extent in extents]


def _count(b: Builder, limit: Limit, size: int) -> Value:
    """How many indices from 0 meet the limit. Either side may be any 64-bit number, so the gap is unsigned."""
    start, end = _evaluate(b, limit.start), _evaluate(b, limit.end)
    gap = b.apply("arith.minui", b.sub(end, start), size * limit.step)
    count = b.apply("arith.divui", b.add(gap, limit.step - 1 + limit.inclusive), limit.step)
    return b.select(b.compare("sle", start, end), count, 0)
