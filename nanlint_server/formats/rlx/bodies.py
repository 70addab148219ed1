"""Lowers statements into a graph, however they were spelt. One that does not parse costs only itself."""

from collections.abc import Iterable
from typing import Any

from nanlint_server import limits
from nanlint_server.formats.rlx.builder import OPSET, Sources
from nanlint_server.formats.rlx.dtypes import Typed
from nanlint_server.formats.rlx.lowering import DOMAIN, INPUT_OPS, lower, unknown_node
from nanlint_server.formats.rlx.parse_cache import Memo
from nanlint_server.formats.rlx.statements import Statement
from nanlint_server.formats.syntax import Problem
from nanlint_server.ir.graph import Graph, Model, Node, Value
from nanlint_server.ir.source import Layout, Span

_IR_VERSION = 11
_NO_SOURCES: Sources = {}


def model_of(graph: Graph, **header: Any) -> Model:
    return Model(graph, {"": OPSET, DOMAIN: 1}, _IR_VERSION, header=header)


def sources_in(statements: Iterable[Statement], of_inputs: bool) -> dict[str, tuple[str, int]]:
    """The first value to have each dynamic dim, among the inputs or among the others."""
    sources: dict[str, tuple[str, int]] = {}
    for statement in statements:
        if (statement.payload.op in INPUT_OPS) == of_inputs:
            for axis, dim in enumerate(statement.result.dims):
                if isinstance(dim, str) and dim not in sources:
                    sources[dim] = statement.result.name, axis
    return sources


def has_misread(nodes: Iterable[Node]) -> bool:
    return any(node.lowering and node.lowering.misread for node in nodes)


class FileReading:
    """What the graphs of one file share. Lowerings are looked up in `known`, and noted in `lowered`."""

    def __init__(self, known: dict[str, Memo], lowered: dict[str, Memo]) -> None:
        self.known, self.lowered = known, lowered
        self.problems: list[Problem] = []
        self.unread: list[str] = []
        self.has_misreads = False

    def report(self, problem: Problem, start: int = 0) -> None:
        span = problem.span and problem.span.shifted(start)
        if len(self.problems) == limits.SYNTAX_ERRORS:
            message = f"after {limits.SYNTAX_ERRORS} errors, the others are not listed"
            self.problems.append(Problem("not-analysed", span, message))
        elif len(self.problems) < limits.SYNTAX_ERRORS:
            fix = problem.fix
            fix = fix and (fix[0], fix[1]._replace(span=fix[1].span.shifted(start)))
            self.problems.append(problem._replace(span=span, fix=fix))


class BodyReader:
    def __init__(self, file: FileReading, graph: Graph, of_inputs: Sources, of_others: Sources) -> None:
        self.file, self.graph = file, graph
        graph.nodes_own_notes = True
        self.input_sources = of_inputs
        # Inputs are the first choice: `Concat` and `Reshape` reuse a symbol for another size.
        self.sources = {**of_others, **of_inputs}
        self.types: dict[str, Typed | None] = {}  # of the statements so far; None for one that does not parse
        self.redefines = False
        self.early_uses: list[tuple[str, Span, str]] = []  # the id, where, and the node that reads it

    def statement(self, start: int, text: str, statement: Statement) -> bool:
        """Gives whether it was lowered with no fault in it or in its operands."""
        graph, types, result = self.graph, self.types, statement.result
        operands = [*map(types.get, statement.operands)]
        if None in operands:
            for operand, span in zip(statement.operands, statement.layout.inputs, strict=True):
                self._use(operand, span.shifted(start), result.name)
        if result.name in types:
            self.redefines = True
            self._add(unknown_node(statement, is_faulty=True), start)
            return False
        types[result.name] = result
        sources = self._sources_of(statement)
        memo = self.file.known.get(text)
        if memo is None or memo[0] != operands or memo[1] != sources:
            memo = operands, sources, lower(text, statement, operands, sources)
        self.file.lowered[text] = memo
        nodes, value, problem = memo[2]
        if problem:
            self.file.report(problem, start)
        self.file.has_misreads |= has_misread(nodes[-1:])
        for node in nodes:
            self._add(node, start)
        block = graph.values if nodes else graph.inputs
        block.append(value)
        block.starts.append(start)
        return not problem and None not in operands

    def broken(self, start: int, text: str, problem: Problem, name: str, span: Span, taken: bool) -> None:
        """`name` is what it was to define, at `span`. It is `taken` if a whole statement defines it too."""
        self.file.report(problem._replace(value=name), start)
        # A half-typed `%1` on the way to `%12` must not clash with the real one.
        if name and not taken and name not in self.types:
            self.types[name] = None
            self._add(Node("", (), (name,), layout=Layout(len(text), (span,)), broken=text), start)
        else:
            self.file.unread.append(text)
            self._add(Node("", (), (), layout=Layout(len(text)), broken=text), start)

    def output(self, start: int, name: str, layout: Layout, alias: str = "") -> None:
        self._use(name, layout.outputs[0].shifted(start), "")
        self.graph.outputs.append(Value(name, layout=layout, alias=alias))
        self.graph.outputs.starts.append(start)

    def finish(self) -> None:
        """The analysis finds the other uses of an id before its definition. To it, inputs come first."""
        inputs = {value.name for value in self.graph.inputs if self.early_uses}
        for name, span, user in self.early_uses:
            if name in inputs or (not user and name in self.types):
                message, hint = f"`{name}` is used above its definition", "move its line above this one"
                self.file.report(Problem("undefined-value", span, message, hint, user or name))

    def _sources_of(self, statement: Statement) -> Sources:
        if statement.spelling != "Expand":
            return self.input_sources if statement.lower else _NO_SOURCES
        # The first value to have a dim is an input, a statement above, or this very one.
        result = statement.result
        found = {dim: self.sources[dim] for dim in result.dims if isinstance(dim, str)}
        return {dim: source for dim, source in found.items() if source[0] != result.name}

    def _add(self, node: Node, start: int) -> None:
        self.graph.nodes.append(node)
        self.graph.nodes.starts.append(start)

    def _use(self, name: str, span: Span, user: str) -> None:
        if name not in self.types:
            self.early_uses.append((name, span, user))
