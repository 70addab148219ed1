"""The text between two fixes, which may need finishing: `.rlxmodel` numbers its statements anew.

Until then every value keeps its name, so that what a fix did can be checked, and fixes do not overlap.
"""

from collections.abc import Iterator, Sequence

from nanlint_server.formats.syntax import Parsed
from nanlint_server.ir.source import TextEdit, apply_edits


def finished(draft: Parsed) -> str:
    return apply_edits(draft.text, draft.syntax.finishing(draft))


def with_finishing(parsed: Parsed, edits: list[TextEdit]) -> list[TextEdit]:
    """The edits of one fix, and those that it makes necessary."""
    syntax = parsed.syntax.for_drafts(parsed)
    if syntax is parsed.syntax or not edits:
        return edits
    later = syntax.finishing(syntax.parse(apply_edits(parsed.text, edits), parsed))
    return list(_composed(sorted(edits, key=lambda edit: edit.span), sorted(later, reverse=True)))


def _composed(first: Sequence[TextEdit], later: list[TextEdit]) -> Iterator[TextEdit]:
    """`later`, the last first, edit what `first` give. Each lies wholly inside or outside a new text."""
    growth = 0
    for span, text in first:
        start, inside = span.start + growth, []
        while later and later[-1].span.start < start + len(text):
            place, new = later.pop()
            if place.start < start:
                yield TextEdit(place.shifted(-growth), new)
            else:
                inside.append(TextEdit(place.shifted(-start), new))
        yield TextEdit(span, apply_edits(text, inside))
        growth += len(text) - (span.end - span.start)
    yield from (TextEdit(place.shifted(-growth), new) for place, new in reversed(later))
