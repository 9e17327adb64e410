"""Prints and parses the ops of the table. A syntax is a row of items with spaces between them:

    $name    the operands of that name       @name    a property, in its short form
    #name    a mixed list, as [0, %n]        T, Ts    the type or types bound to a variable
    ^name    dynamic sizes, as {%m, %n}      &T       a pointer type without its name, as <f32>
    attrs    the remaining attributes        fn       (operand types) -> result types
    region   a region                        results  the types Rs after an arrow, if there are any
    ~ and _  no space here, and a space      { ... }  items that are there only if their first one is

Anything else is a keyword or punctuation. Spaces fall where MLIR's own formats put them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from xdsl.parser import Parser, UnresolvedOperand
from xdsl.printer import Printer

from lowtide.dialects import types
from lowtide.dialects.core import Attribute, Operation, Region, Type
from lowtide.dialects.properties import I32_ARRAY, NOTHING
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


def print_op(printer: Any, op: Operation) -> None:
    spec, groups, bindings = SPECS[op.name], operand_groups(op), bindings_of(op)
    assert spec.syntax is not None
    words: list[str] = []
    shown = {SEGMENTS}
    for item in _items(spec.syntax):
        if isinstance(item, str):
            words.append(item)
        elif (key := next(filter(_is_anchor, item)))[0] == "@":
            shown.add(key[1:])
            words += item if prop(op, key[1:]) not in NOTHING else ()
        elif groups.get(key[1:]) or key in bindings:
            words += item
    shown |= {word[1:] if word[0] == "@" else f"static_{word[1:]}" for word in words if word[0] in "@#"}
    regions, previous = iter(op.regions), ""
    for word in words:
        if word == "attrs":
            rest = {key: spec.short_form(key, attr) for key, attr in op.properties.items() if key not in shown}
            previous = "}" if printer.print_op_attributes(rest | op.attributes) else previous
        elif word == "region":
            printer.print_string(" ")
            printer.print_region(next(regions))
            previous = "}"
        elif word in ("~", "_"):
            previous = word
        elif text := _text(printer, op, word, groups, bindings):
            printer.print_string(text if _needs_no_space(previous, word, text) else " " + text)
            previous = "]" if word[0] == "#" else word


def _needs_no_space(previous: str, word: str, text: str) -> bool:
    if previous in ("~", "(", "[") or word in (",", ")", "]") or word[0] == "^":
        return True
    if word in ("(", "[") or word[0] == "#":
        return previous not in ("_", ":", ",", "=", ")", "]", "}")
    return word[0] == "@" and text[0] == "<" and previous.isalpha()


def _text(printer: Any, op: Operation, word: str, groups: dict[str, Any], bindings: Bindings) -> str:
    kind, name = word[0], word[1:]
    if kind == "$":
        return ", ".join(map(printer.name_of, groups[name]))
    if kind.isupper():
        return ", ".join(map(printer.text_of, bindings.get(word, ())))
    if kind == "@":
        value = prop(op, name)
        return str(
            printer.text_of(value) if isinstance(value, Attribute) else SPECS[op.name].properties[name].show(value)
        )
    if kind == "#":
        return f"[{', '.join(str(n) if isinstance(n, int) else printer.name_of(n) for n in mixed(op, name))}]"
    if kind == "^":
        return f"{{{', '.join(map(printer.name_of, groups[name]))}}}" if groups[name] else ""
    if kind == "&":
        text: str = printer.text_of(bindings[name][0])
        return text[text.index("<") :] if text.startswith(("!tt.ptr<", "!ptr.ptr<")) else text
    if word in ("fn", "results"):
        inputs, outputs = (", ".join(map(printer.text_of, side)) for side in (op.operand_types, op.result_types))
        arrow = f"-> {outputs}" if len(op.results) == 1 and outputs[0] != "(" else f"-> ({outputs})"
        return f"({inputs}) {arrow}" if word == "fn" else arrow * bool(op.results)
    return word


def print_operands(printer: Printer, values: Sequence[Any], brackets: str) -> None:
    with printer.delimited(*brackets):
        printer.print_list(values, printer.print_operand)


def parse_results(parser: Parser) -> list[Type]:
    """Parses the types after an arrow, if one follows."""
    if not parser.parse_optional_punctuation("->"):
        return []
    listed = parser.parse_optional_comma_separated_list(parser.Delimiter.PAREN, parser.parse_type)
    return [parser.parse_type()] if listed is None else list(listed)


def parse_sizes(parser: Parser) -> list[UnresolvedOperand]:
    """Parses operands in braces, if they follow. It looks ahead, since attributes are in braces too."""
    start = parser.pos
    if parser._current_token.text != "{":
        return []
    parser.parse_punctuation("{")
    found = parser.parse_optional_unresolved_operand()
    parser._resume_from(start)
    return parser.parse_comma_separated_list(parser.Delimiter.BRACES, parser.parse_unresolved_operand) if found else []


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
        if self._is_next(words):
            for word in words:
                self.read(word)

    def _is_next(self, words: Sequence[str]) -> bool:
        """Returns whether an optional group comes next, judging by its leading keywords and then its first operand."""
        parser, start = self.parser, self.parser.pos
        found = True
        for word in words:
            token = parser._current_token.text
            if word[0] == "@":
                found = parser.pos != start or token in self.spec.properties[word[1:]].keywords
            elif word[0] == "$":
                found = token.startswith("%")
            elif word not in ("~", "_") and not word[0].isupper():
                found = parser.parse_optional_characters(word) is not None
            if not found or _is_anchor(word):
                break
        if parser.pos != start:
            parser._resume_from(start)
        return found

    def read(self, word: str) -> None:
        parser, name = self.parser, word[1:]
        if word[0] == "$":
            variadic = any(slot.name == name and slot.arity == "*" for slot in self.spec.operands)
            found = self._operand_list() if variadic else [parser.parse_unresolved_operand()]
            if (first := self.operands.setdefault(name, found)) is not found and first[0].span.text != found[
                0
            ].span.text:
                parser.raise_error(f"expected {first[0].span.text} again", found[0].span)
        elif word[0] == "@":
            self._set(name, self.spec.properties[name].parse(parser))
        elif word[0] == "#":
            entries = parser.parse_comma_separated_list(
                parser.Delimiter.SQUARE, lambda: parser.parse_optional_unresolved_operand() or parser.parse_integer()
            )
            self.operands[name] = [entry for entry in entries if not isinstance(entry, int)]
            self._set(f"static_{name}", tuple(n if isinstance(n, int) else types.DYNAMIC for n in entries))
        elif word[0] == "^":
            self.operands[name] = parse_sizes(parser)
        elif word[0].isupper() or word[0] == "&":
            many = word.endswith("s")
            read = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type) if many else None
            self.bindings[word.lstrip("&")] = list(read or [parser.parse_type()])
        elif word == "attrs":
            for key, attr in parser.parse_optional_attr_dict().items():
                if codec := self.spec.properties.get(key):
                    self.properties[key] = types.intern(codec.lengthen(attr))
                else:
                    self.attributes[key] = attr
        elif word == "fn":
            self.function_type = parser.parse_function_type()
        elif word == "results":
            self.bindings["Rs"] = parse_results(parser)
        elif word == "region":
            self.regions.append(parser.parse_region())
        elif word not in ("~", "_"):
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
                if spec.infer:
                    self.bindings["R"] = [spec.infer(self.bindings, self.properties)]
                inputs = [t for slot, g in zip(spec.operands, groups) for t in slot.types(self.bindings, len(g))]
                outputs = [t for slot in spec.results for t in slot.types(self.bindings, 1)]
            except TypeError as error:
                self.parser.raise_error(str(error), start)
        if spec.has_segments:
            self.properties[SEGMENTS] = I32_ARRAY.encode(tuple(map(len, groups)))
        op = spec.cls.create(
            operands=self.parser.resolve_operands([operand for group in groups for operand in group], inputs, start),
            result_types=outputs,
            properties=self.properties,
            attributes=self.attributes,
            regions=self.regions,
        )
        if spec.complete:
            spec.complete(op)
        return op


def parse_op(parser: Parser, name: str) -> Operation:
    reader, start = _Reader(parser, SPECS[name]), parser.pos
    assert reader.spec.syntax is not None
    for item in _items(reader.spec.syntax):
        if isinstance(item, str):
            reader.read(item)
        else:
            reader.read_group(item)
    return reader.finish(start)
