"""The `arith` dialect, on scalars, vectors and tensors.

Where upstream leaves a result undefined, Lowtide gives some value and carries on: division never
traps, and a shift by the width or more shifts every bit out.
"""

import math
import struct
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from importlib import import_module
from typing import Any, cast

from xdsl.dialects.builtin import BytesAttr, DenseIntOrFPElementsAttr, FloatAttr, IntegerAttr, StringAttr
from xdsl.parser import Parser
from xdsl.printer import Printer

from lowtide.dialects import types
from lowtide.dialects.core import Attribute, Operation, OpResult, Type, Value
from lowtide.dialects.properties import ANY, enum, flags
from lowtide.dialects.resources import Resource
from lowtide.dialects.spec import define, prop

Number = int | float

OVERFLOW, FASTMATH = flags("arith.overflow"), flags("arith.fastmath")
ROUNDING = enum("to_nearest_even downward upward toward_zero to_nearest_away")
INTEGER_PREDICATE = enum("eq ne slt sle sgt sge ult ule ugt uge", width=64)
FLOAT_PREDICATE = enum("false oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno true", width=64)
_WRAPS, _FAST = "{ overflow @overflowFlags }", "{ fastmath @fastmath }"

WRAPPING = ("addi", "subi", "muli", "shli")
DIVISIONS = ("divsi", "divui", "remsi", "remui")
INTEGER = (*DIVISIONS, "andi", "ori", "xori", "shrsi", "shrui", "minsi", "minui", "maxsi", "maxui")
FLOAT = ("addf", "subf", "mulf", "divf", "remf", "minnumf", "maxnumf", "minimumf", "maximumf")
CASTS = ("extsi", "extui", "sitofp", "uitofp", "fptosi", "fptoui", "bitcast", "index_cast", "index_castui")


def _define(name: str, signature: str, syntax: str, **properties: Any) -> None:
    define(f"arith.{name}", signature, syntax, elementwise=True, **properties)


_BINARY, _COMPARE = "lhs: T, rhs: T -> T", "lhs: T, rhs: T -> bool(T)"
for _name in WRAPPING:
    _define(_name, _BINARY, f"$lhs , $rhs {_WRAPS} attrs : T", overflowFlags=OVERFLOW)
for _name in (*INTEGER, "floordivsi", "ceildivsi", "ceildivui"):
    _define(_name, _BINARY, "$lhs , $rhs attrs : T")
for _name in FLOAT:
    _define(_name, _BINARY, f"$lhs , $rhs {_FAST} attrs : T", fastmath=FASTMATH)
for _name in CASTS:
    _define(_name, "x: T -> U", "$x attrs : T to U")
_define("negf", "x: T -> T", f"$x {_FAST} attrs : T", fastmath=FASTMATH)
_define("extf", "x: T -> U", f"$x {_FAST} attrs : T to U", fastmath=FASTMATH)
_define("trunci", "x: T -> U", f"$x {_WRAPS} attrs : T to U", overflowFlags=OVERFLOW)
_define(
    "truncf", "x: T -> U", f"$x {{ @roundingmode }} {_FAST} attrs : T to U", fastmath=FASTMATH, roundingmode=ROUNDING
)
for _name in ("mulsi_extended", "mului_extended"):
    _define(_name, "lhs: T, rhs: T -> T, T", "$lhs , $rhs attrs : T")
_define("addui_extended", "lhs: T, rhs: T -> T, B", "$lhs , $rhs attrs : T , B")
for _name in ("scaling_extf", "scaling_truncf"):
    _define(_name, "x: T, scale: S -> U", "$x , $scale attrs : T , S to U")
_define(
    "cmpi",
    _COMPARE,
    "@predicate , $lhs , $rhs attrs : T",
    predicate=INTEGER_PREDICATE,
)
_define(
    "cmpf",
    _COMPARE,
    f"@predicate , $lhs , $rhs {_FAST} attrs : T",
    predicate=FLOAT_PREDICATE,
    fastmath=FASTMATH,
)


class _Select(Operation):
    """Parses and prints `arith.select`, whose types are `: T` for a scalar condition and `: C, T` for a shaped one."""

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_list(self.operands, printer.print_operand)
        printer.print_op_attributes(self.attributes)
        printer.print_string(" : ")
        condition, type, _ = self.operand_types
        printer.print_list([condition, type] if types.is_shaped(condition) else [type], printer.print_attribute)

    @classmethod
    def parse(cls, parser: Parser) -> Any:
        start = parser.pos
        operands = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_unresolved_operand)
        attributes = parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        *_, condition, type = [types.i1, *parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)]
        resolved = parser.resolve_operands(operands, [condition, type, type], start)
        return cls.create(operands=resolved, result_types=[type], attributes=attributes)


class _Constant(Operation):
    """Parses and prints `arith.constant`.

    A splat is stored as one element, so that nothing grows with the block size.
    """

    def print(self, printer: Printer) -> None:
        printer.print_op_attributes(self.attributes)
        printer.print_string(" ")
        printer.print_attribute(self.properties["value"])

    @classmethod
    def parse(cls, parser: Parser) -> Any:
        attributes = parser.parse_optional_attr_dict()
        attr = _parse_value(parser)
        type = types.intern(attr.get_type())
        return cls.create(properties={"value": attr}, result_types=[type], attributes=attributes)


def _parse_value(parser: Any) -> Any:
    start, attr = parser.pos, _parse_splat(parser)
    if attr is None:
        parser._resume_from(start)
        attr = compact(parser.parse_attribute())
    if not isinstance(attr, IntegerAttr | FloatAttr | DenseIntOrFPElementsAttr | Resource):
        parser.raise_error("expected a number or dense elements", start)
    return attr


VALUE = replace(ANY, parse=_parse_value)
"""The codec for a constant that is written with its type."""

define("arith.select", "condition: C, yes: T, no: T -> T", base=_Select, elementwise=True)
define("arith.constant", "-> T", base=_Constant, value=ANY)


def _parse_splat(parser: Parser) -> Attribute | None:
    start = parser.pos
    dense = parser.parse_optional_keyword("dense") and parser.parse_punctuation("<")
    is_bit_pattern = parser._current_token.text.startswith("0x")
    number = parser.parse_optional_number(allow_boolean=True)
    if number is None or (dense and not parser.parse_optional_punctuation(">")):
        return None
    if not parser.parse_optional_punctuation(":"):
        return None
    type = parser.parse_type()
    if bool(dense) != types.is_shaped(type) or types.DYNAMIC in types.shape(type) or not _fits(number, type):
        parser.raise_error(f"{number} is not a constant of type {type}", start)
    return constant_attribute(from_bits(int(number), type) if is_bit_pattern and types.is_float(type) else number, type)


def _fits(number: Number, type: Type) -> bool:
    if types.is_float(type):
        return True
    width = types.bits(type)
    return types.is_integer(type) and isinstance(number, int) and -(1 << width) <= 2 * number < 2 << width


def compact(attr: Any) -> Attribute:
    """Returns dense elements that are all the same as a splat, and any other attribute as it is."""
    if isinstance(attr, DenseIntOrFPElementsAttr) and len(attr) > 1:
        data = attr.data.data
        if data == (first := data[: len(data) // len(attr)]) * len(attr):
            return DenseIntOrFPElementsAttr(attr.type, BytesAttr(first))
    return cast(Attribute, attr)


def elements(attr: Any) -> Sequence[Number]:
    """Returns every element of a constant's value, in row-major order."""
    if not isinstance(attr, DenseIntOrFPElementsAttr):
        return [attr.value.data]
    values: Any = attr.get_values()
    return list(values) * (types.count(attr.type) if len(values) == 1 else 1)


def raw_bytes(attr: Any) -> bytes:
    """Returns the bytes that a number, dense elements or a string has in memory."""
    if isinstance(attr, Resource):
        return bytes(attr.data.content)
    if isinstance(attr, DenseIntOrFPElementsAttr):
        return attr.data.data * (types.count(attr.type) // max(len(attr), 1))
    return attr.data.encode() if isinstance(attr, StringAttr) else bytes(attr.type.pack(elements(attr)))


def with_same_bits(attr: Any, type: Any) -> Attribute:
    """Returns a float constant's value as integers of the same width."""
    if isinstance(attr, Resource):
        return Resource(replace(attr.data, type=type))
    if isinstance(attr, DenseIntOrFPElementsAttr):
        return DenseIntOrFPElementsAttr(type, attr.data)
    return constant_attribute(int.from_bytes(raw_bytes(attr), "little"), type)


FLOAT_DTYPES = {
    "f16": "float16",
    "f32": "float32",
    "f64": "float64",
    "bf16": "bfloat16",
    "f8E5M2": "float8_e5m2",
    "f8E4M3FN": "float8_e4m3fn",
    "f8E5M2FNUZ": "float8_e5m2fnuz",
    "f8E4M3FNUZ": "float8_e4m3fnuz",
    "f8E4M3": "float8_e4m3",
    "f8E3M4": "float8_e3m4",
    "f8E4M3B11FNUZ": "float8_e4m3b11fnuz",
}


def has_dtype(type: Type) -> bool:
    return types.element(type).name in FLOAT_DTYPES


def float_dtype(type: Type) -> Any:
    """Returns the NumPy type for a float type.

    It imports NumPy late, which loads slower than the rest of `lowtide-opt`.
    """
    name = FLOAT_DTYPES[types.element(type).name]
    return getattr(import_module("numpy" if name in ("float16", "float32", "float64") else "ml_dtypes"), name)


def from_bits(pattern: int, type: Type) -> float:
    element: Any = types.element(type)
    return float(element.unpack(unsigned(pattern, type).to_bytes(types.size(type), "little"), 1)[0])


def to_bits(number: float, type: Type) -> int:
    element: Any = types.element(type)
    return int.from_bytes(element.pack([number]), "little")


def unsigned(number: int, type: Type) -> int:
    return number & (1 << types.bits(type)) - 1


def signed(number: int, type: Type) -> int:
    """Returns the number with the same low bits in the type's signed range. True is -1."""
    half = 1 << types.bits(type) - 1
    return (number + half & 2 * half - 1) - half


def constant_attribute(number: Number, type: Type) -> Attribute:
    key = struct.pack("d", number) if types.is_float(type) else signed(int(number), type)
    return _constants_of(type)(key)


@types.by_identity
def _constants_of(type: Type) -> Callable[[int | bytes], Attribute]:
    """Returns a cache in front of `_constant_attribute`, which spares hashing the type."""
    return lru_cache(1024)(lambda key: _constant_attribute(key, type))


@lru_cache(4096)
def _constant_attribute(key: int | bytes, type: Any) -> Attribute:
    number: Any = key if isinstance(key, int) else struct.unpack("d", key)[0]
    if types.is_shaped(type):
        return DenseIntOrFPElementsAttr(type, BytesAttr(type.element_type.pack([number])))
    return IntegerAttr(number, type) if isinstance(key, int) else FloatAttr(number, type)


def constant(value: Value) -> Number | None:
    """Returns the value of a scalar or splat constant, or None for any other value.

    Integers are signed, so true is -1.
    """
    if type(value) is not OpResult or value.op.name != "arith.constant":
        return None
    attr: Any = value.op.properties["value"]
    number: Number
    if attr.__class__ is DenseIntOrFPElementsAttr:
        if len(attr) != 1:
            return None
        number = attr.get_values()[0]
    elif attr.__class__ is Resource:
        return None
    else:
        number = attr.value.data
    return -1 if number == 1 and types.is_bool(value.type) else number


def constant_int(value: Value | int) -> int | None:
    number = value if isinstance(value, int) else constant(value)
    return number if isinstance(number, int) else None


def never_overflows(op: Operation) -> bool:
    return "nsw" in prop(op, "overflowFlags", ())


MIRRORED = {"eq": "eq", "ne": "ne"} | {
    sign + a: sign + b for sign in "su" for a, b in (("lt", "gt"), ("gt", "lt"), ("le", "ge"), ("ge", "le"))
}
"""For each integer predicate, the one that means the same with the operands swapped."""

_IDENTITIES: dict[str, Number] = {
    "arith.addf": -0.0,
    "arith.mulf": 1.0,
    "arith.maxnumf": math.nan,
    "arith.minnumf": math.nan,
    "arith.maximumf": -math.inf,
    "arith.minimumf": math.inf,
    "arith.addi": 0,
    "arith.muli": 1,
    "arith.andi": -1,
    "arith.ori": 0,
    "arith.xori": 0,
    "arith.maxui": 0,
    "arith.minui": -1,
}


def identity(name: str, type: Type) -> Number | None:
    """Returns the identity element of an associative and commutative op, or None for any other op."""
    lowest = 1 << types.bits(type) - 1
    return (_IDENTITIES | {"arith.maxsi": -lowest, "arith.minsi": lowest - 1}).get(name)
