"""Carries the comments that were typed into a binary's text through a save, in the model's metadata."""

import json
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from nanlint_server.errors import NanlintError
from nanlint_server.formats.details import original_names
from nanlint_server.formats.onnx_text.cursor import STRING_OR_COMMENT
from nanlint_server.formats.onnx_text.headings import MARK
from nanlint_server.formats.onnx_text.syntax import ONNX_TEXT
from nanlint_server.formats.syntax import Parsed
from nanlint_server.ir.graph import Block, Model, Site, graphs_of
from nanlint_server.ir.source import Span, TextEdit, apply_edits, line_end, line_start

KEY, VERSION = "nanlint.comments", 1


class KeptComment(NamedTuple):
    text: str
    value: str = ""  # the original name of what its statement defines; empty above the graph
    alone: bool = True  # it stands above the statement, and not behind it


def comments_in(parsed: Parsed) -> list[KeptComment]:
    """Headings are left out, since they are made afresh."""
    text, statements, found = parsed.text, sorted(_statements(parsed)), []
    graph = parsed.models[0].graph.span or Span(0, 0)
    for each in STRING_OR_COMMENT.finditer(text):
        alone = each[1] and not text[line_start(text, each.start()) : each.start()].strip()
        if not each[1] or (alone and each[1].startswith(MARK) and each.start() > graph.start):
            continue
        if parsed.details and each.start() >= parsed.end and parsed.details.owns(each[1]):
            continue
        index = bisect_left(statements, (each.start(), "")) - (not alone)
        is_placed = each.start() > graph.start and 0 <= index < len(statements)
        found.append(KeptComment(each[1].rstrip(), statements[index][1] if is_placed else "", bool(alone)))
    return found


def with_comments(text: str, comments: Sequence[KeptComment]) -> str:
    """A comment whose statement is gone goes to the top."""
    if not comments:
        return text
    parsed, edits = ONNX_TEXT.parse(text if any(each.value for each in comments) else ""), []
    # An output or a note of a type has the name of the statement that defines it, and comes before it.
    sites = dict(_named_sites(parsed))
    for comment, value, alone in comments:
        site = sites.get(value)
        start = site.start or 0 if site else 0
        if site and not alone:
            end = line_end(text, start + parsed.layout(site.item, start).length)
            edits.append(TextEdit(Span(end, end), f"  {comment}"))
        else:
            line = line_start(text, start)
            indent = " " * (len(text[line:start]) - len(text[line:start].lstrip()))
            edits.append(TextEdit(Span(line, line), f"{indent}{comment}\n"))
    return apply_edits(text, edits)


def _statements(parsed: Parsed) -> Iterator[tuple[int, str]]:
    return ((site.start or 0, name) for name, site in _named_sites(parsed))


def _named_sites(parsed: Parsed) -> Iterator[tuple[str, Site]]:
    names = original_names(parsed)
    for graph, base, *_ in graphs_of(parsed.models[0]):
        blocks: tuple[Block[Any], ...] = graph.outputs, graph.values, graph.inputs, graph.nodes
        for block in blocks:
            for index, item in enumerate(block):
                if item.value:
                    yield names.get(item.value, item.value), Site(item, block.start(index, base))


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
        comments = [KeptComment(text, str(value), bool(alone)) for text, value, alone in fields["comments"]]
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
