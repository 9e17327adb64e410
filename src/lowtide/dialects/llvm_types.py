"""The types of the `llvm` dialect, and how much memory a type takes."""

from collections.abc import Sequence
from typing import Any

from xdsl.ir import Data, TypeAttribute
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from lowtide.dialects import types
from lowtide.dialects.core import Type
from lowtide.dialects.properties import attribute


def _parse_member(parser: AttrParser) -> Type:
    """Parses a member of an `llvm` type, where other `llvm` types go without their prefix."""
    for kind in (PointerType, ArrayType, StructType):
        if parser.parse_optional_keyword(kind.name.removeprefix("llvm.")):
            return types.intern(kind.new(kind.parse_parameter(parser)))
    return parser.parse_type()


def _show_member(type: Type) -> str:
    return str(type).removeprefix("!llvm.")


@attribute
class PointerType(Data[int], TypeAttribute):
    """Represents `!llvm.ptr`, with the address space as its data."""

    name = "llvm.ptr"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> int:
        return (parser.parse_optional_comma_separated_list(parser.Delimiter.ANGLE, parser.parse_integer) or [0])[0]

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.data}>" if self.data else "")


@attribute
class ArrayType(Data[tuple[int, Any]], TypeAttribute):
    name = "llvm.array"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[int, Any]:
        with parser.in_angle_brackets():
            length = parser.parse_shape_dimension(allow_dynamic=False)
            parser.parse_shape_delimiter()
            return length, _parse_member(parser)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.data[0]} x {_show_member(self.data[1])}>")


@attribute
class StructType(Data[tuple[Any, ...]], TypeAttribute):
    name = "llvm.struct"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[Any, ...]:
        with parser.in_angle_brackets():
            return tuple(parser.parse_comma_separated_list(parser.Delimiter.PAREN, lambda: _parse_member(parser)))

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<({', '.join(map(_show_member, self.data))})>")


def pointer(space: int = 0) -> Type:
    return types.intern(PointerType(space))


def array(length: int, element: Type) -> Type:
    return types.intern(ArrayType((length, element)))


def struct(fields: Sequence[Type]) -> Type:
    return types.intern(StructType(tuple(fields)))


def is_pointer(type: Type) -> bool:
    return types.element(type).__class__ is PointerType


def member(type: Type, position: Sequence[int]) -> Type:
    """Returns the type at a position in nested structs and arrays."""
    for index in position:
        if isinstance(type, StructType) and 0 <= index < len(type.data):
            type = type.data[index]
        elif isinstance(type, ArrayType) and 0 <= index < type.data[0]:
            type = type.data[1]
        else:
            raise TypeError(f"{type} has no member {index}")
    return type


def alignment(type: Type) -> int:
    if isinstance(type, StructType):
        return max(map(alignment, type.data), default=1)
    if isinstance(type, ArrayType):
        return alignment(type.data[1])
    return allocation_size(type) if types.is_vector(type) else min(types.size(type), 16)


def field_offset(type: StructType, number: int) -> int:
    end = 0
    for field in type.data[:number]:
        end += -end % alignment(field) + allocation_size(field)
    return end + -end % alignment(type.data[number])


def allocation_size(type: Type) -> int:
    """Returns the bytes from one value to the next in an array, padding included."""
    if isinstance(type, ArrayType):
        return type.data[0] * allocation_size(type.data[1])
    if isinstance(type, StructType):
        end = field_offset(type, len(type.data) - 1) + allocation_size(type.data[-1]) if type.data else 0
        return end + -end % alignment(type)
    if types.is_vector(type):
        *rows, lanes = types.shape(type) or (1,)
        return (1 << (max(lanes * types.bits(type), 8) - 1).bit_length() - 3) * (
            types.count(type) // lanes if rows else 1
        )
    return types.size(type) if types.bits(type) <= 128 else -(-types.bits(type) // 128) * 16
