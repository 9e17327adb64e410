"""Finds the integer and pointer blocks that are affine in their indices.

    X + pid * 64 + rows[:, None] * n + cols[None, :]   is   base X, offset 64 * pid, strides (n, 1)

A form describes the block's values exactly, as mathematical integers, or there is none. So an
operation that might wrap around is understood only where wrapping cannot matter: in 64 bits, on the
way to an address.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from lowtide.dialects import tt, types
from lowtide.dialects.arith import constant_int, never_overflows
from lowtide.dialects.core import Operation, Value, walk
from lowtide.dialects.spec import prop
from lowtide.dialects.wording import in_source_words
from lowtide.polynomials import Polynomial
from lowtide.rewrite.rules import Declined


class Sum(Polynomial[Value]):
    """A sum is a polynomial in scalar integers, each of which is sign-extended."""

    @staticmethod
    def scalar(value: Value) -> "Sum":
        return Sum.of(value if (number := constant_int(value)) is None else number)

    def __bool__(self) -> bool:
        return bool(self.terms)


@dataclass(frozen=True)
class Affine:
    """Each element is `offset + sum(index * stride)`, or for pointers is that many elements from `base`."""

    offset: Sum
    strides: tuple[Sum, ...]
    base: Value | None = None
    exact: bool = True
    """This is false if the form gives the block's values only modulo 2**64."""

    @property
    def is_uniform(self) -> bool:
        return not any(self.strides)

    def zip(self, other: "Affine", combine: Callable[[Sum, Sum], Sum]) -> "Affine":
        strides = tuple(map(combine, self.strides, other.strides))
        return Affine(combine(self.offset, other.offset), strides, self.base, self.exact and other.exact)

    def scaled(self, factor: "Affine") -> "Affine":
        return self.zip(replace(factor, strides=(factor.offset,) * len(self.strides)), Sum.__mul__)

    def rearranged(self, axes: Sequence[int | None]) -> "Affine":
        return replace(self, strides=tuple(Sum() if axis is None else self.strides[axis] for axis in axes))


MAX_TERMS = 64


class Strides:
    """Holds the affine form of every integer and pointer block in a function, or the reason that it has none."""

    def __init__(self, function: Operation) -> None:
        self._forms: dict[Value, Affine | Declined] = {}
        for op in walk(function):
            if len(op.results) == 1 and types.is_tensor(type := op.results[0].type) and not types.is_float(type):
                self._forms[op.results[0]] = self._analyse(op)

    def of(self, value: Value) -> Affine | Declined:
        return self._forms.get(value) or Declined("a loop or an `if` changes it, other than by adding a scalar")

    def _analyse(self, op: Operation) -> Affine | Declined:
        result = op.results[0]
        flat = (Sum(),) * len(types.shape(result.type))
        if types.is_bool(result.type):
            return Declined("it depends on a condition")
        if op.name == "tt.make_range":
            return Affine(Sum.of(prop(op, "start")), (Sum.of(int(types.count(result.type) > 1)),))
        if op.name == "tt.splat" and tt.is_pointer(result.type):
            return Affine(Sum(), flat, op.operands[0])
        if op.name == "tt.splat" or constant_int(result) is not None:
            return Affine(Sum.scalar(op.operands[0] if op.operands else result), flat)
        if op.name not in _RULES:
            return Declined(f"it comes from {in_source_words(op)}")
        operands = []
        for operand in op.operands:
            if isinstance(form := self.of(operand), Declined):
                return form
            operands.append(form)
        form = _RULES[op.name](op, *operands)
        if isinstance(form, Affine) and max(len(part.terms) for part in (form.offset, *form.strides)) > MAX_TERMS:
            return Declined("its expression is too long")
        return form


def _wrapping(op: Operation, form: Affine) -> Affine | Declined:
    if never_overflows(op):
        return form
    bits = types.bits(op.results[0].type)
    return replace(form, exact=False) if bits == 64 else Declined(f"it may overflow {bits} bits")


def _multiply(op: Operation, x: Affine, y: Affine) -> Affine | Declined:
    if not (x.is_uniform or y.is_uniform):
        return Declined("it multiplies two blocks that both vary")
    return _wrapping(op, x.scaled(y) if y.is_uniform else y.scaled(x))


def _rearrange(op: Operation, x: Affine) -> Affine | Declined:
    axes = tt.source_axes(op)
    if axes is None:
        return Declined("it goes through `tl.reshape`")
    return x.rearranged(axes)


_RULES: dict[str, Callable[..., Affine | Declined]] = {
    "arith.addi": lambda op, x, y: _wrapping(op, x.zip(y, Sum.__add__)),
    "arith.subi": lambda op, x, y: _wrapping(op, x.zip(y, Sum.__sub__)),
    "arith.muli": _multiply,
    "arith.extsi": lambda op, x: x,
    "tt.addptr": lambda op, pointer, offset: pointer.zip(offset, Sum.__add__),
    **dict.fromkeys(tt.REARRANGEMENTS, _rearrange),
}
