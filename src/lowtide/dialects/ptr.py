"""MLIR's `ptr` dialect: opaque pointers with offsets in bytes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from xdsl.dialects.builtin import IntAttr
from xdsl.ir import ParametrizedAttribute, TypeAttribute
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from lowtide.dialects import types
from lowtide.dialects.core import Attribute, Operation, Type
from lowtide.dialects.llvm import ACCESS, ATOMIC, INVARIANT, VOLATILE
from lowtide.dialects.properties import ANY, I64, TYPE, array_of, attribute, bit_set, enum
from lowtide.dialects.signature import TYPE_FUNCTIONS, Bindings
from lowtide.dialects.spec import Effect, define


@attribute
class GenericSpace(ParametrizedAttribute):
    name = "ptr.generic_space"


@attribute
class PointerType(ParametrizedAttribute, TypeAttribute):
    name = "ptr.ptr"
    space: Attribute


@attribute
class MetadataType(ParametrizedAttribute, TypeAttribute):
    """Represents what a memref holds besides its aligned pointer."""

    name = "ptr.ptr_metadata"
    of: Attribute


@attribute
class Null(ParametrizedAttribute):
    name = "ptr.null"
    type: Attribute

    @classmethod
    def parse_parameters(cls, parser: AttrParser) -> Sequence[Attribute]:
        return [parser._parse_attribute_type()]

    def print_parameters(self, printer: Printer) -> None:
        printer.print_string(f" : {self.type}")


@attribute
class Address(ParametrizedAttribute):
    name = "ptr.address"
    type: Attribute
    value: IntAttr

    @classmethod
    def parse_parameters(cls, parser: AttrParser) -> Sequence[Attribute]:
        with parser.in_angle_brackets():
            value = IntAttr(parser.parse_integer())
        return [parser._parse_attribute_type(), value]

    def print_parameters(self, printer: Printer) -> None:
        printer.print_string(f"<{self.value.data}> : {self.type}")


POINTER = types.intern(PointerType(GenericSpace()))
TYPE_FUNCTIONS["metadata"] = lambda type: types.intern(MetadataType(type))


def is_pointer(type: Type) -> bool:
    return types.element(type).__class__ is PointerType


def _sum_type(bindings: Bindings, _: Any) -> Type:
    (base,), (offset,) = bindings["P"], bindings["T"]
    return base if types.is_shaped(base) else types.like(offset, base)


def _constant_type(_: Bindings, properties: Any) -> Type:
    if not isinstance(value := properties["value"], Null | Address):
        raise TypeError(f"expected #ptr.null or #ptr.address, not {value}")
    return types.intern(value.type)


_LISTED = array_of(I64)
_ALIGNMENT = replace(
    I64, encode=lambda n: _LISTED.encode((n,)), decode=lambda attr: next(iter(_LISTED.decode(attr)), None)
)
"""The codec for an alignment, which upstream keeps as a list of one number or none."""
_READ: dict[str, Any] = {"effect": Effect.READ, **ACCESS, "alignment": _ALIGNMENT}
_WRITE: dict[str, Any] = _READ | {"effect": Effect.WRITE}
_ALIGN = "{ alignment = @alignment }"
_HINTS = f"{ATOMIC} {{ nontemporal @nontemporal }} {INVARIANT} {_ALIGN}"

# The base or the offset may be shaped while the other is not.
define(
    "ptr.ptr_add",
    "base: P, offset: T -> R",
    "{ @flags } $base , $offset attrs : P , T",
    elementwise=True,
    infer=_sum_type,
    flags=enum("none nusw nuw inbounds"),
)
define(
    "ptr.ptr_diff",
    "lhs: P, rhs: P -> T",
    "{ @flags } $lhs , $rhs attrs : P -> T",
    elementwise=True,
    flags=bit_set(width=8, nuw=1, nsw=2),
)
define("ptr.constant", "-> R", "attrs @value", infer=_constant_type, value=ANY)
define("ptr.type_offset", "-> T", "@elementType attrs : T", elementType=TYPE)
define("ptr.to_ptr", "source: M -> P", "$source attrs : M -> &P")
define("ptr.get_metadata", "source: M -> metadata(M)", "$source attrs : M")
define("ptr.from_ptr", "ptr: P, metadata?: metadata(M) -> M", "$ptr { metadata $metadata } attrs : &P -> M")
define("ptr.load", "ptr: P -> T", f"{VOLATILE} $ptr {_HINTS} attrs : P -> T", **_READ)
define("ptr.store", "value: T, ptr: P", f"{VOLATILE} $value , $ptr {_HINTS} attrs : T , P", **_WRITE)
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
