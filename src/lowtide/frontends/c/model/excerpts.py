"""Quotes the expression at a place in the source, for remarks.

clang places a load or a call at a name, and an assignment or other arithmetic at its operator:

    sum += w[k]->data[i] * 2;
        ^        ^
        |        `w[k]->data[i]`
        `sum += w[k]->data[i] * 2`
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from lowtide.errors import Position

LONGEST = 60
_TOKEN = re.compile(rb'"(?:\\.|[^"\\])*"|[\w\x80-\xff]+|->|::|\+\+|--|[-+*/%&|^<>=!]=|&&|\|\||\S')
_OPENING, _CLOSING, _MEMBER = (b"(", b"["), (b")", b"]"), (b".", b"->", b"::")
_HEADS = (b"if", b"for", b"while", b"switch", b"else", b"do", b"return")


def quote(place: Position | None) -> str:
    """Returns the expression at a place and its line, or as much of that as is known."""
    if place is None or not place.line:
        return "an expression in it"
    path, text = Path(place.file), ""
    with suppress(OSError, IndexError):
        if path.is_file():
            text = _expression(path.read_bytes().splitlines()[place.line - 1], place.column - 1)
    text = text if len(text) <= LONGEST else text[: LONGEST - 3] + "..."
    return f"{f'`{text}`' if text and text.isprintable() else 'the expression'} at {path.name}:{place.line}"


def _expression(line: bytes, column: int) -> str:
    matches = list(_TOKEN.finditer(line))
    tokens, at = [each[0] for each in matches], sum(each.end() <= column for each in matches)
    is_unary = tokens[at] in (b"*", b"&") and not (at and _ends_operand(tokens, at - 1))
    is_operand = (_is_name(tokens[at]) and tokens[at] != b"return") or tokens[at] == b"(" or is_unary
    first, last = _operand(tokens, at) if is_operand else _operation(tokens, at)
    return " ".join(line[matches[first].start() : matches[last].end()].decode(errors="replace").split())


def _is_name(token: bytes) -> bool:
    return token[:1].isalnum() or token[:1] == b"_" or not token.isascii()


def _partner(tokens: Sequence[bytes], at: int) -> int:
    """Returns the place of the matching bracket, or the end of the line. Any other token matches itself."""
    step, depth = 1 if tokens[at] in _OPENING else -1, 0
    while (depth := depth + (tokens[at] in _OPENING) - (tokens[at] in _CLOSING)) and 0 <= at + step < len(tokens):
        at += step
    return at


def _ends_operand(tokens: Sequence[bytes], at: int) -> bool:
    if tokens[at] in _CLOSING:
        return tokens[_partner(tokens, at) - 1] not in _HEADS
    return _is_name(tokens[at]) and tokens[at] not in _HEADS


def _operand(tokens: Sequence[bytes], at: int) -> tuple[int, int]:
    """Returns the ends of a name with its subscripts, members and arguments."""
    first = last = at
    while first > 1 and (tokens[first - 1] in _MEMBER or (first < at and tokens[first] in (*_OPENING, *_MEMBER))):
        if tokens[first - 1] not in _MEMBER and not _ends_operand(tokens, first - 1):
            break
        first = _partner(tokens, first - 1)
    while tokens[last] in (b"*", b"&", b"++", b"--") and last + 1 < len(tokens):
        last += 1
    last = _partner(tokens, last)
    if tokens[last] == b")" and tokens[last + 1 : last + 2] and _is_name(tokens[last + 1]):  # That was a cast.
        last += 1
    while last + 1 < len(tokens) and (
        tokens[last + 1] in (*_OPENING, *_MEMBER, b"++", b"--") or tokens[last] in _MEMBER
    ):
        last = _partner(tokens, last + 1)
    return first, last


def _operation(tokens: Sequence[bytes], at: int) -> tuple[int, int]:
    """Returns the ends of the whole statement, argument or subscript that an operator is in."""
    first, last, ends = at, at, (b";", b",", b"{", b"}")
    while first and tokens[first - 1] not in (*ends, *_OPENING, *_HEADS):
        if tokens[first - 1] in _CLOSING and not _ends_operand(tokens, first - 1):
            break
        first = _partner(tokens, first - 1)
    while last + 1 < len(tokens) and tokens[last + 1] not in (*ends, *_CLOSING):
        last = _partner(tokens, last + 1)
    return first, last
