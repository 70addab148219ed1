"""One version of a document, and the protocol's positions in it.

The indexes are arrays that an edit patches, so no keystroke scans the text or a long line.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from lsprotocol.types import Position, Range
from numpy.typing import NDArray

from nanlint_server.ir.source import Span, TextEdit

Json = dict[str, Any]
Offsets = NDArray[np.intp]

# The code points from which a character takes one more unit.
_WIDER_FROM = {"utf-8": (0x80, 0x800, 0x10000), "utf-16": (0x10000,), "utf-32": ()}
_NONE: Offsets = np.empty(0, np.intp)


def _codes(text: str) -> NDArray[Any]:
    if text.isascii():
        return np.frombuffer(text.encode(), np.uint8)
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")


def _line_starts(text: str, start: int, end: int) -> Offsets:
    """The line starts from `start` to `end` inclusive. Only LF, CRLF and CR end a line."""
    first = max(start - 1, 0)
    piece = text[first : end + 1]
    codes = _codes(piece)
    ends = codes == 10
    if "\r" in piece:
        ends |= (codes == 13) & np.append(~ends[1:], True)
    return np.flatnonzero(ends[: end - first]) + first + 1


def _extra_units(text: str, encoding: str) -> Offsets:
    """A character's offset, once for each unit that it takes beyond the first."""
    if text.isascii():
        return _NONE
    codes = _codes(text)
    # These stand for single bytes that were not UTF-8.
    whole = (codes < 0xDC80) | (codes > 0xDCFF)
    wider = [np.flatnonzero((codes >= least) & whole) for least in _WIDER_FROM[encoding]]
    return np.sort(np.concatenate([_NONE, *wider]))


@dataclass(frozen=True, eq=False)
class Text:
    string: str
    encoding: str
    starts: Offsets
    extras: Offsets

    @classmethod
    def of(cls, string: str, encoding: str) -> "Text":
        starts = np.concatenate([[0], _line_starts(string, 0, len(string))])
        return cls(string, encoding, starts, _extra_units(string, encoding))

    def replaced(self, span: Span, new: str) -> "Text":
        start, end = span
        string = "".join((self.string[:start], new, self.string[end:]))
        growth = len(string) - len(self.string)
        before, after = self.starts.searchsorted((max(start, 1), end + 1))
        starts = self.starts[:before], _line_starts(string, start, end + growth), self.starts[after:] + growth
        before, after = self.extras.searchsorted(span)
        extras = self.extras[:before], _extra_units(new, self.encoding) + start, self.extras[after:] + growth
        return Text(string, self.encoding, np.concatenate(starts), np.concatenate(extras))

    def line_of(self, offset: int) -> int:
        return int(self.starts.searchsorted(offset, "right")) - 1

    def line(self, line: int) -> Span:
        """A line without its line end."""
        start = int(self.starts[line])
        if line + 1 == len(self.starts):
            return Span(start, len(self.string))
        end = int(self.starts[line + 1])
        return Span(start, end - 1 - self.string.endswith("\r\n", start, end))

    def offset(self, position: Position) -> int:
        """A position past the end of its line, or of the text, means that end."""
        line, column = position.line, position.character
        if line >= len(self.starts):
            return len(self.string)
        span = self.line(line)
        first, last = self.extras.searchsorted(span)
        extra_columns = self.extras[first:last] - span.start + np.arange(1, last - first + 1)
        return min(span.start + column - int(extra_columns.searchsorted(column, "right")), span.end)

    def span(self, where: Range) -> Span:
        return Span(*sorted((self.offset(where.start), self.offset(where.end))))

    def coordinates(self, offsets: Sequence[int]) -> list[int]:
        """The line and the column of each offset, in one flat list."""
        found = np.array(offsets, np.intp).clip(0, len(self.string))
        lines = self.starts.searchsorted(found, "right") - 1
        starts = self.starts[lines]
        columns = found - starts + self.extras.searchsorted(found) - self.extras.searchsorted(starts)
        flat: list[int] = np.stack([lines, columns], axis=1).ravel().tolist()
        return flat

    def positions(self, offsets: Sequence[int]) -> list[Json]:
        flat = iter(self.coordinates(offsets))
        return [{"line": line, "character": column} for line, column in zip(flat, flat, strict=True)]

    def ranges(self, spans: Sequence[Span]) -> list[Json]:
        ends = iter(self.positions([offset for span in spans for offset in span]))
        return [{"start": start, "end": end} for start, end in zip(ends, ends, strict=True)]

    def range(self, span: Span) -> Json:
        return self.ranges([span])[0]

    def edits(self, edits: Sequence[TextEdit]) -> list[Json]:
        ranges = self.ranges([edit.span for edit in edits])
        return [{"range": where, "newText": edit.text} for where, edit in zip(ranges, edits, strict=True)]
