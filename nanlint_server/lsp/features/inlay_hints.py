"""Inlay hints. The language says what they show."""

from nanlint_server.ir.graph import graphs_of
from nanlint_server.ir.source import Span
from nanlint_server.lsp.features.view import View
from nanlint_server.lsp.text import Json
from nanlint_server.words import plain

_LONGEST_LABEL = 60


def inlay_hints(view: View, span: Span) -> list[Json]:
    found = [
        (offset, label)
        for model in view.parsed.models
        for place in graphs_of(model)
        for offset, label in view.language.inlay_hints(view, place, span)
        if span.start <= offset <= span.end
    ]
    # Those at one place stay in the order of the results.
    found.sort(key=lambda hint: hint[0])
    positions = view.text.positions([offset for offset, _ in found])
    style = view.language.inlay_hint_style
    return [
        {"position": position, "label": _cut(plain(label)), **style}
        for position, (_, label) in zip(positions, found, strict=True)
    ]


def _cut(label: str) -> str:
    return label if len(label) <= _LONGEST_LABEL else label[: _LONGEST_LABEL - 1] + "…"
