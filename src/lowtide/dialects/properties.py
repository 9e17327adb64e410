"""Codecs between an op's properties and plain Python values, with their text."""

from collections.abc import Callable, Container
from dataclasses import dataclass, replace
from functools import cache, reduce
from operator import or_
from typing import Any, TypeVar, cast

from xdsl.dialects.builtin import (
    AffineMapAttr,
    ArrayAttr,
    DenseArrayBase,
    FloatAttr,
    IndexType,
    IntegerAttr,
    StringAttr,
    SymbolRefAttr,
    UnitAttr,
    i32,
    i64,
)
from xdsl.ir import Attribute, Data, SpacedOpaqueSyntaxAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from lowtide.dialects.types import by_identity


@dataclass(frozen=True)
class Codec:
    encode: Callable[[Any], Attribute]
    decode: Callable[[Any], Any]
    parse: Callable[[AttrParser], Any] = lambda parser: parser.raise_error("this property has no short form")
    show: Callable[[Any], str] = str
    keywords: Container[str] = ()
    """The tokens that its short form can start with, where it is optional."""
    shorten: Callable[[Any], Attribute] = lambda attr: attr
    lengthen: Callable[[Any], Attribute] = lambda attr: attr
    """These two convert to and from the form that a property has in the attribute dictionary of an op's own syntax."""


NOTHING: tuple[Any, ...] = (None, (), "none", ("none",), "not_atomic")
"""The values for which an optional property is not printed."""

A = TypeVar("A", bound=Attribute)
ATTRIBUTES: list[type[Attribute]] = []
"""Every type and attribute that Lowtide's dialects add."""


def attribute(cls: type[A]) -> type[A]:
    ATTRIBUTES.append(defined := irdl_attr_definition(cls))
    return defined


def _integer(width: Any) -> Codec:
    return Codec(cache(lambda n: IntegerAttr(n, width)), lambda attr: attr.value.data, AttrParser.parse_integer)


def _parse_list(parser: AttrParser, item: Callable[[], Any]) -> tuple[Any, ...]:
    return tuple(parser.parse_comma_separated_list(parser.Delimiter.SQUARE, item))


def _integers(type: Any) -> Codec:
    return Codec(
        cache(lambda values: DenseArrayBase.from_list(type, values)),
        by_identity(lambda attr: cast(Any, attr).get_values()),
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
    """Returns a codec for keywords that are stored as consecutive integers. A `_` skips a number."""
    numbers = {word: first + n for n, word in enumerate(keywords.split())}
    words = {number: word for word, number in numbers.items()}

    def parse(parser: AttrParser) -> str:
        word = parser.parse_optional_str_literal() or parser.parse_identifier()
        if word not in numbers:
            parser.raise_error(f"expected one of: {keywords}")
        return word

    encode = cache(lambda word: IntegerAttr(numbers[word], width))
    return Codec(encode, lambda attr: words[attr.value.data], parse, keywords=numbers)


def bit_set(*, width: int = 32, separator: str = "|", brackets: str = "", **bits: int) -> Codec:
    """Returns a codec for keywords that are stored as the bits of one integer.

    An earlier keyword hides those whose bits it includes.
    """

    def decode(attr: Any) -> tuple[str, ...]:
        found, rest = [], attr.value.data
        for word, mask in bits.items():
            if rest & mask == mask:
                found.append(word)
                rest &= ~mask
        return tuple(found)

    def parse(parser: AttrParser) -> tuple[str, ...]:
        found = list(_parse_words(parser)) if brackets else [parser.parse_identifier()]
        while not brackets and parser.parse_optional_punctuation("|"):
            found.append(parser.parse_identifier())
        if not set(found) <= {*bits, "none"}:
            parser.raise_error(f"expected any of: {' '.join(bits)}")
        return tuple(found)

    return Codec(
        cache(lambda found: IntegerAttr(reduce(or_, (bits.get(word, 0) for word in found), 0), width)),
        decode,
        parse,
        lambda found: brackets[:1] + separator.join(found) + brackets[1:],
        {*bits, "none"},
    )


def _parse_words(parser: AttrParser) -> tuple[str, ...]:
    return tuple(parser.parse_comma_separated_list(parser.Delimiter.ANGLE, parser.parse_identifier))


class _Words(Data[tuple[str, ...]]):
    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[str, ...]:
        return _parse_words(parser)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{', '.join(self.data)}>")


def flags(name: str) -> Codec:
    """Returns a codec for keywords in an attribute of their own, such as `#arith.overflow<nsw>`."""
    cls: type[_Words] = attribute(type("Flags", (_Words,), {"name": name}))
    return Codec(cache(cls), lambda attr: attr.data, _parse_words, lambda words: f"<{', '.join(words)}>")


class _SpacedWord(_Words, SpacedOpaqueSyntaxAttribute):
    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[str, ...]:
        return (parser.parse_identifier(),)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(self.data[0])


def keyword(name: str, keywords: str, *, opaque: bool = False, whole: bool = False) -> Codec:
    """Returns a codec for one keyword in an attribute: `#llvm.linkage<internal>`, or with `opaque`, `#gpu<dim x>`.

    Its short form is the keyword, or with `whole` the attribute.
    """
    cls: type[_Words] = attribute(type("Keyword", (_SpacedWord if opaque else _Words,), {"name": name}))
    plain, encode = enum(keywords), cache(lambda word: cls((word,)))

    def parse_whole(parser: AttrParser) -> str:
        found = parser.parse_attribute()
        if not isinstance(found, cls) or next(iter(found.data), "") not in plain.keywords:
            parser.raise_error(f"expected #{name}<...> with one of: {keywords}")
        return found.data[0]

    codec = Codec(encode, lambda attr: attr.data[0], plain.parse, keywords=plain.keywords)
    return replace(codec, parse=parse_whole, show=lambda word: str(encode(word))) if whole else codec


def _parse_map(parser: AttrParser) -> Any:
    found = parser.parse_attribute()
    return found.data if isinstance(found, AffineMapAttr) else parser.raise_error("expected an affine map")


class _Symbols:
    def __contains__(self, token: object) -> bool:
        return str(token).startswith("@")


I32, I64, INDEX = _integer(32), _integer(64), _integer(IndexType())
I32_ARRAY, I64_ARRAY = _integers(i32), _integers(i64)
BOOL = Codec(cache(IntegerAttr.from_bool), bool, AttrParser.parse_boolean, lambda truth: str(truth).lower())
UNIT = Codec(
    cache(lambda _: UnitAttr()),
    lambda attr: isinstance(attr, UnitAttr) or bool(attr) or None,
    lambda _: True,
    lambda _: "",
)
STRING = Codec(StringAttr, lambda attr: attr.data, AttrParser.parse_str_literal, lambda text: str(StringAttr(text)))
SYMBOL = Codec(
    SymbolRefAttr,
    lambda attr: attr.string_value(),
    lambda parser: parser.parse_symbol_name().data,
    lambda name: str(SymbolRefAttr(name)),
    _Symbols(),
)
MAP = Codec(AffineMapAttr, lambda attr: attr.data, _parse_map, lambda map: str(AffineMapAttr(map)))
FLOAT = Codec(
    lambda x: FloatAttr(x, 32), lambda attr: attr.value.data, lambda parser: float(parser.parse_number()), "{:e}".format
)
ANY = Codec(lambda attr: attr, lambda attr: attr, AttrParser.parse_attribute)
TYPE = Codec(lambda type: type, lambda type: type, lambda parser: parser.parse_type())
