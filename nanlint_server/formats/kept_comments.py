"""Carries the comments that were typed into a binary's text through a save, in the model's metadata."""

import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from nanlint_server.errors import NanlintError
from nanlint_server.formats.details import place_of, restored
from nanlint_server.formats.onnx_text.cursor import SPACE, STRING_OR_COMMENT
from nanlint_server.formats.onnx_text.details_block import Place
from nanlint_server.formats.onnx_text.headings import MARK, possible_titles
from nanlint_server.formats.onnx_text.syntax import ONNX_TEXT
from nanlint_server.formats.syntax import Parsed
from nanlint_server.ir.graph import Block, Model, Value, graphs_of
from nanlint_server.ir.source import Span, TextEdit, apply_edits, line_end, line_start

KEY, VERSION = "nanlint.comments", 1

_GAP = re.compile(rf"{SPACE},?{SPACE}")


class KeptComment(NamedTuple):
    text: str
    side: str = "above"  # or `behind` or `below` its statement
    place: Place = ()  # of the statement, in original names and with its kind first; empty at the file's top


def comments_in(parsed: Parsed) -> list[KeptComment]:
    """One that stands by no statement goes to the top. Headings are left out, since they are made afresh."""
    text, model = parsed.text, restored(parsed.models[0], parsed)
    headings = {MARK + title for placed in graphs_of(model) for title in possible_titles(placed.graph.nodes)}
    typed = [
        found
        for found in STRING_OR_COMMENT.finditer(text)
        if found[1]
        and found[1].rstrip() not in headings
        and not (parsed.details and found.start() >= parsed.end and parsed.details.owns(found[1]))
    ]
    statements = list(_statements(parsed, model)) if typed else []
    by_start = sorted((span.start, place) for span, place in statements)
    by_end = sorted((span.end, place) for span, place in statements)

    def anchor(comment: Span) -> tuple[str, Place]:
        line, index = line_start(text, comment.start), bisect_left(by_start, (comment.start,))
        is_alone = not text[line : comment.start].strip()
        if not is_alone and index and by_start[index - 1][0] >= line:
            return "behind", by_start[index - 1][1]
        if is_alone and index < len(by_start) and _GAP.fullmatch(text, comment.end, by_start[index][0]):
            return "above", by_start[index][1]
        index = bisect_left(by_end, (comment.start + 1,))
        if index and _GAP.fullmatch(text, by_end[index - 1][0], comment.start):
            return "below" if is_alone else "behind", by_end[index - 1][1]
        return "above", ()

    return [KeptComment(each[1].rstrip().replace("\0", ""), *anchor(Span(*each.span()))) for each in typed]


def with_comments(text: str, comments: Sequence[KeptComment]) -> str:
    """A comment whose statement is gone goes to the top."""
    spans: dict[Place, Span] = {}
    strings: list[int] = []  # the start and the end of each
    if any(each.place for each in comments):
        parsed = ONNX_TEXT.parse(text)
        spans = {place: span for span, place in _statements(parsed, restored(parsed.models[0], parsed))}
        strings = [at for found in STRING_OR_COMMENT.finditer(text) if not found[1] for at in found.span()]

    def is_in_string(at: int) -> bool:
        return bisect_left(strings, at) % 2 == bisect_right(strings, at) % 2 == 1

    edits = []
    for comment, side, place in comments:
        at, written = _insertion(text, spans[place], side, comment) if place in spans else (0, f"{comment}\n")
        edits.append(
            TextEdit(Span(0, 0), f"{comment}\n") if is_in_string(at) else TextEdit(Span(at, at), written)
        )
    return apply_edits(text, edits)


def _insertion(text: str, statement: Span, side: str, comment: str) -> tuple[int, str]:
    if side == "behind":
        return line_end(text, statement.start), f"  {comment}"
    line = line_start(text, statement.start)
    before = text[line : statement.start]
    indent = " " * (len(before) - len(before.lstrip()))
    return line if side == "above" else line_end(text, statement.end) + 1, f"{indent}{comment}\n"


def _statements(parsed: Parsed, model: Model) -> Iterator[tuple[Span, Place]]:
    for placed in graphs_of(model):
        graph, scope = placed.graph, place_of(placed)
        blocks: dict[str, Block[Any]] = {
            "input": graph.inputs,
            "output": graph.outputs,
            "type": graph.values,
            "node": graph.nodes,
        }
        for kind, block in blocks.items():
            for index, item in enumerate(block):
                start = block.start(index, placed.base) or 0
                span = Span(start, start + parsed.layout(item, start).length)
                is_weight = isinstance(item, Value) and item.tensor
                yield span, ("initializer" if is_weight else kind, *scope, item.value)


def stored(model: Model, comments: Sequence[KeptComment]) -> Model:
    if not comments:
        return model
    entry = KEY, json.dumps({"version": VERSION, "comments": comments})
    return _with_metadata(model, (*_other_metadata(model), entry))


def taken(model: Model) -> tuple[Model, list[KeptComment]]:
    """The model without its comments, and those. Raises NanlintError for an entry that it cannot read."""
    entry = dict(model.header.get("metadata_props", ())).get(KEY)
    if entry is None:
        return model, []
    try:
        fields = json.loads(entry)
        if fields["version"] != VERSION:
            raise NanlintError(
                f"its `{KEY}` metadata has version {fields['version']}; this nanlint reads version {VERSION}"
            )
        comments = [
            KeptComment(text, str(side), tuple(map(str, at))) for text, side, at in fields["comments"]
        ]
        # Nothing from the metadata may become part of the graph.
        if not all(re.fullmatch(r"#[^\r\n\0]*", each.text) and each.text.encode() for each in comments):
            raise ValueError
    except (ValueError, TypeError, KeyError, RecursionError):
        raise NanlintError(f"its `{KEY}` metadata is damaged") from None
    return _with_metadata(model, _other_metadata(model)), comments


def _other_metadata(model: Model) -> tuple[tuple[str, str], ...]:
    return tuple(pair for pair in model.header.get("metadata_props", ()) if pair[0] != KEY)


def _with_metadata(model: Model, pairs: tuple[tuple[str, str], ...]) -> Model:
    return replace(model, header={**model.header, "metadata_props": pairs})
