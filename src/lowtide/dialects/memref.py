"""The `memref` dialect: strided views of memory."""

from typing import Any

from xdsl.parser import Parser

from lowtide.dialects import types
from lowtide.dialects.arith import compact
from lowtide.dialects.core import Operation
from lowtide.dialects.properties import ANY, BOOL, I32, I64, I64_ARRAY, STRING, SYMBOL, TYPE, UNIT
from lowtide.dialects.spec import Effect, define, prop

SLICE = "source: S, offsets*: index, sizes*: index, strides*: index -> T"
SLICE_LISTS: dict[str, Any] = {"static_offsets": I64_ARRAY, "static_sizes": I64_ARRAY, "static_strides": I64_ARRAY}

_HINTS: dict[str, Any] = {"nontemporal": BOOL, "alignment": I64}
for _name in ("alloc", "alloca"):
    define(
        f"memref.{_name}",
        "sizes*: index, symbols*: index -> T",
        "( $sizes ) { ~ [ $symbols ] } attrs : T",
        effect=Effect.READ,
        alignment=I64,
    )
define("memref.dealloc", "memref: M", "$memref attrs : M", effect=Effect.WRITE)
define("memref.cast", "source: S -> T", "$source attrs : S to T")
define("memref.dim", "source: S, axis: index -> index", "attrs $source , $axis : S")
define(
    "memref.assume_alignment", "source: S -> S", "$source , @alignment attrs : S", effect=Effect.WRITE, alignment=I32
)
define("memref.extract_strided_metadata", "source: S -> Rs", "$source : S -> Rs attrs")
define("memref.get_global", "-> T", "@name : T attrs", name=SYMBOL)
define(
    "memref.reinterpret_cast",
    SLICE,
    "$source to offset ~ : #offsets , sizes ~ : #sizes , strides ~ : #strides attrs : S to T",
    **SLICE_LISTS,
)
define("memref.subview", SLICE, "$source #offsets #sizes #strides attrs : S to T", **SLICE_LISTS)
define(
    "memref.load",
    "memref: M, indices*: index -> element(M)",
    "$memref [ $indices ] attrs : M",
    effect=Effect.READ,
    **_HINTS,
)
define(
    "memref.store",
    "value: element(M), memref: M, indices*: index",
    "$value , $memref [ $indices ] attrs : M",
    effect=Effect.WRITE,
    **_HINTS,
)
define("memref.copy", "source: S, target: T", "$source , $target attrs : S to T", effect=Effect.WRITE)


class _Global(Operation):
    """Parses and prints `"visibility" constant @name : type = value`."""

    def print(self, printer: Any) -> None:
        rest = dict(self.properties)
        visibility, value, type = rest.pop("sym_visibility", None), rest.pop("initial_value", None), rest.pop("type")
        printer.print_string(f" {visibility} " if visibility else " ")
        if rest.pop("constant", None):
            printer.print_string("constant ")
        printer.print_symbol_name(rest.pop("sym_name"))
        printer.print_string(f" : {printer.text_of(type)}")
        if value is not None:
            text = "uninitialized" if initial_value(self) is None else printer.text_of(value).rpartition(" : ")[0]
            printer.print_string(f" = {text}")
        printer.print_op_attributes(rest | self.attributes)

    @classmethod
    def parse(cls, parser: Parser) -> Any:
        properties = {}
        if (visibility := parser.parse_optional_str_literal()) is not None:
            properties["sym_visibility"] = STRING.encode(visibility)
        if parser.parse_optional_keyword("constant"):
            properties["constant"] = UNIT.encode(True)
        properties["sym_name"] = parser.parse_symbol_name()
        parser.parse_punctuation(":")
        type = properties["type"] = parser.parse_type()
        if parser.parse_optional_punctuation("="):
            properties["initial_value"] = UNIT.encode(True)
            if not parser.parse_optional_keyword("uninitialized"):
                parser.parse_keyword("dense")
                tensor: Any = types.tensor(types.shape(type), types.element(type))
                properties["initial_value"] = compact(parser.parse_dense_int_or_fp_elements_attr(tensor))
        attributes = parser.parse_optional_attr_dict()
        properties |= {key: attributes.pop(key) for key in attributes.keys() & {"alignment"}}
        return cls.create(properties=properties, attributes=attributes)


def initial_value(op: Operation) -> Any:
    """Returns the dense elements that a global starts with, if it has any."""
    value = prop(op, "initial_value")
    return None if value == UNIT.encode(True) else value


define(
    "memref.global",
    "",
    base=_Global,
    effect=Effect.WRITE,
    sym_name=STRING,
    sym_visibility=STRING,
    type=TYPE,
    initial_value=ANY,
    constant=UNIT,
    alignment=I64,
)
define(
    "memref.view",
    "source: S, byte_shift: index, sizes*: index -> T",
    "$source [ $byte_shift ] [ $sizes ] attrs : S to T",
)
