"""Reads tensors and generics as formulas."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from lowtide.dialects import affine, control, linalg, types
from lowtide.dialects.arith import INTEGER_PREDICATE
from lowtide.dialects.arith import constant as number_in
from lowtide.dialects.core import (
    AffineExpr,
    Block,
    Operation,
    Value,
    blocks,
    body,
    body_ops,
    free_operands,
    position,
    producer,
    terminator,
)
from lowtide.dialects.spec import Effect, Index, is_elementwise, operand, own_effect, prop, variadic
from lowtide.errors import Error, located
from lowtide.frontends.tensor.formulas import nodes
from lowtide.frontends.tensor.formulas.indices import divide, is_below, is_nonnegative, product
from lowtide.frontends.tensor.formulas.nodes import ONE, ZERO, FlatBuffer, Formula, after, apply, constant, index, node
from lowtide.frontends.tensor.formulas.stages import Stage, TensorFormula
from lowtide.rewrite import shape_analysis

MAX_TERMS, MAX_DEGREE, MAX_COEFFICIENT = 32, 6, 1 << 56
"""Index arithmetic that exceeds these limits is left as it was written."""
_RING = {"arith.addi": Formula.__add__, "arith.subi": Formula.__sub__, "arith.muli": Formula.__mul__}
_CASTS = ("arith.index_cast", "arith.index_castui")
_DIVISIONS = {"divui": 0, "divsi": 0, "floordivsi": 0, "remui": 1, "remsi": 1}
_ULT = (("predicate", INTEGER_PREDICATE.encode("ult")),)


def is_less(x: Formula, limit: Formula) -> Formula:
    """Builds the test 0 <= x < limit."""
    return apply("arith.cmpi", types.i1, x, limit, properties=_ULT)


def _constant_or_zero(value: Value) -> Formula:
    return constant(0 if (number := number_in(value)) is None else number, types.element(value.type))


def subscript(expression: AffineExpr, loops: Sequence[Formula]) -> Formula:
    def combine(kind: str, x: Formula, y: Formula) -> Formula:
        if kind in ("Add", "Mul"):
            return x + y if kind == "Add" else x * y
        quotient, remainder = divide(x + y - 1 if kind == "CeilDiv" else x, y)
        return remainder if kind == "Mod" else quotient

    return affine.evaluate(expression, linalg.indexing(0), loops, index, combine)


@dataclass(frozen=True)
class Generic:
    stage: Stage
    """The stage's loops are the axes of the first result."""
    inputs: list[tuple[Value, list[Formula]]]
    """These are the inputs that the body reads, with their subscripts."""
    axes: list[list[Formula]]
    """This has the loop along each axis of each result."""


class Reader:
    def __init__(self, sizes: Collection[Value], constants: Collection[Value] = ()) -> None:
        """Starts a reader that assumes that the values in `sizes` are not negative."""
        self.tensors: dict[Value, TensorFormula] = {}
        self.sources: dict[FlatBuffer, Value] = {}
        """This maps each buffer to the tensor that it stands for, where that was not read as a formula."""
        self._sizes, self._constants = sizes, constants

    def scalar(self, value: Index, depth: int = 0) -> Formula:
        """Returns the formula for a scalar that is defined outside any generic."""
        if isinstance(value, int):
            return index(value)
        if (number := number_in(value)) is not None:
            return constant(number, value.type)
        if types.is_index(value.type) and (op := producer(value, "arith.muli")) and depth < MAX_DEGREE:
            factors = [self.scalar(each, depth + 1) for each in op.operands]
            if all(map(is_nonnegative, factors)):
                return product(factors)
        is_clamped = (op := producer(value, "arith.maxsi")) is not None and number_in(operand(op, "rhs")) == 0
        is_size = value in self._sizes or (is_clamped and types.is_index(value.type))
        return node("size" if is_size else "input", value.type, (), value)

    def shape(self, tensor: Value) -> list[Formula]:
        return [*map(self.scalar, shape_analysis.sizes(tensor))]

    def tensor(self, value: Value) -> TensorFormula:
        if value not in self.tensors:
            self.tensors[value] = self._read(value)
        return self.tensors[value]

    def _read(self, value: Value) -> TensorFormula:
        shape, element, op = self.shape(value), types.element(value.type), producer(value)
        if op and op.name == "flow.tensor.reshape":
            return self.tensor(operand(op, "source")).reshaped(shape)
        if op and shape_analysis.is_uniform(value):
            if op.name in ("linalg.fill", "flow.tensor.splat"):
                formula = self.scalar(operand(op, "inputs" if op.name == "linalg.fill" else "value"))
            else:
                formula = _constant_or_zero(value)
            return TensorFormula(tuple(map(nodes.loop, shape)), formula)
        buffer = FlatBuffer(element, product(shape), value in self._constants)
        self.sources[buffer] = value
        return TensorFormula.stored(buffer, shape)

    def generic(self, op: Operation) -> Generic:
        """Reads a generic as a stage. `generalize` has ensured that all its outputs are indexed by the same loops."""
        maps, first = prop(op, "indexing_maps"), len(op.operands) - len(op.results)
        loops = [nodes.loop(self.scalar(length)) for length in shape_analysis.loop_lengths(op, shape_analysis.sizes)]
        at = [ZERO if each.length is ONE else each for each in loops]
        axes = [
            [nodes.loop(1) if (n := linalg.loop_of(x)) is None else loops[n] for x in m.results] for m in maps[first:]
        ]
        reduced = tuple(each for each in loops if each not in axes[0] and each.length is not ONE)
        scope, inputs, totals, starts = _Scope(self, at, linalg.IN_BOUNDS in op.attributes), [], [], []
        for argument, value, map in zip(body(op).args, op.operands, maps):
            is_total = bool(reduced) and argument.index >= first
            if argument.uses or is_total:
                subscripts = [subscript(each, at) for each in map.results]
                is_tensor = types.is_tensor(value.type)
                for axis, length in enumerate(self.shape(value) if is_tensor else ()):
                    if not linalg.is_linear(map.results[axis]):  # The others have been checked as a whole.
                        subscripts[axis] = scope.checked(op, subscripts[axis], length)
                scope.values[argument] = self.tensor(value).at(subscripts) if is_tensor else self.scalar(value)
                if is_tensor and argument.index < first:
                    inputs.append((value, subscripts))
            if is_total:
                starts.append(scope.values[argument])
                totals.append(nodes.variable(argument.type))
                scope.values[argument] = totals[-1]
        effects, values = scope.block(body(op))
        results = tuple(after(effects, value) for value in values)
        return Generic(Stage(tuple(axes[0]), results, reduced, tuple(totals), tuple(starts)), inputs, axes)


class _Scope:
    """This reads the body of one generic, and keeps the formula of each value in it."""

    def __init__(self, reader: Reader, loops: Sequence[Formula], is_trusted: bool) -> None:
        self.values: dict[Value, Formula] = {}
        self._reader, self._loops, self._is_trusted = reader, loops, is_trusted

    def get(self, value: Value) -> Formula:
        return self.values.get(value) or self._reader.scalar(value)

    def block(self, block: Block) -> tuple[list[Formula], list[Formula]]:
        """Returns a block's side effects, and the values that it yields."""
        effects = []
        for op in body_ops(block):
            if op.name in ("cf.assert", "rt.assert"):
                message = prop(op, "msg" if op.name == "cf.assert" else "message")
                effects.append(node("assert", types.i1, [self.get(operand(op, "condition"))], (message, op.location)))
            elif op.name in control.STRUCTURED:
                whole = self._structured(op)
                if any(each.name.endswith(".assert") for each in op.walk()):
                    effects.append(whole)
                self.values.update({x: node("result", x.type, [whole], x.index) for x in op.results})
            else:
                self.values[op.results[0]] = self._scalar_op(self._supported(op))
        return effects, [*map(self.get, terminator(block).operands)]

    def _supported(self, op: Operation) -> Operation:
        scalars = variadic(op, "indices") if op.name == "tensor.extract" else op.operands
        values = (*scalars, *op.results)
        is_plain = is_elementwise(op) and own_effect(op) == Effect.NONE and len(op.results) == 1
        is_known = is_plain or op.name in ("arith.constant", "ub.poison", "linalg.index", "tensor.extract")
        if not is_known or any(types.is_shaped(value.type) for value in values):
            raise Error(located(position(op), f"{op.name} cannot be run inside a linalg op, which works on scalars"))
        return op

    def _structured(self, op: Operation) -> Formula:
        outside = [self.values[value] for value in dict.fromkeys(free_operands(op)) if value in self.values]
        regions = []
        for block in blocks(op):
            arguments = tuple(map(nodes.variable, block.arg_types))
            self.values.update(zip(block.args, arguments))
            effects, values = self.block(block)
            regions.append(node("region", types.i1, effects + values, (arguments, terminator(block).name, len(values))))
        data = len(op.operands), tuple(op.result_types)
        return node(
            op.name,
            types.i1,
            [*map(self.get, op.operands), *(x for x in outside if not types.is_index(x.type)), *regions],
            data,
        )

    def _scalar_op(self, op: Operation) -> Formula:
        type = op.results[0].type
        if op.name in ("arith.constant", "ub.poison"):
            return _constant_or_zero(op.results[0])
        if op.name == "linalg.index":
            return self._loops[int(prop(op, "dim"))]
        if op.name == "tensor.extract":
            tensor = self._reader.tensor(operand(op, "source"))
            return tensor.at([self.checked(op, self.get(x), n) for x, n in zip(variadic(op, "indices"), tensor.shape)])
        operands = [*map(self.get, op.operands)]
        is_strict = prop(op, "fastmath", ()) == ("none",)  # Any other flag only permits, so it can be dropped.
        dropped = ("overflowFlags",) if is_strict else ("fastmath", "overflowFlags")
        properties = tuple(item for item in op.properties.items() if item[0] not in dropped)
        if (
            op.name == "arith.cmpi"
            and prop(op, "predicate") == "slt"
            and operands[1] is ZERO
            and is_nonnegative(operands[0])
        ):
            return constant(0, type)  # So an index that counts from the end if it is negative stays affine.
        if op.name == "arith.select" and (condition := nodes.number_of(operands[0])) is not None:
            return operands[1 if condition else 2]
        known = self._index(op.name, operands) if types.is_index(type) else None
        return known or apply(op.name, type, *operands, properties=properties)

    def checked(self, op: Operation, x: Formula, length: Formula) -> Formula:
        """Returns a subscript with a bounds check. It is also clamped, since a load may run before the check."""
        if self._is_trusted or is_below(x, length):
            return x
        fits = is_less(x, length)
        check = node("assert", types.i1, [fits], (f"an index of {op.name} is out of bounds", op.location))
        return node("below", types.index, [after([check], apply("arith.select", types.index, fits, x, ZERO)), length])

    def _index(self, name: str, operands: Sequence[Formula]) -> Formula | None:
        if name in _CASTS:
            return _as_index(operands[0])
        if name in _RING:
            return _if_small(_RING[name](*operands))
        if (part := _DIVISIONS.get(name.removeprefix("arith."))) is not None:
            x, divisor = operands
            is_positive = (divisor.static or 0) > 0 or (self._is_trusted and name == "arith.floordivsi")
            if (is_positive and (name == "arith.floordivsi" or is_nonnegative(x))) or (
                self._is_trusted and name.endswith("ui")
            ):
                return divide(x, divisor)[part]
        return None


def _if_small(x: Formula) -> Formula | None:
    fits = len(x.terms) <= MAX_TERMS and all(
        len(each) <= MAX_DEGREE and abs(n) < MAX_COEFFICIENT for each, n in x.terms
    )
    return x if fits else None


def _as_index(x: Formula, depth: int = 0) -> Formula | None:
    """Returns an i64 formula as an index if it was computed from indices, and otherwise None."""
    if not types.same(x.type, types.i64) or depth > 4:
        return None
    if x.kind == "constant" or x.kind in _CASTS:
        return x.operands[0] if x.operands else _if_small(index(x.data))
    parts = [_as_index(each, depth + 1) for each in x.operands] if x.kind in _RING else []
    return _if_small(_RING[x.kind](*filter(None, parts))) if parts and all(parts) else None
