"""MLIR text in and out."""

import re
from functools import cache
from io import StringIO
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import Builtin, FileLineColLoc, IntAttr, StringAttr, UnknownLoc
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import ParseError

from lowtide.dialects import syntax, tt, types
from lowtide.dialects.core import ModuleOp, Operation, call_stack
from lowtide.dialects.properties import ATTRIBUTES
from lowtide.dialects.spec import SPECS
from lowtide.errors import Error, Position, located

_LOCATION_ALIAS = re.compile(r"^#\w+ = loc\(.*$", re.MULTILINE)
_NEXT_LOCATION = re.compile(r"loc\((#\w+)\)")


@cache
def _context() -> Context:
    context = Context()
    context.load_dialect(Builtin)
    for name, spec in SPECS.items():
        if not name.startswith("builtin."):
            context.load_op(spec.cls)
    for attribute in ATTRIBUTES:
        context.load_attr_or_type(attribute)
    return context


class _Parser(Parser):
    """Adds the table's syntax, a location for every op, and location aliases that are defined after their use."""

    def __init__(self, text: str, file: str) -> None:
        super().__init__(_context(), text, file)
        self._text, self._file = text, StringAttr(file)
        self._counted = (0, 1)
        self._alias_ends: dict[int, int] = {}
        for match in _LOCATION_ALIAS.finditer(text):
            self._resume_from(match.start())
            super()._parse_alias_def()  # type: ignore[no-untyped-call]
            self._alias_ends[match.start()] = match.end()
        self._resume_from(0)

    def _parse_alias_def(self) -> None:
        if self.pos in self._alias_ends:
            self._resume_from(self._alias_ends[self.pos])
        else:
            super()._parse_alias_def()  # type: ignore[no-untyped-call]

    def _position(self, offset: int) -> Position:
        start, line = self._counted if self._counted[0] <= offset else (0, 1)
        self._counted = (offset, line + self._text.count("\n", start, offset))
        return Position(self._file.data, self._counted[1], offset - self._text.rfind("\n", 0, offset))

    def parse_operation(self) -> Operation:
        _, line, column = self._position(self.pos)
        op = super().parse_operation()
        if isinstance(op.location, UnknownLoc) and not self._alias_ends:
            op.location = FileLineColLoc(self._file, IntAttr(line), IntAttr(column))
        return op

    def parse_optional_type(self) -> Any:
        if self._current_token.text == "<":  # Triton leaves out the `!tt.ptr` of a type that can only be a pointer.
            return types.intern(tt.PointerType.new(tt.PointerType.parse_parameters(self)))
        type = super().parse_optional_type()
        return None if type is None else types.intern(type)

    def parse_optional_str_literal(self) -> str | None:
        """MLIR escapes each byte of a non-ASCII character, which xDSL takes for a literal of another kind."""
        literal = self.parse_optional_bytes_literal()
        return super().parse_optional_str_literal() if literal is None else literal.decode(errors="replace")

    def parse_table_op(self, cls: type[Operation]) -> Operation:
        return syntax.parse_op(self, cls.name)

    def _get_op_by_name(self, name: str) -> type[Operation]:
        found = self.ctx.get_optional_op(name, dialect_stack=self._parser_state.dialect_stack)
        if found is None:
            raise Error(located(self.blame(self.pos - 1), f"the operation {name} is not supported"))
        return found

    def blame(self, offset: int) -> Position:
        """Where the text at `offset` came from: the location that follows it, or else the text itself."""
        alias = _NEXT_LOCATION.search(self._text, offset)
        stack = call_stack(self.attribute_aliases.get(alias[1], UnknownLoc())) if alias else []
        return next((place for place in stack if place.file == stack[-1].file), self._position(offset))


class _Printer(Printer):
    def print_table_op(self, op: Operation) -> None:
        syntax.print_op(self, op)


def parse(text: str, file: str = "<text>") -> ModuleOp:
    parser = _Parser(text, file)
    try:
        return parser.parse_module()
    except ParseError as error:
        raise Error(located(parser.blame(error.span.start), error.msg)) from None


def show(op: Operation, *, generic: bool = False, locations: bool = False) -> str:
    stream = StringIO()
    _Printer(stream=stream, print_generic_format=generic, print_debuginfo=locations).print_op(op)
    return stream.getvalue()
