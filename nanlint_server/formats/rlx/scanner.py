"""A position in one line of RLX, and the errors that a statement can have."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

from nanlint_server.formats.syntax import Problem
from nanlint_server.ir.source import Span, TextEdit

_BLANKS = re.compile(r"[ \t]*")
_TOKEN = re.compile(r"[%?]?\w{1,24}|//|.", re.DOTALL)


class StatementError(Exception):
    """Ends the reading of one statement. Spans count from the statement's start."""

    def __init__(
        self,
        rule: str,
        span: Span,
        message: str,
        hint: str = "",
        fix: tuple[str, TextEdit] | None = None,
        is_respelling: bool = False,
    ) -> None:
        self.problem = Problem(rule, span, message, hint, fix=fix, is_respelling=is_respelling)


def not_one_of(
    rule: str, span: Span, word: str, choices: Iterable[str], what: str, meant: str = ""
) -> StatementError:
    """The error for a word that is not among `choices`, with the nearest as its fix. `span` is the word's."""
    by_lower = {choice.lower(): choice for choice in choices}
    message = f"`{word[:60]}` is not {what}"
    if close := get_close_matches(meant or word[:60].lower(), by_lower, n=1):
        near = by_lower[close[0]]
        fix = f"Change to `{near}`", TextEdit(span, near)
        is_respelling = close[0] == (meant or word.lower())
        return StatementError(rule, span, message, f"did you mean `{near}`?", fix, is_respelling)
    return StatementError(rule, span, message, f"use one of {', '.join(by_lower.values())}")


class Scanner:
    ending = "the line ends"

    def __init__(self, text: str) -> None:
        self.text = text
        self.at = 0

    def peek(self) -> str:
        """Skips blanks, and gives the next character, or "" at the end of the line."""
        character = self.text[self.at : self.at + 1]
        if character in (" ", "\t") and (blanks := _BLANKS.match(self.text, self.at)):
            self.at = blanks.end()
            return self.text[self.at : self.at + 1]
        return character

    def take(self, character: str) -> bool:
        found = self.peek() == character
        self.at += found
        return found

    def expect(self, character: str, what: str = "") -> None:
        if not self.take(character):
            raise self.expected(what or f"`{character}`")

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        self.peek()
        if found := pattern.match(self.text, self.at):
            self.at = found.end()
        return found

    def need(self, pattern: re.Pattern[str], what: str) -> re.Match[str]:
        if found := self.match(pattern):
            return found
        raise self.expected(what)

    def here(self) -> Span:
        """The next token, or the last character where there is none."""
        self.peek()
        token = _TOKEN.match(self.text, self.at)
        return Span(*token.span()) if token else Span(max(len(self.text) - 1, 0), len(self.text))

    def expected(self, what: str) -> StatementError:
        span = self.here()
        found = f"found `{self.text[span.start : span.end]}`" if self.peek() else f"but {self.ending}"
        hint = "a comment takes a whole line in RLX" if self.text.startswith("//", self.at) else ""
        return StatementError("syntax", span, f"expected {what}, {found}", hint)
