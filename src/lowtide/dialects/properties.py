"""Codecs between an op's properties and plain Python values, with their text."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

from xdsl.dialects.builtin import (
    AffineMapAttr,
    ArrayAttr,
    DenseArrayBase,
    IntegerAttr,
    StringAttr,
    SymbolRefAttr,
    UnitAttr,
    i32,
    i64,
)
from xdsl.ir import Attribute, Data
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer


@dataclass(frozen=True)
class Codec:
    encode: Callable[[Any], Attribute]
    decode: Callable[[Any], Any]
    parse: Callable[[AttrParser], Any] = lambda parser: parser.raise_error("this property has no short form")
    show: Callable[[Any], str] = str


A = TypeVar("A", bound=Attribute)
ATTRIBUTES: list[type[Attribute]] = []
"""Every type and attribute that Lowtide's dialects add."""


def attribute(cls: type[A]) -> type[A]:
    ATTRIBUTES.append(defined := irdl_attr_definition(cls))
    return defined


def _integer(width: int) -> Codec:
    return Codec(cache(lambda n: IntegerAttr(n, width)), lambda attr: attr.value.data, AttrParser.parse_integer)


def _parse_list(parser: AttrParser, item: Callable[[], Any]) -> tuple[Any, ...]:
    return tuple(parser.parse_comma_separated_list(parser.Delimiter.SQUARE, item))


def _integers(type: Any) -> Codec:
    return Codec(
        cache(lambda values: DenseArrayBase.from_list(type, values)),
        lambda attr: attr.get_values(),
        lambda parser: _parse_list(parser, parser.parse_integer),
        lambda values: str(list(values)),
    )


def array_of(item: Codec) -> Codec:
    return Codec(
        cache(lambda values: ArrayAttr(item.encode(value) for value in values)),
        lambda attr: tuple(map(item.decode, attr.data)),
        lambda parser: _parse_list(parser, lambda: item.parse(parser)),
        lambda values: f"[{', '.join(map(item.show, values))}]",
    )


def enum(keywords: str, first: int = 0, width: int = 32) -> Codec:
    """Keywords that are stored as consecutive integers. A `_` skips a number."""
    numbers = {word: first + n for n, word in enumerate(keywords.split())}
    words = {number: word for word, number in numbers.items()}

    def parse(parser: AttrParser) -> str:
        word = parser.parse_identifier()
        if word not in numbers:
            parser.raise_error(f"expected one of: {keywords}")
        return word

    return Codec(cache(lambda word: IntegerAttr(numbers[word], width)), lambda attr: words[attr.value.data], parse)


def _parse_words(parser: AttrParser) -> tuple[str, ...]:
    return tuple(parser.parse_comma_separated_list(parser.Delimiter.ANGLE, parser.parse_identifier))


class _Words(Data[tuple[str, ...]]):
    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[str, ...]:
        return _parse_words(parser)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{', '.join(self.data)}>")


def flags(name: str) -> Codec:
    """Keywords in an attribute of their own, such as `#arith.overflow<nsw>`."""
    cls: type[_Words] = attribute(type("Flags", (_Words,), {"name": name}))
    return Codec(cache(cls), lambda attr: attr.data, _parse_words, lambda words: f"<{', '.join(words)}>")


I32, I64 = _integer(32), _integer(64)
I32_ARRAY, I64_ARRAY = _integers(i32), _integers(i64)
BOOL = Codec(cache(IntegerAttr.from_bool), bool)
UNIT = Codec(lambda _: UnitAttr(), lambda _: True, lambda _: True, lambda _: "")
STRING = Codec(StringAttr, lambda attr: attr.data, AttrParser.parse_str_literal, lambda text: str(StringAttr(text)))
SYMBOL = Codec(
    SymbolRefAttr,
    lambda attr: attr.string_value(),
    lambda parser: parser.parse_symbol_name().data,
    lambda name: str(SymbolRefAttr(name)),
)
MAP = Codec(AffineMapAttr, lambda attr: attr.data)
ANY = Codec(lambda attr: attr, lambda attr: attr, AttrParser.parse_attribute)
