"""Reads what stands above the first graph: versions, the names of dims and the `model` block."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from nanlint_server.formats.rlx.fields import is_integer
from nanlint_server.formats.rlx.scanner import StatementError
from nanlint_server.formats.rlxmodel.tokens import GAP, PROSE, STATEMENT_START, FreeScanner, keyword
from nanlint_server.formats.rlxmodel.values import ValueReader
from nanlint_server.formats.syntax import Problem
from nanlint_server.ir.source import Span, TextEdit, line_end_of

REQUIRED = ("rlxmodel", "opset")
OPTIONAL = ("rlx", "requires", "dims", "model")
_ENTRY = re.compile(rf"(?:{'|'.join((*REQUIRED, *OPTIONAL))})\b")
_BODY = re.compile(r"graph\b|%|\Z")
_NEXT = re.compile(
    rf"{PROSE}|(?P<next>(?<![^\r\n]){keyword(*REQUIRED, *OPTIONAL)}"
    rf"|{keyword('graph')}(?={GAP}@)|{STATEMENT_START})"
)
_NUMBER = re.compile(r"[0-9]{1,9}(?![\w.])")
_VERSION = re.compile(r"[0-9]+(?:\.[0-9]+){0,2}(?:[-+].*)?", re.DOTALL)


@dataclass
class ModelHeader:
    text: str = ""  # from the start of the file to the first graph
    dims: dict[str, str] = field(default_factory=dict)  # as `ValueReader` takes them
    dim_spans: dict[str, Span] = field(default_factory=dict)  # where each name is declared
    metadata: tuple[tuple[str, str], ...] = ()  # the `model` block
    blocks: list[Span] = field(default_factory=list)  # the parts in brackets
    problems: list[Problem] = field(default_factory=list)


def read_header(text: str) -> ModelHeader:
    header, scanner, words = (
        ModelHeader(),
        FreeScanner(text, text.startswith("\ufeff")),
        list[tuple[str, Span]](),
    )
    scanner.ending = "the file ends"
    first = scanner.next
    while not _BODY.match(text, start := scanner.next):
        try:
            word = scanner.need(
                _ENTRY, "`graph @name {`" if len(words) > 1 else f"`{REQUIRED[len(words)]} 1`"
            )
            words.append((word.group(), Span(*word.span())))
            _read_entry(header, word.group(), ValueReader(scanner, {}))
        except StatementError as fault:
            header.problems.append(fault.problem)
            stops = (each.start() for each in _NEXT.finditer(text, start + 1) if each["next"])
            scanner.at = next(stops, len(text))
    header.text = text[:start]
    header.problems = header.problems or _order_problems(text, words, first)
    return header


def _read_entry(header: ModelHeader, word: str, reader: ValueReader) -> None:
    scanner = reader.scanner
    if word in REQUIRED:
        scanner.need(_NUMBER, f"a number, as in `{word} 1`")
        return
    if word in ("rlx", "requires"):
        version, span = reader.version()
        if not _VERSION.fullmatch(version):
            raise StatementError("syntax", span, f"`{version[:60]}` is not a version such as 0.2.18")
        return
    if word == "dims" and scanner.peek() != "{":
        raise scanner.expected("the names of dims, as in `dims {seq: 0}`")
    start, value = scanner.next, reader.value(())
    header.blocks += [Span(start, scanner.at), *(place.value for place in reader.places.values())]
    if word == "model":
        entries = value.items() if isinstance(value, dict) else [("model", value)]
        header.metadata = tuple((key, _as_text(each)) for key, each in entries)
        return
    for name, symbol in value.items():
        key, span = reader.places[name,]
        if not is_integer(symbol):
            raise StatementError(
                "syntax", span, f"the dim `{name[:60]}` needs the number of its symbol, such as 0"
            )
        # A name in quotes can be declared, but no shape can hold it.
        if name.isascii() and name.isidentifier() and name not in header.dims:
            header.dims[name], header.dim_spans[name] = header.dims.setdefault(f"?{symbol}", name), key


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=list)


def _order_problems(text: str, words: list[tuple[str, Span]], first: int) -> list[Problem]:
    names = [word for word, _ in words]
    if tuple(names[:2]) == REQUIRED:
        return [
            Problem("syntax", span, f"`{word}` is given twice")
            for word, span in words[2:]
            if word in REQUIRED
        ]
    message, end = "the file must start with `rlxmodel 1` and then `opset 1`", line_end_of(text)
    if set(REQUIRED).isdisjoint(names):
        edit = TextEdit(Span(first, first), f"rlxmodel 1{end}opset 1{end}{end * (not names)}")
        span = Span(first, min(first + 1, len(text)))
        return [Problem("syntax", span, message, fix=("Add the header", edit), is_respelling=True)]
    return [Problem("syntax", words[0][1], message)]
