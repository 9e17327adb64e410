"""Finds the masks that are boxes: true for a number of leading indices along each axis, and false beyond.

    (rows[:, None] < m) & (cols[None, :] < n) & go

is the limits `m - rows[0]` on axis 0 and `n - cols[0]` on axis 1, under the condition `go`.
"""

from dataclasses import dataclass, replace

from lowtide.dialects import tt
from lowtide.dialects.arith import MIRRORED, constant
from lowtide.dialects.core import Operation, Value, walk
from lowtide.dialects.spec import operand, prop
from lowtide.dialects.types import is_bool, is_tensor, shape
from lowtide.dialects.wording import in_source_words
from lowtide.frontends.triton.addresses.strides import Affine, Strides, Sum
from lowtide.rewrite.rules import Declined


@dataclass(frozen=True)
class Limit:
    """Requires `index * step < end - start` along one axis. With no axis, the index is 0 everywhere."""

    axis: int | None
    step: int
    start: Sum
    end: Sum
    inclusive: bool
    """If this is set, the comparison is <= instead of <."""


@dataclass(frozen=True)
class MaskBox:
    limits: tuple[Limit, ...] = ()
    conditions: tuple[Value, ...] = ()
    """These scalars must all be true for any element to be live."""


class Masks:
    def __init__(self, function: Operation, strides: Strides) -> None:
        self._strides = strides
        self._boxes: dict[Value, MaskBox | Declined] = {}
        for op in walk(function):
            if len(op.results) == 1 and is_tensor(op.results[0].type) and is_bool(op.results[0].type):
                self._boxes[op.results[0]] = self._analyse(op)

    def of(self, mask: Value) -> MaskBox | Declined:
        return self._boxes.get(mask) or Declined("it is assigned in a loop or an `if`")

    def _analyse(self, op: Operation) -> MaskBox | Declined:
        if op.name == "tt.splat":
            return MaskBox(conditions=(operand(op, "x"),))
        if (known := constant(op.results[0])) is not None:
            return MaskBox() if known else MaskBox((Limit(None, 1, Sum(), Sum(), False),))
        if op.name == "arith.cmpi":
            return self._comparison(op)
        if op.name != "arith.andi" and op.name not in tt.REARRANGEMENTS:
            return Declined(f"it comes from {in_source_words(op)}")
        boxes = []
        for source in op.operands:
            if isinstance(box := self.of(source), Declined):
                return box
            boxes.append(box)
        if op.name == "arith.andi":
            first, second = boxes
            limits, conditions = first.limits + second.limits, first.conditions + second.conditions
            return MaskBox(tuple(dict.fromkeys(limits)), tuple(dict.fromkeys(conditions)))
        if (axes := tt.source_axes(op)) is None:
            return Declined("it goes through `tl.reshape`")
        moved = {axis: new for new, axis in enumerate(axes) if axis is not None}
        limits = tuple(replace(each, axis=None if each.axis is None else moved[each.axis]) for each in boxes[0].limits)
        return replace(boxes[0], limits=limits)

    def _comparison(self, op: Operation) -> MaskBox | Declined:
        predicate = prop(op, "predicate")
        if predicate[0] != "s":
            return Declined("it compares unsigned integers" if predicate[0] == "u" else "it compares with `==` or `!=`")
        forms: list[Affine] = []
        for source in op.operands:
            if isinstance(form := self._strides.of(source), Declined):
                return form
            if not form.exact:
                return Declined("it may overflow 64 bits")
            forms.append(form)
        if predicate in ("sgt", "sge"):
            predicate, forms = MIRRORED[predicate], forms[::-1]
        low, high = forms
        sizes = shape(op.results[0].type)
        steps = [(axis, (a - b).number) for axis, (a, b) in enumerate(zip(low.strides, high.strides)) if a - b]
        steps = [(axis, step) for axis, step in steps if sizes[axis] > 1]
        if len(steps) > 1:
            return Declined("it compares one axis with another, as a causal mask does")
        axis, step = steps[0] if steps else (None, 1)
        if step is None or step < 0:
            return Declined("it is a lower bound, or its step is not a constexpr")
        return MaskBox((Limit(axis, step, low.offset, high.offset, predicate == "sle"),))
