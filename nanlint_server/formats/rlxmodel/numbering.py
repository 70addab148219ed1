"""A number in a label must be the statement's position, so one that comes or goes moves the rest."""

from collections.abc import Iterator

from nanlint_server.formats.rlxmodel.parse_cache import GraphText
from nanlint_server.formats.rlxmodel.runs import StatementRun
from nanlint_server.formats.rlxmodel.statements import Named, misnumbered
from nanlint_server.formats.rlxmodel.tokens import position_of
from nanlint_server.formats.syntax import Problem
from nanlint_server.ir.source import TextEdit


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


def renumbering(graph: GraphText) -> Iterator[TextEdit]:
    """For a graph that is whole. In another, a new number could give a label that is undefined a meaning."""
    positions = {name: f"%{position}" for position, name in enumerate(graph.labels())}
    for start, (name, span) in _mentions(graph):
        if (
            position_of(name) is not None
            and (new := positions.get(graph.aliases.get(name, name), name)) != name
        ):
            yield TextEdit(span.shifted(start), new)


def _mentions(graph: GraphText) -> Iterator[tuple[int, Named]]:
    for start, written in graph.written():
        statement, layout = written.statement, written.statement.layout
        names, spans = (statement.result.name, *statement.operands), (*layout.outputs, *layout.inputs)
        yield from ((start, each) for each in zip(names, spans, strict=True))
    for start, piece in graph.returns():
        yield from (
            (start, each) for output in piece.outputs for each in (output.variable, output.value) if each
        )
