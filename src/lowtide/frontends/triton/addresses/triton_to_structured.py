"""Rewrites the accesses whose addresses are affine and whose masks are boxes.

    %p = X + pid * 64 + arange(64)        %p = tts.make_tptr X to sizes: [64], strides: [1], offsets: [pid * 64]
    tt.load %p, (.. < n), 0         ->    tts.load %p, mask_dims: [clamp(n - pid * 64)], other: 0

The check before such an access becomes two scalar ones, of its lowest and highest address. An address
with one axis that wraps around or is indexed is rewritten too, and keeps its check of every element. Every
other access stays as it is, and will become a gather or scatter.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

from lowtide.dialects import control, tt, types
from lowtide.dialects.core import ModuleOp, Operation, Value, producer, users, walk
from lowtide.dialects.spec import Index, operand, optional, prop
from lowtide.frontends.triton.addresses.irregular import IrregularAxes, Split, Wraparound
from lowtide.frontends.triton.addresses.masks import Limit, MaskBox, Masks
from lowtide.frontends.triton.addresses.pieces import MAX_STRIDE
from lowtide.frontends.triton.addresses.strides import Affine, Strides, Sum
from lowtide.rewrite.builder import Builder, mixed_list, simplest
from lowtide.rewrite.passes import Context
from lowtide.rewrite.rules import Declined, Outcome, Rules, rewrite_each
from lowtide.rewrite.static_tensors import is_uniform, uniform_element


@dataclass(frozen=True)
class _Analyses:
    strides: Strides
    masks: Masks
    irregular: IrregularAxes
    exporting: bool

    def plan(self, op: Operation) -> tuple[Split, MaskBox] | Declined:
        pointer, mask = operand(op, "ptr"), optional(op, "mask")
        if prop(op, "isVolatile"):
            return Declined("it is volatile")
        if isinstance(form := self.strides.of(pointer), Affine):
            split = Split(form)
        elif (found := self._with_irregular_axis(op)) is None:
            return Declined(f"its offset is not `start + stride * tl.arange(...)` on each axis: {form.reason}")
        else:
            split = found
        if isinstance(box := self.masks.of(mask) if mask else MaskBox(), Declined):
            return Declined(f"its mask is not `tl.arange(...) < n` on each axis: {box.reason}")
        return split, box

    def _with_irregular_axis(self, op: Operation) -> Split | None:
        if op.name not in tt.ACCESSES or (split := self.irregular.of(pointer := operand(op, "ptr"))) is None:
            return None
        has_rows = sum(size > 1 for size in types.shape(pointer.type)) > 1
        if self.exporting:
            return split if has_rows or self.irregular.wraparound(split) else None
        return split if has_rows and views_pay_off(op, split, self.irregular.wraparound(split)) else None


def views_pay_off(access: Operation, split: Split, wrap: Wraparound | None) -> bool:
    """Returns whether an access with an irregular axis takes fewer instructions through views than as a gather.

    The vectorizer already cuts a gather into contiguous runs, and a gather fuses with the ops around it, whereas
    views are copied to a buffer. So views win in two cases: rows that are copied from memory to indexed places, and
    a wrapped operand of a dot that must be transposed, which can then be done straight from memory.
    """
    strides, axis = [stride.number for stride in split.affine.strides], split.terms[0].axis
    strides[axis] = (wrap.step * wrap.scale).number if wrap else None
    if access.name == "tt.store":
        load = producer(operand(access, "value"), "tts.load")
        source = producer(operand(load, "ptr"), "tts.make_tptr") if load else None
        copies_rows = source is not None and prop(source, "static_strides")[-1] == 1
        return copies_rows and wrap is None and strides[-1] == 1
    block = access.results[0]
    only_feeds_dots = all(user.name == "tt.dot" and operand(user, "c") is not block for user in users(block))
    is_transposed = wrap is not None and 1 in strides[:-1] and strides[-1] != 1
    return only_feeds_dots and is_transposed and types.same(types.element(block.type), types.f32)


rules = Rules[_Analyses]()


def triton_to_structured(module: ModuleOp, context: Context) -> None:
    for function in control.functions(module):
        strides = Strides(function)
        analyses = _Analyses(strides, Masks(function, strides), IrregularAxes(function, strides), context.exporting)
        ops = walk(function, "tt.load", "tt.store", "rt.check_access")
        for op, declined in rewrite_each(
            [op for op in ops if types.is_tensor(operand(op, "ptr").type)], rules, analyses
        ):
            if op.name in tt.ACCESSES:
                context.remark(op, f"this {tt.ACCESSES[op.name]} is not a strided block because {declined.reason}")


@rules.on("tt.load")
def load(b: Builder, op: Operation, analyses: _Analyses) -> Outcome:
    if isinstance(plan := analyses.plan(op), Declined):
        return plan
    type, mask, other = op.results[0].type, optional(op, "mask"), optional(op, "other")
    pointer = _block_pointer(b, operand(op, "ptr"), plan[0], analyses)
    if mask is None:
        return b.value("tts.load", [pointer], type, static_mask_dims=())
    static, dynamic = mixed_list(live_extents(b, plan[1], types.shape(type)))
    padding = uniform_element(b, other) if other and is_uniform(other) else b.zero(types.element(type))
    loaded = b.value("tts.load", [pointer, dynamic, padding], type, static_mask_dims=static)
    return b.select(mask, loaded, other) if other and not is_uniform(other) else loaded


@rules.on("tt.store")
def store(b: Builder, op: Operation, analyses: _Analyses) -> Outcome:
    if isinstance(plan := analyses.plan(op), Declined):
        return plan
    pointer, value = operand(op, "ptr"), operand(op, "value")
    static, dynamic = mixed_list(live_extents(b, plan[1], types.shape(value.type)) if optional(op, "mask") else [])
    b.op("tts.store", [_block_pointer(b, pointer, plan[0], analyses), value, dynamic], static_mask_dims=static)
    return []


@rules.on("rt.check_access")
def check(b: Builder, op: Operation, analyses: _Analyses) -> Outcome:
    if isinstance(plan := analyses.plan(op), Declined):
        return plan
    if not is_uniform(operand(op, "origin")):
        return Declined("its elements may come from different arguments")
    form, extents = plan[0].affine, live_extents(b, plan[1], types.shape(operand(op, "ptr").type))
    assert form.base is not None
    low = high = evaluate(b, form.offset)
    for stride, extent in zip(form.strides, extents):
        step = b.max(b.min(evaluate(b, stride), MAX_STRIDE), -MAX_STRIDE)
        last = b.sub(extent, 1)
        low, high = b.add(low, b.mul(b.min(step, 0), last)), b.add(high, b.mul(b.max(step, 0), last))
    live = b.all(*(b.compare("sgt", extent, 0) for extent in extents))
    origin = uniform_element(b, operand(op, "origin"))
    for offset in (low, high):
        b.remake(op, [_advanced(b, form.base, offset), origin, live])
    return []


def evaluate(b: Builder, total: Sum) -> Value:
    products = (reduce(b.mul, map(b.index, factors), b.index(number)) for factors, number in total.terms.items())
    return reduce(b.add, products, b.index(0))


def _static_and_dynamic(b: Builder, totals: Sequence[Sum]) -> tuple[tuple[int, ...], list[Value]]:
    return mixed_list([simplest(evaluate(b, total)) for total in totals])


def _block_pointer(b: Builder, pointers: Value, split: Split, analyses: _Analyses) -> Value:
    if not split.terms:
        zeros = [Sum()] * len(split.affine.strides)
        return _strided_pointer(b, pointers, split.affine, [split.affine.offset, *zeros[1:]], zeros)
    if wraparound := analyses.irregular.wraparound(split):
        return _wrapped_pointer(b, pointers, split.affine, split.terms[0].axis, wraparound)
    return _indexed_pointer(b, pointers, split)


def _strided_pointer(b: Builder, pointers: Value, form: Affine, offsets: Sequence[Sum], shape: Sequence[Sum]) -> Value:
    static, dynamic = zip(*(_static_and_dynamic(b, each) for each in (form.strides, offsets, shape)))
    lists = dict(zip(("static_strides", "static_offsets", "static_shape"), static))
    sizes = types.shape(pointers.type)
    return b.value("tts.make_tptr", [form.base, *dynamic], pointers.type, sizes=sizes, **lists, order=())


def _wrapped_pointer(b: Builder, pointers: Value, form: Affine, axis: int, wrap: Wraparound) -> Value:
    """The offset of the wrapped axis is inside the remainder, so the rest goes to another axis or to the base."""
    assert form.base is not None
    strides, offsets, shape = list(form.strides), [Sum()] * len(form.strides), [Sum()] * len(form.strides)
    modulus = evaluate(b, wrap.modulus)
    modulus = b.select(b.compare("eq", modulus, 0), 1, modulus)  # A remainder by zero is zero, like one by 1.
    strides[axis], offsets[axis] = wrap.step * wrap.scale, wrap.start * wrap.scale
    shape[axis] = Sum.scalar(modulus) * wrap.scale
    if len(offsets) > 1:
        offsets[axis - 1] = form.offset
    elif form.offset:
        form = replace(form, base=_advanced(b, form.base, evaluate(b, form.offset)))
    return _strided_pointer(b, pointers, replace(form, strides=tuple(strides)), offsets, shape)


def _advanced(b: Builder, pointer: Value, offset: Value) -> Value:
    return b.value("tt.addptr", [pointer, b.cast(offset, types.i64)], pointer.type)


def _indexed_pointer(b: Builder, pointers: Value, split: Split) -> Value:
    form, axis, sizes = split.affine, split.terms[0].axis, types.shape(pointers.type)

    def as_vector(block: Value) -> Value:
        type = types.tensor([sizes[axis]], types.element(block.type))
        return block if types.same(block.type, type) else b.value("tt.reshape", [block], type)

    def scaled(block: Value, scale: Sum) -> Value:
        wide = b.cast(block, types.i64)
        return b.mul(wide, b.value("tt.splat", [b.cast(evaluate(b, scale), types.i64)], wide.type))

    terms = [(as_vector(term.block), term.scale) for term in split.terms]
    if form.strides[axis]:
        steps = b.value("tt.make_range", [], types.tensor([sizes[axis]], types.i32), start=0, end=sizes[axis])
        terms.append((steps, form.strides[axis]))
    indices, stride = terms[0] if len(terms) == 1 else (reduce(b.add, (scaled(*term) for term in terms)), Sum.of(1))
    strides, dynamic_strides = _static_and_dynamic(b, [*form.strides[:axis], stride, *form.strides[axis + 1 :]])
    offsets, dynamic_offsets = _static_and_dynamic(b, [form.offset, *[Sum()] * (len(sizes) - 1)])
    return b.value(
        "tts.make_gather_scatter_tptr",
        [form.base, indices, None, dynamic_strides, dynamic_offsets],
        pointers.type,
        sizes=sizes,
        gather_scatter_dim=axis,
        static_strides=strides,
        static_offsets=offsets,
    )


def live_extents(b: Builder, box: MaskBox, shape: Sequence[int]) -> list[Index]:
    extents = [b.index(size) for size in shape]
    conditions = list(box.conditions)
    for limit in box.limits:
        if limit.axis is None:
            start, end = evaluate(b, limit.start), evaluate(b, limit.end)
            conditions.append(b.compare("sle" if limit.inclusive else "slt", start, end))
        else:
            extents[limit.axis] = b.min(extents[limit.axis], _count(b, limit, shape[limit.axis]))
    extents[0] = b.select(b.all(*conditions), extents[0], 0)
    return [simplest(extent) for extent in extents]


def _count(b: Builder, limit: Limit, size: int) -> Value:
    """Counts the indices from 0 that meet the limit. Either side may be any 64-bit number, so the gap is unsigned."""
    start, end = evaluate(b, limit.start), evaluate(b, limit.end)
    gap = b.apply("arith.minui", b.sub(end, start), size * limit.step)
    count = b.apply("arith.divui", b.add(gap, limit.step - 1 + limit.inclusive), limit.step)
    return b.select(b.compare("sle", start, end), count, 0)
