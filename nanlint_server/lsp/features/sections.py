"""The parts of a graph's body that its module headings mark."""

from collections import defaultdict
from dataclasses import dataclass, field

from nanlint_server import limits
from nanlint_server.formats.onnx_text.headings import is_within
from nanlint_server.ir.graph import Graph
from nanlint_server.ir.source import Span, line_start
from nanlint_server.lsp.features.view import View, absolute_span


@dataclass
class Section:
    module: str
    title: Span
    span: Span  # from its heading to its last statement
    inner: list["Section"] = field(default_factory=list)


def sections(view: View) -> dict[Graph, list[Section]]:
    """A heading reaches to the next one that names no part of its module."""
    text = view.parsed.text
    outermost: dict[Graph, list[Section]] = defaultdict(list)
    still_open: dict[Graph, list[Section]] = defaultdict(list)

    def trimmed(start: int, end: int) -> Span:
        while end > start and text[end - 1].isspace():
            end -= 1
        return Span(start, end)

    for module, title in view.parsed.syntax.headings(view.parsed):
        place = view.place_at(title.start)
        body = place and absolute_span(place, place.graph.body_span)
        if not place or not body or title.start < body.start:
            continue
        start, around = line_start(text, title.start), still_open[place.graph]
        while around and not _holds(around, module):
            ended = around.pop()
            ended.span = trimmed(ended.span.start, start)
        section = Section(module, title, trimmed(start, max(body.end - 1, title.end)))
        (around[-1].inner if around else outermost[place.graph]).append(section)
        around.append(section)
    return outermost


def _holds(around: list[Section], module: str) -> bool:
    """A module's heading comes again where its own ops go on. That section holds no others."""
    last = around[-1]
    goes_on = len(around) > 1 and around[-2].module == last.module
    return not goes_on and len(around) < limits.NESTING and is_within(module, last.module)
