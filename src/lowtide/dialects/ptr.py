"""MLIR's `ptr` dialect: opaque pointers with offsets in bytes."""

from typing import Any

from xdsl.ir import ParametrizedAttribute, TypeAttribute

from lowtide.dialects import types
from lowtide.dialects.core import Attribute, Operation, Type
from lowtide.dialects.properties import I64, UNIT, attribute
from lowtide.dialects.spec import Effect, define


@attribute
class GenericSpace(ParametrizedAttribute):
    name = "ptr.generic_space"


@attribute
class PointerType(ParametrizedAttribute, TypeAttribute):
    name = "ptr.ptr"
    space: Attribute


POINTER = types.intern(PointerType(GenericSpace()))


def is_pointer(type: Type) -> bool:
    return types.element(type).__class__ is PointerType


_READ: dict[str, Any] = {"effect": Effect.READ, "alignment": I64, "volatile_": UNIT}
_WRITE: dict[str, Any] = _READ | {"effect": Effect.WRITE}
_ALIGN = "{ alignment = @alignment }"

# The base or the offset may be shaped while the other is not.
define("ptr.ptr_add", "base: P, offset: T -> R", "$base , $offset attrs : fn", elementwise=True)
define("ptr.load", "ptr: P -> T", f"{{ volatile @volatile_ }} $ptr {_ALIGN} attrs : P -> T", **_READ)
define("ptr.store", "value: T, ptr: P", f"$value , $ptr {_ALIGN} attrs : T , P", **_WRITE)
for _name in ("masked_load", "gather"):
    define(
        f"ptr.{_name}",
        "ptr: P, mask: bool(T), other: T -> T",
        f"$ptr , $mask , $other {_ALIGN} attrs : P -> T",
        **_READ,
    )
for _name in ("masked_store", "scatter"):
    define(f"ptr.{_name}", "value: T, ptr: P, mask: bool(T)", f"$value , $ptr , $mask {_ALIGN} attrs : T , P", **_WRITE)

_UNIT_AXIS = "lowtide.unit_axis"


def set_unit_axis(op: Operation, axis: int) -> None:
    """Hint that the pointers of an op on tensors mostly lead to neighbouring elements along this axis."""
    op.attributes[_UNIT_AXIS] = I64.encode(axis)


def unit_axis(op: Operation) -> int | None:
    return I64.decode(op.attributes[_UNIT_AXIS]) if _UNIT_AXIS in op.attributes else None
