"""Folding of headers, lists, bodies and runs of comments."""

import re

from nanlint_server.lsp.features.view import View
from nanlint_server.lsp.text import Json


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
    mark = view.parsed.syntax.comment
    for run in re.finditer(rf"{mark}[^\n]*+(?:\n[ \t]*+{mark}[^\n]*+)*+", text.string):
        first, last = text.line_of(run.start()), text.line_of(run.end() - 1)
        first += bool(text.string[text.line(first).start : run.start()].strip())
        if last > first:
            found.append({"startLine": first, "endLine": last, "kind": "comment"})
    return found
