"""Finds the axis along which each tensor is cheapest to compute: the one that is contiguous in what it reads."""

from collections.abc import Iterable, Sequence

from lowtide.codegen.costs import MIN_VECTOR_AXIS
from lowtide.codegen.memory import views
from lowtide.dialects import control, linalg, ptr, types
from lowtide.dialects.core import AffineExpr, Operation, Use, Value, users, walk
from lowtide.dialects.spec import is_elementwise, operand, prop

_ROW_MAJOR = ("linalg_ext.matmul", "linalg_ext.group", "tensor.collapse_shape", "tensor.expand_shape")


def default_axis(shape: Sequence[int], preferred: int | None = None) -> int:
    """Returns the axis to vectorize along: the preferred one or else the last, passing over any that is short."""
    axes = [*([] if preferred is None else [preferred]), *reversed(range(len(shape)))]
    return next((axis for axis in axes if shape[axis] >= MIN_VECTOR_AXIS), max(axes, key=lambda axis: shape[axis]))


def is_left_of_dot(use: Use) -> bool:
    """Returns whether a use is a dot's left side, which the micro-kernel reads a scalar at a time, in any layout."""
    return use.operation.name == "linalg_ext.matmul" and use.index == 0


class Layouts:
    def __init__(self, function: Operation) -> None:
        self._axes: dict[Value, int | None] = {}
        ops, channels = (
            walk(function),
            [each for op in walk(function, *control.STRUCTURED) for each in control.channels(op)],
        )
        channels = [each for each in channels if types.is_tensor(each.outputs[0].type)]
        if any(len(types.shape(each.outputs[0].type)) > 1 for each in channels):
            self._guess_all(ops)
        for each in channels:  # What a loop carries lies like what it is updated from, unless it is needed in rows.
            needs_rows = any(user.name in _ROW_MAJOR for value in each.outputs for user in users(value))
            axis = default_axis(types.shape(each.outputs[0].type), None if needs_rows else self.axis(each.sources[-1]))
            self._axes.update(dict.fromkeys(each.outputs, axis))
        self._guess_all(ops)

    def _guess_all(self, ops: Sequence[Operation]) -> None:
        for op in ops:
            if op.name not in control.STRUCTURED and op.results and types.is_tensor(op.results[0].type):
                self._axes.update(dict.fromkeys(op.results, self._guess(op)))

    def axis(self, value: Value) -> int | None:
        """Returns the tensor's cheapest axis, or None if any will do or none suits everything that it reads."""
        return self._axes.get(value)

    def common_axis(self, values: Iterable[Value]) -> int | None:
        return _agreed(map(self.axis, values))

    def _guess(self, op: Operation) -> int | None:
        shape = types.shape(op.results[0].type)
        if op.name == "bufferization.to_tensor":
            return views.unit_axis(operand(op, "buffer"))
        if op.name == "ptr.gather":
            return ptr.unit_axis(op)
        if op.name in _ROW_MAJOR:
            return len(shape) - 1
        if op.name == "linalg.generic":
            return _agreed(self._loop_along(value, subscripts, shape) for value, subscripts in linalg.inputs(op))
        if op.name == "linalg_ext.reduce":
            axis, gone = self.common_axis(op.operands), prop(op, "axis")
            return None if axis is None or axis == gone else axis - (axis > gone)
        if is_elementwise(op) or op.name in ("tensor.pad", "tensor.extract_slice", "linalg_ext.scan"):
            return self.common_axis(op.operands)
        return None

    def _loop_along(self, value: Value, subscripts: Sequence[AffineExpr], shape: Sequence[int]) -> int | None:
        axis = self.axis(value)
        is_broadcast = sum(size > 1 for size in types.shape(value.type)) < sum(size > 1 for size in shape)
        return None if axis is None or is_broadcast else linalg.loop_of(subscripts[axis])


def _agreed(axes: Iterable[int | None]) -> int | None:
    known = set(axes) - {None}
    return known.pop() if len(known) == 1 else None
