"""Tokens of ONNX text, read on demand from a position."""

import re
from collections.abc import Callable, Mapping
from typing import TypeVar

from nanlint_server.formats.syntax import Problem
from nanlint_server.ir.source import Span, TextEdit
from nanlint_server.ir.types import Tensor

SPACE = r"(?:[ \t\r\n\f\v]+|\#[^\n]*)*+"
WORD = r"[A-Za-z_][A-Za-z0-9_]*+"
STRING = r'"(?:[^"\\]++|\\[\s\S])*+"'
NUMBER = r"-?(?:[0-9]++(?:\.[0-9]*+)?(?:[eE][+-]?[0-9]++)?|(?i:infinity|inf|nan)(?![A-Za-z]))"

STRING_OR_COMMENT = re.compile(rf"{STRING}|(#[^\r\n]*)")

_SPACE = re.compile(r"[ \t\r\n\f\v]*+(?:(?!#)|" + SPACE + ")")  # the same, and quicker without a comment
_STARTS_SPACE = " \t\r\n\f\v#"
_WORD = re.compile(WORD)
_STRING = re.compile(STRING)
_NUMBER = re.compile(NUMBER)
_ANY_TOKEN = re.compile(rf'{WORD}|{NUMBER}|"[^"\n]{{0,60}}"|=>|[\s\S]')
_ESCAPE = re.compile(r"\\([\s\S])")

T = TypeVar("T")


class ParseError(Exception):
    def __init__(
        self,
        span: Span,
        message: str,
        hint: str = "",
        fix: tuple[str, TextEdit] | None = None,
        is_respelling: bool = False,
    ) -> None:
        super().__init__(message)
        self.problem = Problem("syntax", span, message, hint, fix=fix, is_respelling=is_respelling)


def unquote(token: str) -> str:
    if not token.startswith('"'):
        return token
    return _ESCAPE.sub(r"\1", token[1:-1]) if "\\" in token else token[1:-1]


def is_integer(token: str) -> bool:
    return token.lstrip("-").isdigit()


class Cursor:
    """`pos` rests on the next token, and `end` just after the last one read."""

    def __init__(self, text: str, pos: int = 0, held: Mapping[str, Tensor] = {}) -> None:
        self.text = text
        self.held = held  # as in `OnnxText`
        self.problems: list[Problem] = []
        # The latest string that ran over a line end: the likely cause of an error soon after it.
        self.long_string = -1
        self.move(pos)

    def move(self, end: int) -> None:
        self.end = self.pos = end
        if self.text[end : end + 1] in _STARTS_SPACE and (space := _SPACE.match(self.text, end)):
            self.pos = space.end()

    def peek(self) -> str:
        return self.text[self.pos : self.pos + 1]

    def peek_word(self) -> str:
        found = _WORD.match(self.text, self.pos)
        return found.group() if found else ""

    def take(self, symbol: str) -> bool:
        if not self.text.startswith(symbol, self.pos):
            return False
        self.move(self.pos + len(symbol))
        return True

    def expect(self, symbol: str, wanted: str = "") -> None:
        if not self.take(symbol):
            raise self.expected(wanted or f"`{symbol}`")

    def expected(self, wanted: str, hint: str = "") -> ParseError:
        token = _ANY_TOKEN.match(self.text, self.pos)
        if token and (self.end == 0 or "\n" not in self.text[self.end : self.pos]):
            return ParseError(Span(*token.span()), f"expected {wanted}, found `{token.group()[:60]}`", hint)
        # What is missing belongs at the end of the last line, not to the statement after it.
        place = "line" if token else "file"
        last = Span(max(self.end - 1, 0), self.end)
        return ParseError(last, f"expected {wanted} before the end of the {place}", hint)

    def unexpected_start(self, wanted: str, hint: str = "") -> ParseError:
        """An error on the token ahead, which starts nothing, even if it is first on its line."""
        if self.peek():
            self.end = self.pos
        return self.expected(wanted, hint)

    def word(self) -> str:
        word = self.peek_word()
        if word:
            self.move(self.pos + len(word))
        return word

    def string(self) -> str:
        found = _STRING.match(self.text, self.pos)
        if not found:
            raise unclosed_string(self.text, self.pos) if self.peek() == '"' else self.expected("a string")
        token = found.group()
        if "\n" in token:
            self.long_string = self.pos
        self.move(found.end())
        return unquote(token)

    def optional_name(self) -> str | None:
        return self.string() if self.peek() == '"' else self.word() or None

    def name(self, wanted: str = "a name") -> str:
        name = self.optional_name()
        if name is None:
            raise self.expected(wanted)
        return name

    def at_number(self) -> bool:
        return _NUMBER.match(self.text, self.pos) is not None

    def number(self) -> str:
        found = _NUMBER.match(self.text, self.pos)
        if not found:
            raise self.expected("a number")
        self.move(found.end())
        return found.group()

    def integer(self, wanted: str = "an integer") -> int:
        found = _NUMBER.match(self.text, self.pos)
        if not found or not is_integer(found.group()):
            raise self.expected(wanted)
        value = to_integer(found.group())
        if not -(2**63) <= value < 2**63:
            raise ParseError(Span(*found.span()), "this integer does not fit in 64 bits")
        self.move(found.end())
        return value

    def listed(self, item: Callable[[], T], closer: str, may_be_empty: bool = False) -> list[T]:
        """Items between commas, up to and including `closer`."""
        if may_be_empty and self.take(closer):
            return []
        items = [item()]
        while self.take(","):
            items.append(item())
        self.expect(closer, f"`,` or `{closer}`")
        return items


def to_integer(token: str) -> int:
    """Longer numbers are cut to a size that fits no type, since Python refuses to convert them."""
    if len(token) < 25:
        return int(token)
    return int(token.lstrip("-0")[:25] or "0") * (-1 if token[0] == "-" else 1)


def unclosed_string(text: str, quote: int) -> ParseError:
    line_end = text.find("\n", quote, quote + 80)
    end = line_end if line_end >= 0 else min(len(text), quote + 80)
    return ParseError(Span(quote, quote + len(text[quote:end].rstrip())), 'this string has no closing `"`')
