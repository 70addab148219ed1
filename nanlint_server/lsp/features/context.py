"""Reads a statement that need not be finished: its names so far, and what may come next."""

import re
from dataclasses import dataclass, field
from typing import Literal

from nanlint_server.formats.onnx_text.cursor import WORD, unquote
from nanlint_server.formats.rlx.signatures import SIGNATURES
from nanlint_server.ir.graph import Placed
from nanlint_server.ir.source import Span
from nanlint_server.lsp.features.view import View, index_at, placed

Slot = Literal["output", "op", "attribute", "attribute-type", "attribute-value", "operand", "type", "none"]

_STRING = r'"(?:[^"\\\n]|\\.)*+'
# A list of numbers is one token, since it can be most of the file.
_ONNX_TOKEN = re.compile(rf'{WORD}|{_STRING}"?|#[^\n]*|\{{[\w\s,.+-]*+\}}|-?\d[\w.+-]*|=>|\S')
_RLX_TOKEN = re.compile(rf'%\d*|{WORD}|{_STRING}"?|\[[\d\s,]*+\]|\S')
_NAME = re.compile(rf'{WORD}|{_STRING}"|%\d+')
_TYPED = re.compile(rf'{WORD}|{_STRING}"?|%\d*|@')
_OPERANDS_AHEAD = re.compile(r"\s*(?:[%)]|\Z)")
_CLOSERS = {")": "(", "]": "[", "}": "{", ">": "<"}
_AFTER_ATTRIBUTE_TOKEN: dict[str, Slot] = {
    "<": "attribute", ",": "attribute", ":": "attribute-type", "=": "attribute-value",
}  # fmt: skip


@dataclass
class Call:
    """Spans count from the start of the text that was read."""

    outputs: list[tuple[str, Span]] = field(default_factory=list)
    op: str = ""
    op_span: Span | None = None
    attributes: list[str] = field(default_factory=list)
    operands: list[tuple[str, Span]] = field(default_factory=list)
    commas: int = 0  # in the operand list
    slot: Slot = "output"  # what comes next
    opened: list[str] = field(default_factory=list)

    def note_bracket(self, token: str) -> None:
        if token in _CLOSERS.values():
            self.opened.append(token)
        elif self.opened and _CLOSERS.get(token) == self.opened[-1]:
            self.opened.pop()

    def note_operand(self, token: str, span: Span) -> None:
        self.commas += token == ","
        if _NAME.fullmatch(token):
            self.operands.append((unquote(token), span))

    def extend_op(self, span: Span) -> None:
        self.op_span = Span(self.op_span.start if self.op_span else span.start, span.end)


def call_in(view: View, statement: str) -> Call:
    return _rlx_call(statement) if view.is_rlx else _onnx_call(statement)


def _onnx_call(statement: str) -> Call:
    call = Call()
    for found in _ONNX_TOKEN.finditer(statement):
        token, span = found.group(), Span(*found.span())
        if token[0] == "#":
            continue
        call.note_bracket(token)
        is_name = _NAME.fullmatch(token)
        if call.slot == "output":
            if is_name and not call.opened:
                call.outputs.append((unquote(token), span))
            call.slot = "op" if token == "=" else "output"
        elif call.opened == ["("]:
            call.slot = "operand"
            call.note_operand(token, span)
        elif call.opened == ["<"]:
            if call.slot == "attribute" and is_name:
                call.attributes.append(unquote(token))
            call.slot = _AFTER_ATTRIBUTE_TOKEN.get(token, "none")
        elif call.slot == "op" and not call.opened:
            call.op += unquote(token) if is_name else token
            call.extend_op(span)
        else:
            call.slot = "none"
    return call


def _rlx_call(statement: str) -> Call:
    call = Call()
    part: Slot = "output"
    for found in _RLX_TOKEN.finditer(statement):
        token, span = found.group(), Span(*found.span())
        word = unquote(token) if _NAME.fullmatch(token) else ""
        at_top = not call.opened
        call.note_bracket(token)
        if part == "output":
            if word.startswith("%"):
                call.outputs.append((word, span))
            part = call.slot = "op" if token == "=" else "operand" if token == "return" else "output"
        elif at_top and token in ":#":
            part, call.slot = "none", "none"
        elif part == "none":
            call.slot = "type" if token.endswith("]") and not call.opened else "none"
        elif part == "operand":
            call.note_operand(token, span)
            call.slot = "none" if token == ")" else "operand"
        elif at_top and token == "(" and _opens_operands(call, statement, span.end):
            part = call.slot = "operand"
        else:
            call.extend_op(span)
            if call.slot == "attribute" and word:
                call.attributes.append(word)
            if not call.op and word in SIGNATURES:
                call.op = word
            # The JSON form has one more brace around the fields.
            fields = ["{"] * (1 + statement.startswith("{", call.op_span.start if call.op_span else 0))
            is_field = call.op and call.opened == fields and token in "{,"
            call.slot = "attribute" if is_field else "none" if call.op else "op"
    return call


def _opens_operands(call: Call, statement: str, offset: int) -> bool:
    """A bracket may hold a variant instead, as in `Binary(Div)`."""
    ahead = _OPERANDS_AHEAD.match(statement, offset)
    return ahead is not None and bool(call.op or ahead.group().strip() or statement[offset - 2] in '}")')


@dataclass
class Cursor:
    place: Placed
    start: int  # of the statement
    typed: Span  # the word that a completion replaces
    call: Call  # as far as that word


def comment_start(view: View, offset: int) -> int | None:
    """Where the comment starts that a place is in."""
    text = view.text.string
    start = view.text.line(view.text.line_of(offset)).start
    if view.is_rlx:
        return start if text[start:offset].lstrip().startswith("//") else None
    if text.find("#", start, offset) < 0:
        return None
    return next(
        (each.start() for each in _ONNX_TOKEN.finditer(text, start, offset) if each[0][0] == "#"), None
    )


def cursor_at(view: View, offset: int) -> Cursor | None:
    """What is being typed in a graph's body."""
    place = view.place_at(offset)
    body = place and placed(place, place.graph.body_span)
    if not place or not body or offset <= body.start or comment_start(view, offset) is not None:
        return None
    text, nodes = view.text.string, place.graph.nodes
    start = view.text.line(view.text.line_of(offset)).start
    if not view.is_rlx:
        index = index_at(place, nodes, offset)
        start = (nodes.start(index, place.base) or 0) if index >= 0 else offset
    tokens = list((_RLX_TOKEN if view.is_rlx else _ONNX_TOKEN).finditer(text, start, offset))[-1:]
    words = (last.start() for last in tokens if last.end() == offset and _TYPED.fullmatch(last.group()))
    typed = next(words, offset)
    typed -= text.endswith("@", start, typed)
    call = call_in(view, text[start:typed])
    if call.slot == "op" and call.op_span:
        typed = start + call.op_span.start
    return Cursor(place, start, Span(typed, offset), call)
