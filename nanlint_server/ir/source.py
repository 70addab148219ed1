"""Positions in text. An offset counts characters from 0."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

# Not str.splitlines: it also breaks at form feed and U+2028, and editors do not.
LINE_BREAK = re.compile(r"\r\n?|\n")


class Span(NamedTuple):
    start: int
    end: int

    def shifted(self, by: int) -> "Span":
        return tuple.__new__(Span, (self[0] + by, self[1] + by))  # half the time of `Span(...)`


class TextEdit(NamedTuple):
    span: Span
    text: str


class AttributeLayout(NamedTuple):
    name: str
    name_span: Span
    value_span: Span


class Layout(NamedTuple):
    """Where the parts of one statement are, counted from its start."""

    length: int
    outputs: tuple[Span, ...] = ()  # for a declared value, its name
    op: Span | None = None
    inputs: tuple[Span, ...] = ()
    operands: Span | None = None  # the operand list, brackets included
    attributes: tuple[AttributeLayout, ...] = ()
    type: Span | None = None
    data: Span | None = None  # a literal's elements, brackets included


class Lines:
    """Converts between offsets and lines, both counted from 0."""

    def __init__(self, text: str) -> None:
        self.text = text
        if "\r" in text and text.count("\r") != text.count("\r\n"):
            self.starts = [0, *(found.end() for found in LINE_BREAK.finditer(text))]
        else:
            self.starts = list(accumulate([len(line) + 1 for line in text.split("\n")], initial=0))
            self.starts.pop()

    def line_of(self, offset: int) -> int:
        return bisect_right(self.starts, offset) - 1

    def position(self, offset: int) -> tuple[int, int]:
        line = bisect_right(self.starts, offset) - 1
        return line, offset - self.starts[line]

    def span_of(self, line: int) -> Span:
        """A line without its line end."""
        start = self.starts[line]
        if line + 1 == len(self.starts):
            return Span(start, len(self.text))
        end = self.starts[line + 1]
        return Span(start, end - 2 if self.text.endswith("\r\n", start, end) else end - 1)


def line_end_of(text: str) -> str:
    """The line end that new lines in this text should use."""
    found = LINE_BREAK.search(text)
    return found.group() if found else "\n"


def apply_edits(text: str, edits: Iterable[TextEdit]) -> str:
    """Applies edits that do not overlap. Insertions at one place keep their order."""
    pieces = []
    done = 0
    for span, replacement in sorted(edits, key=lambda edit: edit.span):
        pieces += [text[done : span.start], replacement]
        done = span.end
    return "".join([*pieces, text[done:]])


def joined(text: str, edits: Sequence[TextEdit]) -> TextEdit:
    """One edit that does what these do."""
    whole = Span(min(edit.span.start for edit in edits), max(edit.span.end for edit in edits))
    inside = (TextEdit(span.shifted(-whole.start), new) for span, new in edits)
    return TextEdit(whole, apply_edits(text[whole.start : whole.end], inside))


def line_start(text: str, offset: int) -> int:
    start = text.rfind("\n", 0, offset) + 1
    return max(start, text.rfind("\r", start, offset) + 1)


def line_above(text: str, start: int) -> int:
    """The start of the line before the one that starts at `start`."""
    return line_start(text, start - 1 - text.endswith("\r\n", 0, start))


def line_end(text: str, offset: int) -> int:
    """Where the line ends, before its line break."""
    found = LINE_BREAK.search(text, offset)
    return found.start() if found else len(text)
