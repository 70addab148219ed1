"""What a click on a page leads to: a statement, with its line and what is known of it."""

import json
from collections.abc import Iterable
from functools import cache

import htpy as h
from markupsafe import Markup

from nanlint_server.formats.onnx_text.printer import print_node
from nanlint_server.formats.syntax import Parsed
from nanlint_server.ir.graph import Attribute, Attributes, Node, Site
from nanlint_server.ir.source import Span
from nanlint_server.ir.stack_traces import StackFrame
from nanlint_server.lint.sources import PythonSource, Sources
from nanlint_server.reports.pages.document import prose
from nanlint_server.reports.python_lines import (
    found_line,
    frame_words,
    line_text,
    place_text,
    shown_frames,
    shown_path,
)
from nanlint_server.words import plain

_LONGEST_CODE = 400
_SHOWN_ELEMENTS = 16
_LONGEST_WORDS = 600
_BEFORE_MARK = 240  # characters that stay in view before the marked part of a line that is cut


class Spots:
    """An element names its spot by number, and the script looks that up in the section around it."""

    def __init__(self) -> None:
        self._rows: list[tuple[str, list[str], str, int | None, str]] = []
        self._line_text = cache(line_text)

    def add(
        self, title: str, facts: Iterable[str], file: str = "", line: int | None = None, code: str = ""
    ) -> int:
        shown = [plain(cut(fact, _LONGEST_WORDS)) for fact in facts if fact]
        self._rows.append((plain(cut(title, _LONGEST_WORDS)), shown, file, line, plain(code)))
        return len(self._rows) - 1

    def at(self, file: str, sources: Sources, site: Site | None, title: str, facts: Iterable[str]) -> int:
        return self.on_line(file, sources, sources.parsed.line_number(site), site, title, facts)

    def on_line(
        self,
        file: str,
        sources: Sources,
        line: int | None,
        site: Site | None,
        title: str,
        facts: Iterable[str],
    ) -> int:
        """Without a line, the statement is spelt out instead."""
        if site and isinstance(site.item, Node):
            frames = shown_frames(sources.of_node(site.item))
            facts = [*facts, *(f"from {self._line_text(frame, file)}" for frame in frames)]
        if line is None:
            return self.add(title, facts, file, None, statement_text(site))
        parsed = sources.parsed
        start = site.start if site and parsed.line_number(site) == line else None
        start = parsed.lines.starts[line - 1] if start is None else start
        return self.add(title, facts, file, line, "".join(marked_line(parsed, Span(start, start))))

    def python_line(self, frame: StackFrame, model: str, *more: h.Node) -> h.Node:
        """A line of the exported program. An editor can open it, if it is in the workspace."""
        found = found_line(frame, model)
        place = place_text(frame, found)
        file = shown_path(found) if found else ""
        spot = self.add(f"In {frame.function}", [place] * (not found), file, found and found.line, frame.code)
        return h.div(".python")[
            h.p[h.code[plain(cut(place, _LONGEST_WORDS))], prose(frame_words(frame, found)), more],
            source_line(spot, found.line if found else frame.line, (plain(frame.code) or "…", "", "")),
        ]

    def python_source(self, source: PythonSource, model: str) -> h.Node:
        module = (
            [" in the module ", h.code[plain(cut(source.module, _LONGEST_WORDS))]] if source.module else None
        )
        lines = [self.python_line(frame, model) for frame in shown_frames(source)]
        return [h.p[h.b["Source:"], module], lines] if source else None

    def section(self, *content: h.Node) -> h.Node:
        """`content` must be built already, so that all its spots are here."""
        # No `<` is left, so nothing in it can end the script or start a comment.
        data = json.dumps(self._rows, separators=(",", ":")).replace("<", "\\u003c")
        table = h.script(type="application/json")[Markup(data)]
        return h.div(".has-spots")[content, table]


def link(spot: int, *content: h.Node) -> h.Node:
    return h.button(".link", data_spot=spot)[content]


def cut(text: str, longest: int) -> str:
    return text if len(text) <= longest else text[: longest - 1] + "…"


def statement_text(site: Site | None) -> str:
    """As ONNX text, but for subgraphs and weights."""
    if site is None or not isinstance(node := site.item, Node) or not node.op:
        return ""
    shown = Attributes(item for item in node.attributes.items if _is_small(item))
    return cut(print_node(node.replace(attributes=shown)), _LONGEST_CODE)


def _is_small(item: Attribute) -> bool:
    if item.kind == "tensor" and not item.ref:
        return item.value.size <= _SHOWN_ELEMENTS and not item.value.external
    return item.kind in ("int", "float", "string") or (
        item.kind in ("ints", "floats") and len(item.value or ()) <= _SHOWN_ELEMENTS
    )


def marked_line(parsed: Parsed, span: Span) -> tuple[str, str, str]:
    """The line where a span starts: before it, in it and after it. A long line is cut."""
    start, end = parsed.lines.span_of(parsed.lines.line_of(span.start))
    first = max(start, span.start - _BEFORE_MARK) if end - start > _LONGEST_CODE else start
    last = min(end, first + _LONGEST_CODE)
    low, high = min(span.start, last), min(span.end, last)
    before, marked, after = (
        parsed.text[a:b].replace("\t", " ") for a, b in ((first, low), (low, high), (high, last))
    )
    return "…" * (first > start) + before.lstrip(), marked, after + "…" * (last < end)


def source_line(spot: int, line: int | None, parts: tuple[str, str, str]) -> h.Node:
    before, marked, after = parts
    return h.button(".source", data_spot=spot)[
        h.span(".number")[line] if line else None, h.code[before, h.mark[marked] if marked else None, after]
    ]
