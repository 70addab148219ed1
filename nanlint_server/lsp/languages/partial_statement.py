"""A statement that need not be finished: its names so far, and what may come next."""

import re
from dataclasses import dataclass, field
from typing import Literal

from nanlint_server.formats.onnx_text.cursor import WORD, unquote
from nanlint_server.ir.source import Span

Slot = Literal[
    "output",
    "op",
    "attribute",
    "attribute-type",
    "attribute-value",
    "operand",
    "type",
    "variant",
    "dim",
    "none",
]

OPEN_STRING = r'"(?:[^"\\\n]|\\.)*+'  # without its closing quote
NAME = re.compile(rf'{WORD}|{OPEN_STRING}"|%\d+')
_CLOSERS = {")": "(", "]": "[", "}": "{", ">": "<"}


@dataclass
class PartialStatement:
    """Spans count from the start of the text that was read."""

    outputs: list[tuple[str, Span]] = field(default_factory=list)
    op: str = ""
    op_span: Span | None = None
    attributes: list[str] = field(default_factory=list)
    operands: list[tuple[str, Span]] = field(default_factory=list)
    commas: int = 0  # in the operand list
    slot: Slot = "output"  # what comes next
    opened: list[str] = field(default_factory=list)  # the brackets that are still open

    def note_bracket(self, token: str) -> None:
        if token in _CLOSERS.values():
            self.opened.append(token)
        elif self.opened and _CLOSERS.get(token) == self.opened[-1]:
            self.opened.pop()

    def note_operand(self, token: str, span: Span) -> None:
        self.commas += token == ","
        if NAME.fullmatch(token):
            self.operands.append((unquote(token), span))

    def extend_op(self, span: Span) -> None:
        self.op_span = Span(self.op_span.start if self.op_span else span.start, span.end)
