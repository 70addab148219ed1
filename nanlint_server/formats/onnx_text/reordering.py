"""Moves statements into another order. Each takes its comments along, and all others stay as they are."""

import re
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from nanlint_server.formats.onnx_text.edits import STATEMENT_SETTING
from nanlint_server.formats.onnx_text.headings import MARK
from nanlint_server.formats.syntax import Parsed
from nanlint_server.ir.graph import Graph
from nanlint_server.ir.order import staying
from nanlint_server.ir.source import Span, TextEdit, joined, line_above, line_end, line_end_of, line_start

_REST_OF_LINE = re.compile(r"[ \t]*(?:#[^\r\n]*)?(?:\r\n?|\n)")
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)")
_BLANKS = re.compile(r"[ \t]*")


class _Written(NamedTuple):
    """Where one statement stands."""

    span: Span
    above: int | None  # the start of its line and of its comments above; None unless it begins the line
    below: int | None  # the start of the next line; None unless it ends its own

    @property
    def lines(self) -> Span | None:
        return None if self.above is None or self.below is None else Span(self.above, self.below)


class _Body:
    def __init__(self, parsed: Parsed, graph: Graph, base: int) -> None:
        self.parsed, self.text, self.graph, self.base = parsed, parsed.text, graph, base

    def span(self, index: int) -> Span:
        start = self.base + self.graph.nodes.starts[index]
        return Span(start, start + self.parsed.layout(self.graph.nodes[index], start).length)

    def written(self, index: int) -> _Written:
        span = self.span(index)
        rest, first = _REST_OF_LINE.match(self.text, span.end), line_start(self.text, span.start)
        above = None if self.text[first : span.start].strip() else self.comments_start(index, first)
        return _Written(span, above, rest.end() if rest else None)

    def comments_start(self, index: int, first: int) -> int:
        """A blank line ends a statement's comments, and so does a heading. A setting holds across both."""
        opening = self.base + self.graph.body_span.start if self.graph.body_span else first
        gap = list(_LINE.finditer(self.text, self.span(index - 1).end if index else opening, first))[1:]
        attached = True
        for line in reversed(gap):
            is_comment = bool(line[0].strip()) and not line[0].lstrip().startswith(MARK)
            attached = is_comment if attached else bool(STATEMENT_SETTING.search(line[0]))
            first = line.start() if attached else first
        return first

    def shares_a_setting(self, place: _Written) -> bool:
        """Whether a setting may cover both this statement and another on its line."""
        if place.lines:
            return False
        start = line_start(self.text, place.span.start)
        while start and self.text[(above := line_above(self.text, start)) : start].strip()[:1] in ("", "#"):
            start = above
        return bool(STATEMENT_SETTING.search(self.text, start, line_end(self.text, place.span.end)))

    def removal(self, place: _Written) -> Span:
        if place.lines:
            return place.lines
        blanks = _BLANKS.match(self.text, place.span.end)
        return Span(place.span.start, blanks.end() if blanks else place.span.end)

    def insertion(self, moved: list[_Written], anchor: _Written, is_after: bool) -> TextEdit:
        text, newline = self.text, line_end_of(self.text)
        blanks = _BLANKS.match(text, line_start(text, anchor.span.start))
        indent = blanks[0] if blanks else ""
        lines = "".join(
            text[slice(*each.lines)] if each.lines else indent + text[slice(*each.span)] + newline
            for each in moved
        )
        if (at := anchor.below if is_after else anchor.above) is not None:
            return TextEdit(Span(at, at), lines)
        at = anchor.span.end if is_after else anchor.span.start
        if any(each.lines for each in moved):
            return TextEdit(Span(at, at), newline + lines + indent)
        inline = " ".join(text[slice(*each.span)] for each in moved)
        return TextEdit(Span(at, at), f" {inline}" if is_after else f"{inline} ")


def reordering(parsed: Parsed, graph: Graph, base: int, order: Sequence[int]) -> TextEdit | None:
    """None where statements share a line with an `ignore` or `keep`, whose meaning a move would change."""
    body, stays = _Body(parsed, graph, base), staying(order)
    groups = [list(group) for _, group in groupby(order, stays.__contains__)]
    edits = []
    for number, group in enumerate(groups):
        if group[0] in stays:
            continue
        is_last = number + 1 == len(groups)
        anchor = body.written(groups[number - 1][-1] if is_last else groups[number + 1][0])
        moved = [body.written(index) for index in group]
        if any(map(body.shares_a_setting, (anchor, *moved))):
            return None
        edits += [
            body.insertion(moved, anchor, is_last),
            *(TextEdit(body.removal(each), "") for each in moved),
        ]
    return joined(parsed.text, edits)
