"""Reads the lines of a file into graphs. A line that does not parse costs only itself."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from nanlint_server import limits
from nanlint_server.formats.rlx.builder import OPSET
from nanlint_server.formats.rlx.dtypes import Typed
from nanlint_server.formats.rlx.lowering import DOMAIN, INPUT_OPS, Lowered, lower, unknown_node
from nanlint_server.formats.rlx.scanner import Fault, Scanner
from nanlint_server.formats.rlx.statements import ID, Statement, id_of, parse_header, parse_node, parse_return
from nanlint_server.formats.syntax import Problem
from nanlint_server.ir.graph import Graph, Model, Node, Value
from nanlint_server.ir.source import Layout, Span, TextEdit

_IR_VERSION = 11


class Line(NamedTuple):
    start: int
    text: str  # without the blanks around it


class Entry(NamedTuple):
    start: int
    line: str
    statement: Statement


@dataclass
class Body:
    """The statements of one graph that parse."""

    entries: list[Entry] = field(default_factory=list)
    steps: list[Sequence[Node]] = field(default_factory=list)  # the nodes of each

    @cached_property
    def types(self) -> dict[str, Typed]:
        return {entry.statement.result.name: entry.statement.result for entry in reversed(self.entries)}


@dataclass
class Reusable:
    """What one parse leaves for the next, and for fixes."""

    parsed: dict[str, Statement | Problem] = field(default_factory=dict)  # by a line's text
    lowered: dict[tuple[Any, ...], Lowered] = field(default_factory=dict)  # by that and its operands' types
    bodies: list[Body] = field(default_factory=list)

    @cached_property
    def first_free_id(self) -> int:
        return 1 + max((int(name[1:]) for body in self.bodies for name in body.types), default=0)


class GraphReader:
    def __init__(self, previous: Reusable) -> None:
        self.previous = previous
        self.kept = Reusable()
        self.problems: list[Problem] = []
        self.unread: list[str] = []

    def model(self, lines: list[Line], end: Span) -> Model:
        """The graph in these lines, none of them blank or a comment. A missing one is reported at `end`."""
        graph = Graph()
        if lines:
            self._body(graph, self._frame(graph, lines))
        else:
            self.report(Problem("syntax", end, "expected `graph @name {`, but there is no graph"))
        return Model(graph, {"": OPSET, DOMAIN: 1}, _IR_VERSION)

    def report(self, problem: Problem, start: int = 0) -> None:
        if len(self.problems) == limits.SYNTAX_ERRORS:
            message = f"after {limits.SYNTAX_ERRORS} errors, the others are not listed"
            self.problems.append(
                Problem("not-analysed", problem.span and problem.span.shifted(start), message)
            )
        elif len(self.problems) < limits.SYNTAX_ERRORS:
            fix = problem.fix and (
                problem.fix[0],
                TextEdit(problem.fix[1].span.shifted(start), problem.fix[1].text),
            )
            self.problems.append(problem._replace(span=problem.span and problem.span.shifted(start), fix=fix))

    def _frame(self, graph: Graph, lines: list[Line]) -> list[Line]:
        """Reads the header and the closing brace, and gives the lines between them."""
        first = next((i for i, line in enumerate(lines) if line.text.startswith(("graph", "%"))), 0)
        header = lines[first]
        if first:
            self.report(Scanner(lines[0].text).expected("`graph @name {`").problem, lines[0].start)
        try:
            name = parse_header(header.text)
            graph.name, graph.name_span = name.group(), Span(*name.span()).shifted(header.start)
        except Fault as fault:
            if not first:
                self.report(fault.problem, header.start)
        close = next((i for i in range(first, len(lines)) if lines[i].text[0] == "}"), None)
        last = lines[-1 if close is None else close]
        end = last.start + len(last.text)
        if close is None:
            self.report(Problem("syntax", Span(end - 1, end), "expected `}` on a line of its own after this"))
        elif last.text != "}":
            scanner = Scanner(last.text)
            scanner.take("}")
            self.report(scanner.expected("the end of the line").problem, last.start)
        graph.span = Span(header.start, end)
        graph.body_span = Span(header.start + max(header.text.find("{"), 0) * (header.text[0] != "%"), end)
        return lines[first + (header.text[0] != "%") : close]

    def _body(self, graph: Graph, lines: list[Line]) -> None:
        parsed = [None if line.text.startswith("return") else self._parsed(line.text) for line in lines]
        scope = _Scope([statement for statement in parsed if isinstance(statement, Statement)])
        body = Body()
        for line, statement in zip(lines, parsed, strict=True):
            if statement is None:
                self._return(graph, line, scope)
            elif isinstance(statement, Problem):
                self._broken(graph, line, statement, scope)
            else:
                nodes = self._nodes(graph, line, statement, scope)
                graph.nodes += nodes
                graph.nodes.starts += [line.start] * len(nodes)
                body.entries.append(Entry(*line, statement))
                body.steps.append(nodes)
        self.kept.bodies.append(body)
        # The analysis finds the other uses of an id that is not defined yet. To it, inputs come first.
        inputs = {value.name for value in graph.inputs}
        for name, span, user in scope.early_uses:
            if name in inputs or (not user and name in scope.types):
                message, hint = f"`{name}` is used above its definition", "move its line above this one"
                self.report(Problem("undefined-value", span, message, hint, user or name))

    def _parsed(self, text: str) -> Statement | Problem:
        found = self.previous.parsed.get(text)
        if found is None:
            try:
                found = parse_node(text)
            except Fault as fault:
                found = fault.problem
        self.kept.parsed[text] = found
        return found

    def _nodes(self, graph: Graph, line: Line, statement: Statement, scope: "_Scope") -> Sequence[Node]:
        """Declares the statement's value in the graph, and gives the nodes that compute it."""
        name, start = statement.result.name, line.start
        operands = tuple(map(scope.types.get, statement.operands))
        if None in operands:
            for operand, span in zip(statement.operands, statement.layout.inputs, strict=True):
                scope.use(operand, span.shifted(start), name)
        if name in scope.types:
            return [unknown_node(statement)]
        sources = scope.sources_of(statement.result) if statement.payload.op == "Expand" else {}
        key = (line.text, operands, *sources.items())
        lowered = self.previous.lowered.get(key) or lower(line.text, statement, operands, sources)
        self.kept.lowered[key] = lowered
        if lowered.problem:
            self.report(lowered.problem, start)
        block = graph.values if lowered.nodes else graph.inputs
        block.append(lowered.value)
        block.starts.append(start)
        scope.define(statement.result)
        return lowered.nodes

    def _broken(self, graph: Graph, line: Line, problem: Problem, scope: "_Scope") -> None:
        found = ID.match(line.text)
        # A half-typed `%1` on the way to `%12` must not clash with the real one.
        names = (id_of(found),) if found and id_of(found) not in scope.parsed_ids else ()
        self.report(problem._replace(value=id_of(found) if found else ""), line.start)
        layout = Layout(len(line.text), (Span(*found.span()),) if found and names else ())
        graph.nodes.append(Node("", (), names, layout=layout, broken=line.text))
        graph.nodes.starts.append(line.start)
        if not found:
            self.unread.append(line.text)
        for name in names:
            scope.types[name] = None
            scope.parsed_ids.add(name)

    def _return(self, graph: Graph, line: Line, scope: "_Scope") -> None:
        try:
            ids = parse_return(line.text)
        except Fault as fault:
            self.report(fault.problem, line.start)
            self.unread.append(line.text)
            ids = [found for found in ID.finditer(line.text) if id_of(found) in scope.types]
        for found in ids:
            length, name = len(found.group()), id_of(found)
            scope.use(name, Span(*found.span()).shifted(line.start), "")
            graph.outputs.append(Value(name, layout=Layout(length, (Span(0, length),))))
            graph.outputs.starts.append(line.start + found.start())


class _Scope:
    """What the lines so far define."""

    def __init__(self, statements: list[Statement]) -> None:
        self.parsed_ids = {statement.result.name for statement in statements}
        self.types: dict[str, Typed | None] = {}
        self.early_uses: list[tuple[str, Span, str]] = []  # the id, where, and the node that reads it
        self._sources: dict[str, tuple[str, int]] = {}
        # Inputs are the first choice: `Concat` and `Reshape` reuse a symbol for another size.
        for statement in statements:
            if statement.payload.op in INPUT_OPS:
                self._offer(statement.result)

    def define(self, value: Typed) -> None:
        self.types[value.name] = value
        self._offer(value)

    def use(self, name: str, span: Span, user: str) -> None:
        if name not in self.types:
            self.early_uses.append((name, span, user))

    def sources_of(self, value: Typed) -> dict[str, tuple[str, int]]:
        return {
            dim: self._sources[dim] for dim in value.dims if isinstance(dim, str) and dim in self._sources
        }

    def _offer(self, value: Typed) -> None:
        for axis, dim in enumerate(value.dims):
            if isinstance(dim, str) and dim not in self._sources:
                self._sources[dim] = value.name, axis
