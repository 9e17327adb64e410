"""Bounds the magnitudes of integers in terms of what is known at launch: the arguments and the grid.

    |pid * 64 + arange(64)|  <=  programs * 64 + 64

A bound is on the result of an op as if it could not overflow. Wrapping never makes a number larger,
so it bounds the real result too.
"""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from lowtide.dialects import control, tt, types
from lowtide.dialects.arith import constant_int
from lowtide.dialects.core import Operation, Value, blocks, body, is_inside, producer
from lowtide.dialects.spec import operand, prop

T = TypeVar("T")
_ARITHMETIC: dict[str, Callable[[float, float], float]] = {"add": operator.add, "mul": operator.mul, "max": max}
MAX_DEPTH = 200


@dataclass(frozen=True, eq=False)
class Bound:
    """A bound is an operation on two others, or a leaf: a number, an argument's magnitude or a size of the grid."""

    leaf: Value | int | float | None
    operation: str = ""
    operands: tuple["Bound", ...] = ()
    least: float = 1.0
    """This is the bound's value for the smallest launch. If even that is too large, the code means to overflow."""
    depth: int = 0


def _number(value: float) -> Bound:
    return Bound(float(value), least=value)


def _combine(operation: str, x: Bound | None, y: Bound | None) -> Bound | None:
    if x is None or y is None or max(x.depth, y.depth) > MAX_DEPTH:
        return None
    least = _ARITHMETIC[operation](x.least, y.least)
    if isinstance(x.leaf, float) and isinstance(y.leaf, float):
        return _number(least)
    return Bound(None, operation, (x, y), least, max(x.depth, y.depth) + 1)


def evaluate(
    bound: Bound,
    leaf: Callable[[Value | int | float], T],
    operations: Mapping[str, Callable[[T, T], T]],
    known: dict[Bound, T],
) -> T:
    if bound not in known:
        operands = [evaluate(each, leaf, operations, known) for each in bound.operands]
        known[bound] = operations[bound.operation](*operands) if bound.leaf is None else leaf(bound.leaf)
    return known[bound]


class Magnitudes:
    def __init__(self, function: Operation) -> None:
        arguments = [each for each in body(function).args if types.is_integer(each.type)]
        self._bounds: dict[Value, Bound | None] = {argument: Bound(argument) for argument in arguments}
        self._visit(function)

    def of(self, value: Value) -> Bound | None:
        """Returns a bound on the value's magnitude, or None if it depends on memory or on an op with no rule."""
        number = constant_int(value)
        return self._bounds.get(value) if number is None else _number(abs(number))

    def _visit(self, parent: Operation) -> None:
        for op in (op for block in blocks(parent) for op in block.ops):
            if op.name == "scf.for":
                self._enter_loop(op)
            self._visit(op)
            if op.name == "scf.if":
                for channel in control.channels(op):
                    self._bounds[channel.outputs[0]] = _combine("max", *map(self.of, channel.sources))
            elif len(op.results) == 1 and not op.regions and types.is_integer(op.results[0].type):
                self._bounds[op.results[0]] = self._result(op)

    def _enter_loop(self, loop: Operation) -> None:
        start, stop, step = (operand(loop, name) for name in ("lower", "upper", "step"))
        self._bounds[body(loop).args[0]] = _combine("max", self.of(start), self.of(stop))
        known_step = max(constant_int(step) or 1, 1)
        trips = _combine("mul", _combine("add", self.of(start), self.of(stop)), _number(1 / known_step))
        for channel in control.channels(loop):
            initial, update = channel.sources[0], producer(channel.sources[1], "arith.addi", "arith.subi")
            if update and update.operands[0] is channel.outputs[0]:
                increment = update.operands[1]
                if not is_inside(increment, loop) or constant_int(increment) is not None:
                    moved = _combine("mul", _combine("add", trips, _number(1)), self.of(increment))
                    self._bounds.update(dict.fromkeys(channel.outputs, _combine("add", self.of(initial), moved)))

    def _result(self, op: Operation) -> Bound | None:
        bounds = [self.of(each) for each in op.operands]
        match op.name:
            case "tt.get_program_id" | "tt.get_num_programs":
                return Bound("xyz".index(prop(op, "axis")))
            case "tt.make_range":
                return _number(max(abs(prop(op, "start")), abs(prop(op, "end"))))
            case "arith.addi" | "arith.subi":
                return _combine("add", *bounds)
            case "arith.muli":
                return _combine("mul", *bounds)
            case "arith.minsi" | "arith.maxsi" | "arith.select":
                return _combine("max", *bounds[-2:])
            case "arith.divsi":
                return _combine("mul", bounds[0], _number(1 / max(abs(constant_int(op.operands[1]) or 1), 1)))
            case "arith.remsi":  # By zero, it gives zero.
                return bounds[1] or bounds[0]
            case "arith.extui" if types.is_bool(op.operands[0].type):
                return _number(1)
            case name if name in ("tt.splat", "arith.extsi", "arith.trunci", *tt.REARRANGEMENTS):
                return bounds[0]
        return None
