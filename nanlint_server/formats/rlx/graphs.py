"""Reads the lines of a file into graphs. A line that does not parse costs only itself."""

from nanlint_server.formats.rlx.bodies import BodyReader, FileReading, model_of, sources_in
from nanlint_server.formats.rlx.parse_cache import Body, CachedLine, RlxParseCache
from nanlint_server.formats.rlx.scanner import Scanner, StatementError
from nanlint_server.formats.rlx.statements import ID, Statement, id_of, parse_header, parse_node, parse_return
from nanlint_server.formats.syntax import Problem
from nanlint_server.ir.graph import Graph, Model
from nanlint_server.ir.source import Layout, Span

# Where a line starts, and its text without the blanks around it. A plain tuple, for speed.
Line = tuple[int, str]


class FileReader(FileReading):
    def __init__(self, previous: RlxParseCache) -> None:
        self.previous = previous
        self.kept = RlxParseCache()
        super().__init__(previous.lowered, self.kept.lowered)

    def model(self, lines: list[Line], end: Span) -> Model:
        """The graph in these lines, none of them blank or a comment. A missing one is reported at `end`."""
        graph = Graph()
        if lines:
            self._body(graph, self._frame(graph, lines))
        else:
            self.report(Problem("syntax", end, "expected `graph @name {`, but there is no graph"))
        return model_of(graph)

    def _body(self, graph: Graph, lines: list[Line]) -> None:
        known = self.previous.parsed
        read = [(start, text, known.get(text) or _parsed(text)) for start, text in lines]
        self.kept.parsed.update((text, found) for _, text, found in read)
        whole = [(start, text, found) for start, text, found in read if isinstance(found, Statement)]
        self.kept.bodies.append(Body(lambda: map(CachedLine._make, whole), graph.nodes))
        statements = [statement for _, _, statement in whole]
        ids = {statement.result.name for statement in statements}
        body = BodyReader(self, graph, sources_in(statements, True), sources_in(statements, False))
        for start, text, found in read:
            if isinstance(found, Statement):
                body.statement(start, text, found)
            elif found is None:
                self._return(body, start, text)
            else:
                name, span = (
                    (id_of(head), Span(*head.span())) if (head := ID.match(text)) else ("", Span(0, 0))
                )
                body.broken(start, text, found, name, span, name in ids)
        body.finish()

    def _return(self, body: BodyReader, start: int, text: str) -> None:
        try:
            ids = parse_return(text)
        except StatementError as fault:
            self.report(fault.problem, start)
            self.unread.append(text)
            ids = [found for found in ID.finditer(text) if id_of(found) in body.types]
        for found in ids:
            length = len(found.group())
            body.output(start + found.start(), id_of(found), Layout(length, (Span(0, length),)))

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
