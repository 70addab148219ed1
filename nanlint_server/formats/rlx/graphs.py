"""Reads the lines of a file into graphs. A line that does not parse costs only itself."""

from functools import cached_property

from nanlint_server import limits
from nanlint_server.formats.rlx.builder import OPSET, Sources
from nanlint_server.formats.rlx.dtypes import Typed
from nanlint_server.formats.rlx.lowering import DOMAIN, INPUT_OPS, lower, unknown_node
from nanlint_server.formats.rlx.parse_cache import Body, Line, RlxParseCache
from nanlint_server.formats.rlx.scanner import Scanner, StatementError
from nanlint_server.formats.rlx.statements import ID, Statement, id_of, parse_header, parse_node, parse_return
from nanlint_server.formats.syntax import Problem
from nanlint_server.ir.graph import Graph, Model, Node, Value
from nanlint_server.ir.source import Layout, Span

_IR_VERSION = 11
_NO_SOURCES: Sources = {}


class FileReader:
    def __init__(self, previous: RlxParseCache) -> None:
        self.previous = previous
        self.kept = RlxParseCache()
        self.problems: list[Problem] = []
        self.unread: list[str] = []

    def model(self, lines: list[Line], end: Span) -> Model:
        """The graph in these lines, none of them blank or a comment. A missing one is reported at `end`."""
        graph = Graph()
        if lines:
            inside = self._frame(graph, lines)
            known = self.previous.parsed
            statements = [known.get(text) or _parsed(text) for _, text in inside]
            self.kept.parsed.update(zip([text for _, text in inside], statements, strict=True))
            self.kept.bodies.append(Body(inside, statements, graph.nodes))
            _BodyReader(self, graph, self.kept.bodies[-1]).read()
        else:
            self.report(Problem("syntax", end, "expected `graph @name {`, but there is no graph"))
        return Model(graph, {"": OPSET, DOMAIN: 1}, _IR_VERSION)

    def report(self, problem: Problem, start: int = 0) -> None:
        span = problem.span and problem.span.shifted(start)
        if len(self.problems) == limits.SYNTAX_ERRORS:
            message = f"after {limits.SYNTAX_ERRORS} errors, the others are not listed"
            self.problems.append(Problem("not-analysed", span, message))
        elif len(self.problems) < limits.SYNTAX_ERRORS:
            fix = problem.fix
            fix = fix and (fix[0], fix[1]._replace(span=fix[1].span.shifted(start)))
            self.problems.append(problem._replace(span=span, fix=fix))

    def _frame(self, graph: Graph, lines: list[Line]) -> list[Line]:
        """Reads the header and the closing brace, and gives the lines between them."""
        first = next((i for i, (_, text) in enumerate(lines) if text.startswith(("graph", "%"))), 0)
        start, header = lines[first]
        if first:
            self.report(Scanner(lines[0][1]).expected("`graph @name {`").problem, lines[0][0])
        try:
            name = parse_header(header)
            graph.name, graph.name_span = name.group(), Span(*name.span()).shifted(start)
        except StatementError as fault:
            if not first:
                self.report(fault.problem, start)
        close = next((i for i in range(first, len(lines)) if lines[i][1][0] == "}"), None)
        last_start, last = lines[-1 if close is None else close]
        end = last_start + len(last)
        if close is None:
            self.report(Problem("syntax", Span(end - 1, end), "expected `}` on a line of its own after this"))
        elif last != "}":
            scanner = Scanner(last)
            scanner.take("}")
            self.report(scanner.expected("the end of the line").problem, last_start)
        has_header = header[0] != "%"
        graph.span = Span(start, end)
        graph.body_span = Span(start + max(header.find("{"), 0) if has_header else start, end)
        return lines[first + has_header : close]


def _parsed(text: str) -> Statement | Problem | None:
    try:
        return None if text.startswith("return") else parse_node(text)
    except StatementError as fault:
        return fault.problem


class _BodyReader:
    def __init__(self, file: FileReader, graph: Graph, body: Body) -> None:
        self.file, self.graph, self.body = file, graph, body
        self.types: dict[str, Typed | None] = {}  # of the lines so far; None for one that does not parse
        self.early_uses: list[tuple[str, Span, str]] = []  # the id, where, and the node that reads it

    def read(self) -> None:
        for (start, text), statement in zip(self.body.lines, self.body.statements, strict=True):
            if isinstance(statement, Statement):
                self._statement(start, text, statement)
            elif statement is None:
                self._return(start, text)
            else:
                self._broken(start, text, statement)
        # The analysis finds the other uses of an id that is not defined yet. To it, inputs come first
        # and outputs last.
        inputs = {value.name for value in self.graph.inputs}
        for name, span, user in self.early_uses:
            if name in inputs or (not user and name in self.types):
                message, hint = f"`{name}` is used above its definition", "move its line above this one"
                self.file.report(Problem("undefined-value", span, message, hint, user or name))

    @cached_property
    def _ids(self) -> set[str]:
        return {found.result.name for found in self.body.statements if isinstance(found, Statement)}

    @cached_property
    def _sources(self) -> Sources:
        """Inputs are the first choice: `Concat` and `Reshape` reuse a symbol for another size."""
        statements = [found for found in self.body.statements if isinstance(found, Statement)]
        sources: dict[str, tuple[str, int]] = {}
        for statement in (*(found for found in statements if found.payload.op in INPUT_OPS), *statements):
            for axis, dim in enumerate(statement.result.dims):
                if isinstance(dim, str) and dim not in sources:
                    sources[dim] = statement.result.name, axis
        return sources

    def _sources_of(self, value: Typed) -> Sources:
        # The first value to have a dim is an input, a line above, or this very one.
        found = {dim: self._sources[dim] for dim in value.dims if isinstance(dim, str)}
        return {dim: source for dim, source in found.items() if source[0] != value.name}

    def _statement(self, start: int, text: str, statement: Statement) -> None:
        graph, types, result = self.graph, self.types, statement.result
        operands = [*map(types.get, statement.operands)]
        if None in operands:
            for operand, span in zip(statement.operands, statement.layout.inputs, strict=True):
                self._use(operand, span.shifted(start), result.name)
        if result.name in types:
            self._add(unknown_node(statement), start)
            return
        types[result.name] = result
        sources = self._sources_of(result) if statement.spelling == "Expand" else _NO_SOURCES
        memo = self.file.previous.lowered.get(text)
        if memo is None or memo[0] != operands or memo[1] != sources:
            memo = operands, sources, lower(text, statement, operands, sources)
        self.file.kept.lowered[text] = memo
        nodes, value, problem = memo[2]
        if problem:
            self.file.report(problem, start)
        for node in nodes:
            self._add(node, start)
        block = graph.values if nodes else graph.inputs
        block.append(value)
        block.starts.append(start)

    def _add(self, node: Node, start: int) -> None:
        self.graph.nodes.append(node)
        self.graph.nodes.starts.append(start)

    def _use(self, name: str, span: Span, user: str) -> None:
        if name not in self.types:
            self.early_uses.append((name, span, user))

    def _broken(self, start: int, text: str, problem: Problem) -> None:
        found = ID.match(text)
        name = id_of(found) if found else ""
        self.file.report(problem._replace(value=name), start)
        # A half-typed `%1` on the way to `%12` must not clash with the real one.
        if found and name not in self._ids and name not in self.types:
            self.types[name] = None
            self._add(
                Node("", (), (name,), layout=Layout(len(text), (Span(*found.span()),)), broken=text), start
            )
        else:
            self.file.unread.append(text)
            self._add(Node("", (), (), layout=Layout(len(text)), broken=text), start)

    def _return(self, start: int, text: str) -> None:
        try:
            ids = parse_return(text)
        except StatementError as fault:
            self.file.report(fault.problem, start)
            self.file.unread.append(text)
            ids = [found for found in ID.finditer(text) if id_of(found) in self.types]
        for found in ids:
            length, name = len(found.group()), id_of(found)
            self._use(name, Span(*found.span()).shifted(start), "")
            self.graph.outputs.append(Value(name, layout=Layout(length, (Span(0, length),))))
            self.graph.outputs.starts.append(start + found.start())
