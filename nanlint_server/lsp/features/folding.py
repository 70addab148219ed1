"""Folding of headers, lists, bodies, modules and runs of comments."""

import re
from collections.abc import Iterable, Iterator

from nanlint_server.formats.onnx_text.headings import MARK
from nanlint_server.lsp.features.sections import Section, sections
from nanlint_server.lsp.features.view import View
from nanlint_server.lsp.text import Json

# Editors can close this kind as a file opens.
_OUT_OF_THE_WAY = "imports"
_LONG_LIST = 20


def folds(view: View) -> list[Json]:
    """A closing bracket on a line of its own stays in sight."""
    text = view.text
    ends: dict[int, int] = {}
    for span in view.language.folding_spans(view):
        first, last = text.line_of(span.start), text.line_of(span.end - 1)
        last -= not text.string[text.line(last).start : span.end - 1].strip()
        if last > first:
            ends.setdefault(first, last)
    found: list[Json] = [{"startLine": first, "endLine": last} for first, last in sorted(ends.items())]
    found += _modules(view, (each for listed in sections(view).values() for each in listed))
    if view.parsed.details:
        found = [*(_with_kind(view, fold) for fold in found), *_details(view)]
    comment = rf"(?<!#)(?!{MARK}){view.parsed.syntax.comment}[^\n]*+"
    for run in re.compile(rf"{comment}(?:\n[ \t]*+{comment})*+").finditer(text.string, 0, view.parsed.end):
        first, last = text.line_of(run.start()), text.line_of(run.end() - 1)
        first += bool(text.string[text.line(first).start : run.start()].strip())
        if last > first:
            found.append({"startLine": first, "endLine": last, "kind": "comment"})
    return found


def _modules(view: View, listed: Iterable[Section]) -> Iterator[Json]:
    for section in listed:
        first, last = map(view.text.line_of, section.span)
        if last > first:
            yield {"startLine": first, "endLine": last}
        yield from _modules(view, section.inner)


def _with_kind(view: View, fold: Json) -> Json:
    """In a converted model, hundreds of weights stand between its signature and its first node."""
    starts = view.parsed.models[0].graph.values.starts
    if len(starts) > _LONG_LIST and fold["startLine"] + 1 == view.text.line_of(starts[0]):
        return fold | {"kind": _OUT_OF_THE_WAY}
    return fold


def _details(view: View) -> Iterator[Json]:
    first, last = map(view.text.line_of, (view.parsed.end, len(view.text.string) - 1))
    if last > first:
        yield {"startLine": first, "endLine": last, "kind": _OUT_OF_THE_WAY}
