"""Graphs and their lists of statements. A broken statement is kept, and reading goes on after it."""

from nanlint_server import limits
from nanlint_server.formats.onnx_text import recovery
from nanlint_server.formats.onnx_text.cursor import Cursor, ParseError, unclosed_string
from nanlint_server.formats.onnx_text.nodes import SharedAttributes, read_node
from nanlint_server.formats.onnx_text.plain_nodes import PlainNodes
from nanlint_server.formats.onnx_text.reuse import Reuse
from nanlint_server.formats.onnx_text.values import read_value
from nanlint_server.formats.syntax import Problem
from nanlint_server.ir.graph import Block, Graph, Node, Value
from nanlint_server.ir.source import Layout, Span


class GraphReader:
    def __init__(self, cursor: Cursor, attributes: SharedAttributes, reuse: Reuse | None = None) -> None:
        self.cursor = cursor
        self.attributes = attributes
        self.plain_nodes = PlainNodes(cursor, attributes)
        self.reuse = reuse
        self.base = 0  # what the current graph's starts count from
        self.depth = 0
        self.faulty: list[int] = []
        self.unread: list[str] = []
        self.headers: list[Span] = []

    def report(self, error: ParseError, start: int) -> Problem:
        """Records the error of the statement at `start`."""
        cursor = self.cursor
        if cursor.long_string >= start:
            error = unclosed_string(cursor.text, cursor.long_string)
        cursor.long_string = -1
        cursor.problems.append(error.problem)
        return error.problem

    def gave_up(self) -> bool:
        """Skips the rest of a file that has too many errors to be a graph."""
        cursor = self.cursor
        if len(cursor.problems) >= limits.SYNTAX_ERRORS and cursor.peek():
            message = f"after {limits.SYNTAX_ERRORS} errors, the rest of the file was not read"
            cursor.problems.append(Problem("not-analysed", Span(cursor.pos, cursor.pos + 1), message))
            self.skip_to(len(cursor.text), cursor.pos)
        return len(cursor.problems) >= limits.SYNTAX_ERRORS

    def skip_to(self, pos: int, start: int) -> None:
        self.unread.append(self.cursor.text[start:pos])
        self.cursor.move(pos)

    def subgraph(self, holder: int) -> Graph:
        cursor = self.cursor
        if self.depth >= limits.NESTING:
            raise ParseError(Span(cursor.pos, cursor.pos + 1), f"graphs nest more than {limits.NESTING} deep")
        outer, self.base = self.base, holder
        self.depth += 1
        try:
            graph, start = Graph(), cursor.pos
            self.name(graph)
            self.signature(graph)
            self.body(graph, start)
            return graph
        finally:
            self.base = outer
            self.depth -= 1

    def name(self, graph: Graph) -> None:
        start = self.cursor.pos
        name = self.cursor.optional_name()
        if name is None:
            raise self.cursor.unexpected_start(
                "a graph, as in `g (float[2] x) => (float[2] y) { y = Relu(x) }`"
            )
        graph.name = name
        graph.name_span = Span(start, self.cursor.end).shifted(-self.base)

    def signature(self, graph: Graph, is_function: bool = False) -> None:
        cursor = self.cursor
        if cursor.take("("):
            graph.inputs = self.entries("inputs", ")", is_function)
        elif is_function:
            raise cursor.expected("`(`")
        cursor.expect("=>")
        cursor.expect("(")
        graph.outputs = self.entries("outputs", ")", is_function)
        if cursor.take("<"):
            graph.values = self.entries("values", ">", is_function)
        if cursor.peek() != "{":
            raise cursor.expected("`{`")

    def entries(self, role: str, closer: str, is_function: bool) -> Block[Value]:
        cursor = self.cursor
        block: Block[Value] = Block()
        done = cursor.take(closer)
        while not done and not self.gave_up():
            reused = (
                self.reuse.extend(block, role, cursor.pos, self.base) if self.reuse and not is_function else 0
            )
            cursor.move(reused or cursor.pos)
            start, problems = cursor.pos, len(cursor.problems)
            try:
                value = read_value(cursor, with_data=role != "outputs" and not is_function)
                done = cursor.take(closer)
                if not done:
                    cursor.expect(",", f"`,` or `{closer}`")
            except ParseError as error:
                del cursor.problems[problems:]
                self.report(error, start)
                end, resume, done = recovery.next_entry(cursor.text, start, closer)
                value = Value("", layout=Layout(end - start), broken=cursor.text[start:end])
                self.skip_to(resume, start)
            if len(cursor.problems) > problems or is_function:
                self.faulty.append(start)
            elif self.reuse:
                value = self.reuse.unchanged(value, role, start)
            block.append(value)
            block.starts.append(start - self.base)
        return block

    def body(self, graph: Graph, graph_start: int) -> None:
        cursor, nodes, text = self.cursor, graph.nodes, self.cursor.text
        opening = cursor.pos
        cursor.expect("{")
        while cursor.pos < len(text) and text[cursor.pos] != "}":
            until = len(text)
            if self.reuse:
                cursor.pos, until = (
                    self.reuse.extend(nodes, "nodes", cursor.pos, self.base),
                    self.reuse.change_end,
                )
            if not self.plain_nodes.read(nodes, self.base, until):
                nodes.starts.append(cursor.pos - self.base)
                nodes.append(self.node())
        if not cursor.take("}") and len(cursor.problems) < limits.SYNTAX_ERRORS:
            cursor.problems.append(Problem("syntax", Span(opening, opening + 1), "this `{` is never closed"))
        graph.span = Span(graph_start, cursor.end).shifted(-self.base)
        graph.body_span = Span(opening, cursor.end).shifted(-self.base)

    def node(self) -> Node:
        cursor = self.cursor
        start, problems = cursor.pos, len(cursor.problems)
        try:
            node = read_node(cursor, self.attributes, lambda: self.subgraph(start))
        except ParseError as error:
            del cursor.problems[problems:]
            node = self.broken_node(error, start)
        if len(cursor.problems) > problems:
            self.faulty.append(start)
            cursor.problems[problems:] = [
                problem._replace(value=problem.value or node.value) for problem in cursor.problems[problems:]
            ]
            self.gave_up()
        return node

    def broken_node(self, error: ParseError, start: int) -> Node:
        cursor = self.cursor
        problem = self.report(error, start)
        end, resume = recovery.next_statement(
            cursor.text, start, problem.span.start if problem.span else start
        )
        if problem.span and problem.span.start >= resume:
            # The parser took the start of the next statement for the rest of this one.
            last = Span(start, max(end, start + 1))
            cursor.problems[-1] = Problem(
                "syntax", last, "this node is incomplete", "a node reads `y = Op(x)`"
            )
        statement = cursor.text[start:end]
        outputs = recovery.outputs_of(statement)
        if not outputs or "\n" in statement or statement.count("(") > 1:
            self.unread.append(statement)
        cursor.move(resume)
        cursor.end = end
        return Node("", (), outputs, layout=Layout(end - start), broken=statement)
