"""Prints and parses the ops of the table. A syntax is a row of items with spaces between them:

    $name    the operands of that name       @name    a property, in its short form
    #name    a mixed list, as [0, %n]        T, Ts    the type or types bound to a variable
    attrs    the remaining attributes        fn       (operand types) -> result types
    region   a region                        { ... }  items that are there only if their first one is

Anything else is a keyword or punctuation.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from xdsl.parser import Parser, UnresolvedOperand
from xdsl.printer import Printer

from lowtide.dialects import types
from lowtide.dialects.core import Attribute, Operation, Region, Type
from lowtide.dialects.properties import I32_ARRAY
from lowtide.dialects.signature import Bindings
from lowtide.dialects.spec import SEGMENTS, SPECS, Spec, mixed, operand_groups, prop, split

Item = str | tuple[str, ...]


@cache
def _items(syntax: str) -> list[Item]:
    items: list[Item] = []
    words = iter(syntax.split())
    for word in words:
        items.append(tuple(iter(words.__next__, "}")) if word == "{" else word)
    return items


def _is_anchor(word: str) -> bool:
    return word[0] in "$@" or word[0].isupper()


def bindings_of(op: Operation) -> Bindings:
    spec, bindings = SPECS[op.name], Bindings()
    groups = [*operand_groups(op).values(), *split(spec.results, op.results)]
    for slot, values in zip(spec.operands + spec.results, groups):
        slot.bind(bindings, [value.type for value in values])
    return bindings


def print_op(printer: Printer, op: Operation) -> None:
    spec, groups, bindings = SPECS[op.name], operand_groups(op), bindings_of(op)
    assert spec.syntax is not None
    words: list[str] = []
    for item in _items(spec.syntax):
        if isinstance(item, str):
            words.append(item)
        elif (key := next(filter(_is_anchor, item)))[1:] in op.properties or groups.get(key[1:]) or key in bindings:
            words.extend(item)
    shown = {SEGMENTS} | {word[1:] for word in words if word[0] == "@"}
    shown |= {f"static_{word[1:]}" for word in words if word[0] == "#"}
    regions = iter(op.regions)
    for previous, word in zip(["", *words], words):
        name = word[1:]
        if word == "attrs":
            rest = {key: attr for key, attr in op.properties.items() if key not in shown}
            printer.print_op_attributes(dict(sorted((rest | op.attributes).items())))
            continue
        text = spec.properties[name].show(prop(op, name)) if word[0] == "@" else None
        is_empty = text == "" or (word[0] == "$" and not groups[name])
        hugs = word in ",)]" or (word in "([" and previous[:1] in "$@ioc") or (text or " ")[0] == "<"
        if not (is_empty or hugs or previous in ("(", "[")):
            printer.print_string(" ")
        if text is not None:
            printer.print_string(text)
        elif word[0] == "$":
            printer.print_list(groups[name], printer.print_operand)
        elif word[0] == "#":
            with printer.in_square_brackets():
                printer.print_list(
                    mixed(op, name), lambda n: printer.print_int(n) if isinstance(n, int) else printer.print_operand(n)
                )
        elif word[0].isupper():
            printer.print_list(bindings.get(word, []), printer.print_attribute)
        elif word == "fn":
            printer.print_function_type(op.operand_types, op.result_types)
        elif word == "region":
            printer.print_region(next(regions))
        else:
            printer.print_string(word)


@dataclass
class _Reader:
    """Collects the parts of one op."""

    parser: Parser
    spec: Spec
    operands: dict[str, Sequence[UnresolvedOperand]] = field(default_factory=dict)
    properties: dict[str, Attribute] = field(default_factory=dict)
    attributes: dict[str, Attribute] = field(default_factory=dict)
    bindings: Bindings = field(default_factory=dict)
    regions: list[Region] = field(default_factory=list)
    function_type: types.FunctionType | None = None

    def read_group(self, words: tuple[str, ...]) -> None:
        parser, start = self.parser, self.parser.pos
        for word in words:  # The group is there if its leading keywords are, and then its first operand.
            if word[0] == "@" or word[0].isupper() or (word[0] == "$" and parser.parse_optional_unresolved_operand()):
                break
            if word[0] == "$" or not parser.parse_optional_characters(word):
                if parser.pos != start:
                    parser._resume_from(start)
                return
        parser._resume_from(start)
        for word in words:
            self.read(word)

    def read(self, word: str) -> None:
        parser, name = self.parser, word[1:]
        if word[0] == "$":
            variadic = any(slot.name == name and slot.arity == "*" for slot in self.spec.operands)
            self.operands[name] = self._operand_list() if variadic else [parser.parse_unresolved_operand()]
        elif word[0] == "@":
            self._set(name, self.spec.properties[name].parse(parser))
        elif word[0] == "#":
            entries = parser.parse_comma_separated_list(
                parser.Delimiter.SQUARE, lambda: parser.parse_optional_unresolved_operand() or parser.parse_integer()
            )
            self.operands[name] = [entry for entry in entries if not isinstance(entry, int)]
            self._set(f"static_{name}", tuple(n if isinstance(n, int) else types.DYNAMIC for n in entries))
        elif word[0].isupper():
            many = word.endswith("s")
            read = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type) if many else None
            self.bindings[word] = list(read or [parser.parse_type()])
        elif word == "attrs":
            for key, attr in parser.parse_optional_attr_dict().items():
                (self.properties if key in self.spec.properties else self.attributes)[key] = attr
        elif word == "fn":
            self.function_type = parser.parse_function_type()
        elif word == "region":
            self.regions.append(parser.parse_region())
        else:
            parser.parse_characters(word)

    def _set(self, name: str, value: Any) -> None:
        self.properties[name] = self.spec.properties[name].encode(value)

    def _operand_list(self) -> list[UnresolvedOperand]:
        parser = self.parser
        found = parser.parse_optional_undelimited_comma_separated_list(
            parser.parse_optional_unresolved_operand, parser.parse_unresolved_operand
        )
        return found or []

    def finish(self, start: int) -> Operation:
        spec = self.spec
        groups = [self.operands.get(slot.name, ()) for slot in spec.operands]
        inputs: Sequence[Type]
        outputs: Sequence[Type]
        if self.function_type:
            inputs, outputs = self.function_type.inputs.data, self.function_type.outputs.data
        else:
            try:
                inputs = [t for slot, g in zip(spec.operands, groups) for t in slot.types(self.bindings, len(g))]
                outputs = [t for slot in spec.results for t in slot.types(self.bindings, 1)]
            except TypeError as error:
                self.parser.raise_error(str(error), start)
        if spec.has_segments:
            self.properties[SEGMENTS] = I32_ARRAY.encode(tuple(map(len, groups)))
        return spec.cls.create(
            operands=self.parser.resolve_operands([operand for group in groups for operand in group], inputs, start),
            result_types=outputs,
            properties=self.properties,
            attributes=self.attributes,
            regions=self.regions,
        )


def parse_op(parser: Parser, name: str) -> Operation:
    reader, start = _Reader(parser, SPECS[name]), parser.pos
    assert reader.spec.syntax is not None
    for item in _items(reader.spec.syntax):
        if isinstance(item, str):
            reader.read(item)
        else:
            reader.read_group(item)
    return reader.finish(start)
