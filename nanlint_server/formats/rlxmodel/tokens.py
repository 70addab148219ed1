"""The tokens of `.rlxmodel`. Blanks, line ends and comments may stand between any two."""

import re
from collections.abc import Callable
from typing import cast

from nanlint_server.formats.rlx.scanner import Scanner, StatementError
from nanlint_server.ir.source import Span, TextEdit

GAP = r"(?:[ \t\r\n\f]++|//[^\r\n]*+)*+"
# What holds no token. A string ends with its line here, so that a missing quote does not hide the rest.
PROSE = r'"""(?s:.*?)"""|"(?:[^"\\\r\n]++|\\.)*+"?|//[^\r\n]*+'
SETTING = "nanlint:"
LABEL = re.compile(r"%[A-Za-z0-9_.]++")
# Before a second label, `=` gives a variable its next value.
STATEMENT_START = rf"{LABEL.pattern}{GAP}=(?!{GAP}%)"
# The reader goes by a position's number, and no graph is this long.
_POSITION = re.compile(r"%0*([0-9]{1,9})")
_gap = cast(Callable[[str, int], re.Match[str]], re.compile(GAP).match)


def keyword(*words: str) -> str:
    """Matches any of these words, but not as a part of a name or as a field."""
    return rf"(?<![\w%.@])(?:{'|'.join(words)})\b(?!{GAP}:)"


def after_gap(text: str, at: int) -> int:
    return _gap(text, at).end()


def name_of(label: str) -> str:
    """`%07` means `%7`."""
    found = _POSITION.fullmatch(label) if label[1] == "0" else None
    return "%" + found[1] if found else label


def position_of(name: str) -> int | None:
    """None for a label that is a name."""
    found = _POSITION.fullmatch(name)
    return int(found[1]) if found else None


def respelt(span: Span, message: str, text: str, title: str = "") -> StatementError:
    """A syntax error whose fix says the same thing as RLX wants it said."""
    fix = title or f"Change to `{text}`", TextEdit(span, text)
    return StatementError("syntax", span, message, fix=fix, is_respelling=True)


class FreeScanner(Scanner):
    """Only reading a token moves it, so `at` is always the end of the last one."""

    ending = "the statement ends"

    def __init__(self, text: str, at: int = 0) -> None:
        self.text, self.at = text, at

    @property
    def next(self) -> int:
        return _gap(self.text, self.at).end()

    def peek(self) -> str:
        at = _gap(self.text, self.at).end()
        return self.text[at : at + 1]

    def take(self, character: str) -> bool:
        at = _gap(self.text, self.at).end()
        if found := self.text.startswith(character, at):
            self.at = at + len(character)
        return found

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self.text, _gap(self.text, self.at).end()):
            self.at = found.end()
        return found

    def here(self) -> Span:
        self.at = self.next
        return super().here()
