"""Parses MLIR text."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import Builtin, CallSiteLoc, FileLineColLoc, IntAttr, NameLoc, StringAttr, UnknownLoc
from xdsl.ir import OpTraits
from xdsl.parser import Parser
from xdsl.utils.exceptions import DiagnosticException, ParseError

from lowtide.dialects import arith, ptr, syntax, tt, types
from lowtide.dialects.core import OP_NAMES, Block, ModuleOp, Operation, Region, Type, call_stack
from lowtide.dialects.properties import ATTRIBUTES
from lowtide.dialects.resources import ELIDED, Blob, Resource
from lowtide.dialects.spec import SPECS
from lowtide.errors import Error, Position, located
from lowtide.float_modes import default_modes
from lowtide.text.lexer import Lexer

MAX_NESTING = 64
"""The deepest nesting that is accepted, of regions and of types and attributes."""

_LOCATION_ALIAS = re.compile(r"^#\w+ = loc\(.*$", re.MULTILINE)
_SIMPLE_LOCATION = re.compile(
    r"""(?P<alias>\#loc\d*)\ =\ loc\(
        (?: "(?P<text>[^"\\]*)" (?: :(?P<line>\d{1,9}):(?P<column>\d{1,9}) | \((?P<named>\#\w+)\) )
          | callsite\((?P<callee>\#\w+)\ at\ (?P<caller>\#\w+)\) )\)""",
    re.VERBOSE | re.ASCII,
)
_LOCATIONS = (FileLineColLoc, NameLoc, CallSiteLoc, UnknownLoc)
_NEXT_LOCATION = re.compile(r"loc\((#\w+)\)")
_QUOTED = re.compile(r'//.*|"(?:[^"\\\n\v\f]|\\["nt\\]|\\[0-9a-fA-F]{2})*+("?)')
_SIMPLE_TYPE = re.compile(r"(tensor<(?:\d+x)*)?(?:!tt\.ptr<\w+>|[if]\d+|bf16)(?(1)>)(?=[\s,)])")
_RESULTS = re.compile(r"(?:%[^=]*=\s*)?")


@cache
def _context(unregistered: bool) -> Context:
    context = Context(allow_unregistered=unregistered)
    context.load_dialect(Builtin)
    for attribute in ATTRIBUTES:
        context.load_attr_or_type(attribute)
    return context


@cache
def _unregistered_op(name: str) -> type[Operation]:
    OP_NAMES.add(name)
    return type(name, (Operation,), {"name": name, "traits": OpTraits(tuple)})


class _Scope(dict[str, Any]):
    """Holds the names in scope.

    xDSL would copy them at every region, whereas the parser drops a region's own instead.
    """

    def copy(self) -> "_Scope":
        return self


class _Element(Parser._TensorLiteralElement):
    """Reads a hex number in a list of floats as a bit pattern, where xDSL would take it for the value."""

    def to_type(self, parser: Any, type: Any) -> Any:
        is_bits = types.is_float(type) and isinstance(self.value, int) and self.span.text.startswith("0x")
        return arith.from_bits(int(self.span.text, 16), type) if is_bits else super().to_type(parser, type)


class _Parser(Parser):
    """Adds the table's syntax, a location for every op, and location aliases that are defined after their use."""

    def __init__(
        self, text: str, file: str, first_line: int, unregistered: bool, contents: Mapping[str, bytes]
    ) -> None:
        super().__init__(_context(unregistered), text, file)
        self._parser_state.lexer = Lexer(self.lexer.input)
        self._types: dict[str, Type] = {}
        self._contents = contents
        self._text, self._file, self._first_line = text, StringAttr(file), first_line
        self._counted = (0, first_line)
        self._depth = 0
        self._alias_ends: dict[int, int] = {}
        self.ssa_values = _Scope()
        self._first_uses: dict[str, int] = {}

    def read(self) -> ModuleOp:
        for match in _LOCATION_ALIAS.finditer(self._text):
            if not self._define_simple_location(match[0]):
                self._resume_from(match.start())
                super()._parse_alias_def()  # type: ignore[no-untyped-call]
            self._alias_ends[match.start()] = match.end()
        self._resume_from(0)
        ops = []
        while (token := self._current_token).kind.name != "EOF":
            if token.text[0] in "#!":
                self._parse_alias_def()
            elif token.kind.name == "FILE_METADATA_BEGIN":
                while self._consume_token().kind.name != "FILE_METADATA_END":
                    if self._current_token.kind.name == "EOF":
                        self.raise_error("this section has no end; the file may have been cut short", token.span)
            else:
                ops.append(self.expect(self.parse_optional_operation, "expected an operation"))
        for name in self.forward_ssa_references:
            self.raise_error(f"use of undeclared SSA value name %{name}", self._first_uses[name])
        return ops[0] if len(ops) == 1 and isinstance(ops[0], ModuleOp) else ModuleOp(ops)

    def _define_simple_location(self, line: str) -> bool:
        """Defines an alias for a position, a name or a call, as Triton writes them, and returns whether it was one."""
        match, aliases = _SIMPLE_LOCATION.fullmatch(line), self.attribute_aliases
        if match is None or match["alias"] in aliases:
            return False
        parts: list[Any] = [aliases.get(name) for name in match.group("named", "callee", "caller") if name]
        if not all(isinstance(part, _LOCATIONS) for part in parts):
            return False
        if match["line"]:
            numbers = IntAttr(int(match["line"])), IntAttr(int(match["column"]))
            aliases[match["alias"]] = FileLineColLoc(StringAttr(match["text"]), *numbers)
        else:
            aliases[match["alias"]] = (
                NameLoc(StringAttr(match["text"]), *parts) if match["named"] else CallSiteLoc(*parts)
            )
        return True

    def resolve_operand(self, operand: Any, type: Any) -> Any:
        name = operand.operand_name
        if (values := self.ssa_values.get(name)) is None:
            self._first_uses.setdefault(name, operand.span.start)
        elif operand.index < len(values) and values[operand.index].type is type:
            return values[operand.index]
        return super().resolve_operand(operand, type)

    def _parse_alias_def(self) -> None:
        if self.pos in self._alias_ends:
            self._resume_from(self._alias_ends[self.pos])
        else:
            super()._parse_alias_def()  # type: ignore[no-untyped-call]

    def position(self, offset: int) -> Position:
        start, line = self._counted if self._counted[0] <= offset else (0, self._first_line)
        self._counted = (offset, line + self._text.count("\n", start, offset))
        return Position(self._file.data, self._counted[1], offset - self._text.rfind("\n", 0, offset))

    def _descend(self) -> None:
        self._depth += 1
        if self._depth > MAX_NESTING:
            self.raise_error(f"this is nested more than {MAX_NESTING} deep")

    def parse_optional_region(self, arguments: Sequence[Parser.Argument] | None = None) -> Region | None:
        outer = len(self.ssa_values)
        self._descend()
        region = super().parse_optional_region(arguments)
        self._depth -= 1
        while len(self.ssa_values) > outer:
            self.ssa_values.popitem()
        return region

    def _parse_block(self) -> Block:
        """Parses a block. xDSL would miss a second definition of one that was first used ahead of itself."""
        name = self._current_token.text[1:]
        if name in self.blocks and name not in self.forward_block_references:
            self.raise_error(f"redefinition of block ^{name}")
        return super()._parse_block()

    def parse_optional_attribute(self) -> Any:
        self._descend()
        attribute = super().parse_optional_attribute()
        self._depth -= 1
        return attribute

    def parse_operation(self) -> Operation:
        results = _RESULTS.match(self._text, self.pos)
        assert results is not None
        if self._alias_ends:
            return super().parse_operation()
        _, line, column = self.position(results.end())
        op = super().parse_operation()
        if isinstance(op.location, UnknownLoc):
            op.location = FileLineColLoc(self._file, IntAttr(line), IntAttr(column))
        return op

    def _parse_generic_operation(self, op_type: type[Operation]) -> Operation:
        """Parses an op's generic form, in which properties may be written among the attributes."""
        op = super()._parse_generic_operation(op_type)
        if spec := SPECS.get(op.name):
            for name in [name for name in op.attributes if name in spec.properties or name == "operandSegmentSizes"]:
                op.properties[name] = op.attributes.pop(name)
            if spec.adapt:
                spec.adapt(op)
            if op.name == "arith.constant" and "value" in op.properties:
                op.properties["value"] = arith.compact(op.properties["value"])
        return op

    def parse_optional_type(self) -> Any:
        """Parses a type. A kernel repeats a few simple ones thousands of times, so those are read only once."""
        simple = _SIMPLE_TYPE.match(self._text, self.pos)
        if simple is None:
            return self._parse_type()
        if (type := self._types.get(simple[0])) is None:
            type = self._types[simple[0]] = self._parse_type()
        else:
            self._resume_from(simple.end())
        return type

    def parse_optional_location(self) -> Any:
        alias = _NEXT_LOCATION.match(self._text, self.pos)
        if alias and isinstance(location := self.attribute_aliases.get(alias[1]), _LOCATIONS):
            self._resume_from(alias.end())
            return location
        return super().parse_optional_location()

    def _parse_type(self) -> Any:
        self._descend()
        type: Any
        if self._current_token.text == "<":  # A type that can only be a pointer is written without its name.
            kind = ptr.PointerType if self._text.startswith("<#", self.pos) else tt.PointerType
            type = kind.new(kind.parse_parameters(self))
        else:
            type = super().parse_optional_type()
        self._depth -= 1
        return None if type is None else types.intern(type)

    def parse_optional_str_literal(self) -> str | None:
        """Parses a string. MLIR escapes each byte of a non-ASCII character, which xDSL takes for a literal of bytes."""
        literal = self.parse_optional_bytes_literal()
        return super().parse_optional_str_literal() if literal is None else literal.decode(errors="replace")

    def _parse_builtin_dense_resource_attr(self) -> Any:
        start = self.pos
        with self.in_angle_brackets():
            name = self.parse_optional_str_literal() or self.parse_identifier()
        self.parse_punctuation(":")
        type = self.parse_type()
        if name == ELIDED:
            return Resource(Blob(name, type, b""))
        if name not in self._contents:
            self.raise_error(f"the file has no hex bytes for the resource {name}", start)
        if not types.is_tensor(type) or len(self._contents[name]) != types.count(type) * types.size(type):
            self.raise_error(f"the resource {name} has {len(self._contents[name])} bytes, which is not a {type}", start)
        return Resource(Blob(name, type, self._contents[name]))

    def parse_comma_separated_list(self, delimiter: Any, parse: Any, context_msg: str = "") -> list[Any]:
        """Parses a list. After an arrow, a single type needs no parentheses, which xDSL's `scf` ops do not know."""
        is_bare = delimiter is self.Delimiter.PAREN and self._current_token.text != "("
        if is_bare and self._text[max(self.pos - 256, 0) : self.pos].rstrip().endswith("->"):
            return [parse()]
        return super().parse_comma_separated_list(delimiter, parse, context_msg)

    def _parse_tensor_literal_element(self) -> Any:
        element = super()._parse_tensor_literal_element()
        return _Element(element.is_negative, element.value, element.span)

    def parse_table_op(self, cls: type[Operation]) -> Operation:
        return syntax.parse_op(self, cls.name)

    def _get_op_by_name(self, name: str) -> type[Operation]:
        for full in (name, f"func.{name}", f"builtin.{name}"):
            if spec := SPECS.get(full):
                return spec.cls
        start = self._text.rfind(name, 0, self.pos)
        is_generic = self._text[start - 1] == '"'
        if is_generic and self.ctx.allow_unregistered:
            return _unregistered_op(name)
        hint = "; --allow-unregistered-dialect passes it through" if is_generic else ""
        self.raise_error(f"the operation {name} is not supported{hint}", max(start - is_generic, 0))

    def blame(self, offset: int) -> Position:
        """Returns where the text at `offset` came from: the location that follows it, or else its own position."""
        alias = _NEXT_LOCATION.search(self._text, offset)
        stack = call_stack(self.attribute_aliases.get(alias[1], UnknownLoc())) if alias else []
        return next((place for place in stack if place.file == stack[-1].file), self.position(offset))


def _position(text: str, offset: int, file: str, first_line: int) -> Position:
    return Position(file, first_line + text.count("\n", 0, offset), offset - text.rfind("\n", 0, offset))


@default_modes()
def parse(
    text: str,
    file: str = "<text>",
    *,
    first_line: int = 1,
    unregistered: bool = False,
    generated: bool = False,
    contents: Mapping[str, bytes] = {},
) -> ModuleOp:
    """Parses a module. An error in `generated` text is reported at the source line that its locations name.

    `contents` has the bytes that `resources.lift` took out of the text.
    """
    parser = None
    for match in _QUOTED.finditer(text):  # xDSL takes exponential time to find that a string is malformed.
        if match[1] == "":
            place = _position(text, match.start(), file, first_line)
            raise Error(located(place, "this string has no closing quote, or an unknown escape"))
    try:
        parser = _Parser(text, file, first_line, unregistered, contents)
        return parser.read()
    except ParseError as error:
        offset, message = error.span.start, error.msg
    except (
        DiagnosticException,
        NotImplementedError,
        ArithmeticError,
        ValueError,
        RecursionError,
        MemoryError,
    ) as error:
        offset = parser.pos if parser else 0  # xDSL checks some attributes only as it constructs them.
        message = (
            "this is nested too deeply" if isinstance(error, RecursionError) else str(error) or "this is too large"
        )
    if parser is None:
        place = _position(text, offset, file, first_line)
    else:
        place = parser.blame(offset) if generated else parser.position(offset)
    raise Error(located(place, message[:1].lower() + message[1:]))
