"""Folding of headers, lists, bodies and runs of comments."""

import re
from collections.abc import Iterator

from nanlint_server.ir.graph import Site, graphs_of
from nanlint_server.ir.source import Span
from nanlint_server.lsp.features.view import View, placed
from nanlint_server.lsp.text import Json


def folds(view: View) -> list[Json]:
    """A closing bracket on a line of its own stays in sight."""
    text = view.text
    ends: dict[int, int] = {}
    for span in _brackets(view):
        first, last = text.line_of(span.start), text.line_of(span.end - 1)
        last -= not text.string[text.line(last).start : span.end - 1].strip()
        if last > first:
            ends.setdefault(first, last)
    found: list[Json] = [{"startLine": first, "endLine": last} for first, last in sorted(ends.items())]
    mark = view.parsed.syntax.comment
    for run in re.finditer(rf"{mark}[^\n]*+(?:\n[ \t]*+{mark}[^\n]*+)*+", text.string):
        first, last = text.line_of(run.start()), text.line_of(run.end() - 1)
        first += bool(text.string[text.line(first).start : run.start()].strip())
        if last > first:
            found.append({"startLine": first, "endLine": last, "kind": "comment"})
    return found


def _brackets(view: View) -> Iterator[Span]:
    """Headers, lists of values and bodies."""
    text = view.parsed.text
    for model in view.parsed.models:
        done = 0
        for place in graphs_of(model):
            graph = place.graph
            span, body = placed(place, graph.span), placed(place, graph.body_span)
            if not span or not body:
                continue
            yield body
            if view.is_rlx:
                continue
            if not place.parent:
                header = re.compile(r"^[ \t]*(<.*>)", re.S | re.M).search(text, done, span.start)
                yield from [Span(*header.span(1))] if header else []
                done = span.end
            for block, (opener, closer) in (
                (graph.inputs, "()"),
                (graph.outputs, "()"),
                (graph.values, "<>"),
            ):
                if block:
                    end = view.extent(Site(block[-1], block.start(len(block) - 1, place.base))).end
                    start = text.rfind(opener, span.start, block.start(0, place.base))
                    yield Span(max(start, span.start), max(text.find(closer, end, body.start) + 1, end))
