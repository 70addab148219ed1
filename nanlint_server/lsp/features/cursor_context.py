"""What the cursor is in: a comment, or a statement that is being typed."""

import re
from dataclasses import dataclass

from nanlint_server.formats.onnx_text.cursor import WORD
from nanlint_server.ir.graph import Placed
from nanlint_server.ir.source import Span
from nanlint_server.lsp.features.view import View, absolute_span
from nanlint_server.lsp.languages.partial_statement import OPEN_STRING, PartialStatement

_TYPED = re.compile(rf'{WORD}|{OPEN_STRING}"?|%[\w.]*|@')


@dataclass
class CursorContext:
    place: Placed
    start: int  # of the statement
    typed: Span  # the word that a completion replaces
    call: PartialStatement  # as far as that word


def comment_start(view: View, offset: int) -> int | None:
    """The start of the comment that holds `offset`, if one does."""
    line = view.text.line(view.text.line_of(offset))
    return view.language.comment_start(view.text.string, line.start, offset)


def context_at(view: View, offset: int) -> CursorContext | None:
    """What is being typed in a graph's body."""
    place = view.place_at(offset)
    body = place and absolute_span(place, place.graph.body_span)
    if not place or not body or offset <= body.start or comment_start(view, offset) is not None:
        return None
    text, start = view.text.string, view.language.statement_start(view, place, offset)
    tokens = list(view.language.token.finditer(text, start, offset))[-1:]
    words = (last.start() for last in tokens if last.end() == offset and _TYPED.fullmatch(last.group()))
    typed = next(words, offset)
    typed -= text.endswith("@", start, typed)
    call = view.language.read_statement(text[start:typed])
    if call.slot == "op" and call.op_span:
        typed = start + call.op_span.start
    return CursorContext(place, start, Span(typed, offset), call)
