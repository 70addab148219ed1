"""Source lines for a terminal: cut to fit, with an underline or as the lines that a fix changes."""

import os
from collections.abc import Iterator
from typing import Literal, NamedTuple, TextIO

from nanlint_server.ir.source import LINE_BREAK, Lines, Span, TextEdit, apply_edits
from nanlint_server.reports.terminal import printable, width_of

_CUT = "..."
_CONTEXT = 24  # cells kept before the marked part of a line that is cut


class Excerpt(NamedTuple):
    text: str
    indent: int  # cells before the marked part
    length: int  # cells in it


class ChangedLine(NamedTuple):
    sign: Literal["-", "+"]
    number: int  # counted from 1; an added line has the number of the line that it lands at
    text: str
    focus: int  # the first character that differs


def excerpt(line: str, marked: Span, room: int, stream: TextIO) -> Excerpt:
    """At most `room` cells of a line, which hold as much of the marked part as fits."""
    # A line may have a million characters, so only those that could be shown are measured.
    offset = max(marked.start - room, 0)
    window = line[offset : marked.start + room + 1]
    cells = ["    " if character == "\t" else printable(character, stream) for character in window]
    widths = [width_of(cell) for cell in cells]
    start, end = marked.start - offset, marked.end - offset

    first = 0
    if offset or sum(widths[:end]) + len(_CUT) * (marked.end < len(line)) > room:
        before = max(room - 2 * len(_CUT) - sum(widths[start : end + _CONTEXT]), _CONTEXT)
        if offset or sum(widths[:start]) > before + len(_CUT):
            first = start - _fitting(widths[:start][::-1], before)
    head = _CUT if first or offset else ""
    last = first + _fitting(widths[first:], room - len(head))
    tail = _CUT if offset + last < len(line) else ""
    if tail:
        last = first + _fitting(widths[first:], room - len(head) - len(tail))
    return Excerpt(
        head + "".join(cells[first:last]) + tail,
        len(head) + sum(widths[first:start]),
        max(sum(widths[start : min(end, last)]) + len(tail) * (end > last), 1),
    )


def _fitting(widths: list[int], room: int) -> int:
    for count, width in enumerate(widths):
        room -= width
        if room < 0:
            return count
    return len(widths)


def changed_lines(lines: Lines, edits: list[TextEdit]) -> Iterator[ChangedLine]:
    for cluster in _by_shared_lines(lines, edits):
        number = lines.line_of(cluster[0].span.start)
        start = lines.starts[number]
        source = lines.text[start : lines.span_of(lines.line_of(cluster[-1].span.end)).end]
        old = LINE_BREAK.split(source)
        new = LINE_BREAK.split(
            apply_edits(source, [TextEdit(span.shifted(-start), text) for span, text in cluster])
        )
        while old and new and old[-1] == new[-1]:
            del old[-1], new[-1]
        while old and new and old[0] == new[0]:
            del old[0], new[0]
            number += 1
        for index, text in enumerate(old, number + 1):
            yield ChangedLine("-", index, text, _first_difference(text, new))
        for index, text in enumerate(new, number + 1):
            yield ChangedLine("+", index, text, _first_difference(text, old))


def _by_shared_lines(lines: Lines, edits: list[TextEdit]) -> list[list[TextEdit]]:
    clusters: list[list[TextEdit]] = []
    for edit in sorted(edits, key=lambda edit: edit.span):
        if clusters and lines.line_of(edit.span.start) <= lines.line_of(clusters[-1][-1].span.end):
            clusters[-1].append(edit)
        else:
            clusters.append([edit])
    return clusters


def _first_difference(line: str, others: list[str]) -> int:
    shared = (os.path.commonprefix([line, other]) for other in (*others[:1], *others[-1:]))  # noqa: RUF071
    return max(map(len, shared), default=0)
