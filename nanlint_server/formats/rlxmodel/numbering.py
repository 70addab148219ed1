"""A number in a label must be the statement's position, so one that comes or goes moves the rest."""

import re
from collections.abc import Iterator
from itertools import chain

from nanlint_server.formats.rlxmodel.parse_cache import GraphText, cache_of
from nanlint_server.formats.rlxmodel.runs import StatementRun
from nanlint_server.formats.rlxmodel.statements import Named, misnumbered
from nanlint_server.formats.rlxmodel.tokens import SETTING, position_of
from nanlint_server.formats.syntax import Parsed, Problem
from nanlint_server.ir.source import Span, TextEdit

_RANGE_BY_NUMBER = re.compile(rf'//\s*{SETTING}\s*range\s+"?(%[0-9]+)["\s]')


def first_misnumbered(graph: GraphText) -> Problem | None:
    position = 0
    for start, run in graph.pieces:
        if isinstance(run, StatementRun):
            for index, (at, written) in enumerate(() if run.claims <= {position} else run.written, position):
                name, (span,) = written.statement.result.name, written.statement.layout.outputs
                if position_of(name) not in (None, index):
                    span, hint = (
                        span.shifted(start + at),
                        "number the statements in order, or give them names",
                    )
                    # Every fix ends with `renumbering`, so this one has nothing of its own to change.
                    fix = "Number the statements in order", TextEdit(span, name)
                    return Problem(
                        "syntax", span, misnumbered(name, index), hint, name, fix, is_respelling=True
                    )
            position += len(run.written)
    return None


def renumbering(draft: Parsed) -> Iterator[TextEdit]:
    """Only whole graphs are renumbered. In another, a new number could give an undefined label a meaning."""
    comments = _ranges_by_number(draft)
    for model, graph in zip(draft.models, cache_of(draft).graphs, strict=True):
        # A comment follows the first graph that has such an input, as that is the one which jobs run.
        inputs = {value.name for value in model.graph.inputs if comments}
        own, comments = [c for c in comments if c[0] in inputs], [c for c in comments if c[0] not in inputs]
        if not graph.is_whole:
            continue
        positions = {name: f"%{position}" for position, name in enumerate(graph.labels())}
        for start, (name, span) in chain(_mentions(graph), ((0, each) for each in own)):
            if (
                position_of(name) is not None
                and (new := positions.get(graph.aliases.get(name, name), name)) != name
            ):
                yield TextEdit(span.shifted(start), new)


def _ranges_by_number(draft: Parsed) -> list[Named]:
    matches = (_RANGE_BY_NUMBER.match(draft.text, *directive.span) for directive in draft.directives)
    return [(found[1], Span(*found.span(1))) for found in matches if found]


def _mentions(graph: GraphText) -> Iterator[tuple[int, Named]]:
    for start, written in graph.written():
        statement, layout = written.statement, written.statement.layout
        names, spans = (statement.result.name, *statement.operands), (*layout.outputs, *layout.inputs)
        yield from ((start, each) for each in zip(names, spans, strict=True))
    for start, piece in graph.returns():
        yield from (
            (start, each) for output in piece.outputs for each in (output.variable, output.value) if each
        )
