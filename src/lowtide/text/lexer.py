"""Finds the commonest tokens with one regular expression, and leaves the others to xDSL's lexer."""

import re
from dataclasses import dataclass

from xdsl.utils.lexer import Span, Token
from xdsl.utils.mlir_lexer import MLIRLexer, MLIRToken, MLIRTokenKind

_COMMON = re.compile(
    r"\s*+(?:([a-zA-Z_][\w$.]*)|([%#!](?:[0-9]+|[a-zA-Z$._][\w$.-]*))|([:,()}\[\]<>=]|->)|([0-9]++(?![.x])))", re.ASCII
)
_NAMES = {"%": MLIRTokenKind.PERCENT_IDENT, "#": MLIRTokenKind.HASH_IDENT, "!": MLIRTokenKind.EXCLAMATION_IDENT}
_PUNCTUATION = {text: MLIRTokenKind(text) for text in (*":,()}[]<>=", "->")}
_WORD, _INTEGER = MLIRTokenKind.BARE_IDENT, MLIRTokenKind.INTEGER_LIT


@dataclass(repr=False)
class _Token(Token[MLIRTokenKind, str]):
    """Keeps its text, which the parser asks for several times and xDSL would cut from the input each time."""

    text: str = ""


class Lexer(MLIRLexer):
    def lex(self) -> MLIRToken:
        match = _COMMON.match(self.input.content, self.pos)
        if match is None:
            return super().lex()
        group = match.lastindex or 0
        text, self.pos = match[group], match.end()
        kind = _WORD if group == 1 else _NAMES[text[0]] if group == 2 else _PUNCTUATION.get(text, _INTEGER)
        return _Token(kind, Span(match.start(group), self.pos, self.input), text)
