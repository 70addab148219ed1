"""Cuts the text below the header into pieces. Runs of statements whose text stands are taken whole."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from nanlint_server import limits
from nanlint_server.formats.rlx.scanner import StatementError
from nanlint_server.formats.rlxmodel.look_alikes import LookAlikes
from nanlint_server.formats.rlxmodel.runs import StatementRun
from nanlint_server.formats.rlxmodel.statements import Named, Returned, StatementReader, Written
from nanlint_server.formats.rlxmodel.tokens import (
    GAP,
    PROSE,
    STATEMENT_START,
    FreeScanner,
    after_gap,
    keyword,
)
from nanlint_server.formats.syntax import Problem
from nanlint_server.ir.source import line_start

_LONGEST_RUN = 192
# A shorter run is not kept, so that it can join its neighbours and edits do not grind runs down.
_SHORTEST_RUN = 16
_KEY_LENGTH = 160

_KEYWORD = re.compile(r"(?:graph|return)\b")
_LANDMARK = re.compile(
    rf"{PROSE}|(?P<mark>{STATEMENT_START}|{keyword('return', 'graph')}|[{{}}])|(?P<listed>[(\[,]{GAP}graph\b)"
)
_TOKEN = re.compile(rf"{PROSE}|[^ \t\r\n\f]")
_INDENTED = re.compile(rf"[\r\n]([ \t]*+)(?:{STATEMENT_START}|return\b)")
# Nothing that starts so can be the rest of the statement before it.
_FOLLOWER = re.compile(rf"{GAP}(?:[%}}]|\breturn\b|\Z)")


class Opening(NamedTuple):
    """`graph @name {`. In each piece, spans count from its start."""

    text: str
    name: Named | None
    problem: Problem | None = None


class Returning(NamedTuple):
    text: str
    outputs: list[Returned]
    problem: Problem | None = None


class Closing(NamedTuple):
    text: str = "}"


class Unparsed(NamedTuple):
    text: str
    problem: Problem


Piece = StatementRun | Opening | Returning | Closing | Unparsed


@dataclass
class KnownPieces:
    """By the start of their text."""

    runs: dict[str, list[StatementRun]] = field(default_factory=dict)
    statements: dict[str, Written] = field(default_factory=dict)


class Cutter:
    def __init__(self, text: str, dims: Mapping[str, str], known: KnownPieces) -> None:
        self.text, self.dims, self.known = text, dims, known
        self.kept = KnownPieces({}, known.statements)
        self.pending: list[tuple[int, Written]] = []
        self.look_alikes = LookAlikes(dims)

    def pieces(self, at: int) -> Iterator[tuple[int, Piece]]:
        text = self.text
        while (at := after_gap(text, at)) < len(text):
            found = self._piece(at)
            if isinstance(found, Written):
                self.pending.append((at, found))
            if self.pending and (not isinstance(found, Written) or len(self.pending) == _LONGEST_RUN):
                yield self._new_run()
            if not isinstance(found, Written):
                yield at, found
            at += len(found.text)
        if self.pending:
            yield self._new_run()

    def _key(self, at: int) -> str:
        return self.text[at : at + _KEY_LENGTH].partition("\n")[0]

    def _stands(self, old: str, at: int) -> bool:
        return self.text.startswith(old, at) and _FOLLOWER.match(self.text, at + len(old)) is not None

    def _new_run(self) -> tuple[int, StatementRun]:
        pending, self.pending = self.pending, []
        start, end = pending[0][0], pending[-1][0] + len(pending[-1][1].text)
        run = StatementRun(self.text[start:end], [(at - start, written) for at, written in pending])
        if len(pending) >= _SHORTEST_RUN:
            self.kept.runs.setdefault(self._key(start), []).append(run)
        return start, run

    def _piece(self, at: int) -> Piece | Written:
        text = self.text
        if text[at] == "}":
            return Closing()
        if word := _KEYWORD.match(text, at):
            return self._opening(at) if word.group() == "graph" else self._returning(at)
        key = self._key(at)
        for run in self.known.runs.get(key, ()):
            if self._stands(run.text, at):
                if run not in self.kept.runs.setdefault(key, []):
                    self.kept.runs[key].append(run)
                return run
        old = self.known.statements.get(key)
        if old and self._stands(old.text, at):
            return old
        found = self._statement(at)
        if isinstance(found, Written):
            self.kept.statements[key] = found
        return found

    def _reader(self, text: str, at: int = 0) -> StatementReader:
        return StatementReader(FreeScanner(text, at), self.dims)

    def _statement(self, at: int) -> Written | Unparsed:
        end = self._end(at)
        try:
            return self.look_alikes.statement(self.text[at:end])
        except StatementError as fault:
            piece = _trimmed(self.text[at : self._dedent(at, end)])
            problem = fault.problem
        # Read again, so that an error at its end is not placed on what follows.
        try:
            self._reader(piece).statement()
        except StatementError as fault:
            problem = fault.problem
        return Unparsed(piece, problem)

    def _opening(self, at: int) -> Opening:
        piece = self.text[at : self._end(at, opens=True)]
        reader = self._reader(_trimmed(piece), len("graph"))
        try:
            name = reader.graph_name()
        except StatementError as fault:
            return Opening(reader.scanner.text, None, fault.problem)
        return Opening(piece[: reader.scanner.at], name)

    def _returning(self, at: int) -> Returning:
        reader, outputs = (
            self._reader(_trimmed(self.text[at : self._end(at)]), len("return")),
            list[Returned](),
        )
        try:
            outputs.extend(reader.outputs())
            if reader.scanner.peek():
                raise reader.scanner.expected("`,` or `}`" if outputs else "an output such as `%y`, or `}`")
        except StatementError as fault:
            return Returning(reader.scanner.text, outputs, fault.problem)
        return Returning(reader.scanner.text, outputs)

    def _end(self, at: int, opens: bool = False) -> int:
        """Where the next piece starts. Only a graph can hold one, so an open bracket hides none."""
        braces: list[bool] = []  # for each that is open, whether it is a graph's
        is_graph = False
        for found in _LANDMARK.finditer(self.text, at + 1):
            mark = found["mark"]
            if found["listed"] or (mark == "graph" and braces):
                is_graph = True
            elif mark == "{":
                if opens:
                    return found.end()
                if len(braces) > limits.NESTING:
                    return self._dedent(at, len(self.text))
                braces.append(is_graph)
                is_graph = False
            elif mark == "}" and braces:
                braces.pop()
            elif mark and not any(braces):
                return found.start()
        return len(self.text)

    def _dedent(self, at: int, end: int) -> int:
        """A body that is not closed yet would take in the graph around it. Indents tell them apart."""
        indent = at - line_start(self.text, at)
        lines = _INDENTED.finditer(self.text, at, end)
        return next((line.start() for line in lines if len(line[1]) <= indent), end)


def _trimmed(text: str) -> str:
    """Without the blanks and comments at its end."""
    ends = (token.end() for token in _TOKEN.finditer(text) if not token.group().startswith("//"))
    return text[: max(ends, default=1)]
