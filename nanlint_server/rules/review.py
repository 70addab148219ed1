"""What a rule looks at: one analysed graph, and where its statements are."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, Literal, TypeVar

from nanlint_server.analysis.result import Analysis, Scope
from nanlint_server.analysis.runs import Broadcasts
from nanlint_server.formats.syntax import Parsed
from nanlint_server.ir.graph import Node, Site
from nanlint_server.ir.recent import Recent
from nanlint_server.ir.source import Span
from nanlint_server.ops.events import Refusal
from nanlint_server.rules.findings import Finding, Fix, Severity
from nanlint_server.targets.judging import NO_OBJECTION, Judgement, judge
from nanlint_server.targets.target import Target

E = TypeVar("E")
Part = Literal[
    "statement", "name", "op", "call", "value"
]  # "value" is a literal's elements, or else the call

# A longer literal is pointed at by its name.
_SHORT_LITERAL = 60


class Review:
    def __init__(
        self,
        parsed: Parsed,
        analysis: Analysis,
        memory: Recent[Any],
        targets: tuple[Target, ...],
    ) -> None:
        self.targets = targets
        self._memory = memory  # findings and other work, from earlier versions of the text
        self.parsed = parsed
        self.syntax = parsed.syntax
        self.analysis = analysis
        self._events: dict[type, list[tuple[Scope, Site, int, Any]]] = defaultdict(list)
        for scope in analysis.scopes:
            for site, index, event in scope.events:
                self._events[type(event)].append((scope, site, index, event))

    def events(self, kind: type[E]) -> list[tuple[Scope, Site, int, E]]:
        """Each with its scope, its statement and the node's index, which is -1 for a declaration."""
        return self._events[kind]

    def refusals(self, rule: str) -> Iterator[tuple[Scope, Site, int, Refusal]]:
        return (row for row in self.events(Refusal) if row[3].rule == rule)

    @cached_property
    def broadcasts(self) -> list[tuple[Scope, int, Judgement]]:
        """Those that can run, and that there is something to say of. Each has its node's index."""
        targets = self.token(self.targets)
        return [
            (scope, first + at, judgement)
            for scope in self.analysis.scopes
            if scope.taken
            for first, run in scope.run_broadcasts
            for at, judgement in self.remembered((run, targets), _objections, run, self.targets)
        ]

    @cached_property
    def is_whole(self) -> bool:
        """False while some statement does not parse or some name leads nowhere."""
        broken = any(problem.rule == "syntax" for problem in self.parsed.problems)
        return (
            not broken
            and not any(self.refusals("undefined-value"))
            and not any(self.refusals("redefined-value"))
        )

    def span(self, site: Site, part: Part = "statement") -> Span | None:
        if site.start is None:
            return None
        layout = self.parsed.layout(site.item, site.start)
        if part == "statement":
            return Span(site.start, site.start + layout.length)
        item, found = site.item, Span(0, layout.length)
        if part == "value":
            if layout.data and layout.data.end - layout.data.start <= _SHORT_LITERAL:
                return layout.data.shifted(site.start)
            part = "call" if isinstance(item, Node) and item.inputs else "name"
        if part == "name":
            found = next((span for span in layout.outputs if span.end > span.start), found)
        elif layout.op and layout.op.end > layout.op.start:
            plain = part == "call" and isinstance(item, Node) and not item.attributes.graphs
            found = Span(layout.op.start, layout.operands.end) if plain and layout.operands else layout.op
        return found.shifted(site.start)

    def operand_span(self, site: Site, index: int) -> Span | None:
        node = site.item
        if site.start is None or not isinstance(node, Node):
            return None
        spans = self.parsed.layout(node, site.start).inputs
        written = node.lowering.operands if node.lowering else node.inputs
        if node.lowering and index < len(node.inputs):
            index = written.index(node.inputs[index]) if node.inputs[index] in written else len(spans)
        if index < len(spans) and spans[index].end > spans[index].start:
            return spans[index].shifted(site.start)
        return self.span(site, "op")

    def remembered(self, basis: object, work: Callable[..., E], *arguments: object) -> E:
        """What `work` gives, which must depend on `basis` alone. It is kept from edit to edit."""
        found: E | None = self._memory[basis]
        if found is None:
            found = self._memory[basis] = work(*arguments)
        return found

    def token(self, *basis: object) -> object:
        """One object for as long as `basis` stays the same. As part of a key, it is far quicker to hash."""
        return self.remembered(basis, object)

    def keep(self, basis: object, finding: Finding) -> Finding:
        """For a finding that has no path, lies within one statement and depends on `basis` alone."""
        self._memory[basis] = finding
        return finding

    def recalled(self, basis: object, site: Site) -> Finding | None:
        """A finding that was kept, moved to where its statement is now."""
        old: Finding | None = self._memory[basis]
        if old is None or old.span is None or old.statement is None or site.start is None:
            return None
        if by := site.start - old.statement.start:
            # A keystroke moves half of all findings, and `Finding(...)` or `_replace` takes twice as long.
            fixes: tuple[Fix, ...] = ()
            for title, safety, _, repair, opsets, also in old.fixes:
                fixes += (tuple.__new__(Fix, (title, safety, site, repair, opsets, also)),)
            span, statement = old.span.shifted(by), old.statement.shifted(by)
            head = old.rule, old.severity, span, old.value, old.message, old.hint, (), fixes
            tail = old.group, old.where, statement, old.nodes, ()
            old = self._memory[basis] = tuple.__new__(Finding, head + tail)
        return old

    def finding(
        self,
        rule: str,
        severity: Severity,
        scope: Scope,
        site: Site,
        span: Span | None,
        message: str,
        **more: Any,
    ) -> Finding:
        where = _in_words(scope, site) if site.start is None else ""
        statement, nodes = self.span(site), nodes_around(scope, site)
        return Finding(
            rule,
            severity,
            span,
            site.item.value,
            message,
            where=where,
            statement=statement,
            nodes=nodes,
            **more,
        )


def _objections(run: Broadcasts, targets: tuple[Target, ...]) -> list[tuple[int, Judgement]]:
    judged = ((at, judge(broadcast, targets)) for at, broadcast in run.found)
    return [pair for pair in judged if pair[1] is not NO_OBJECTION]


def nodes_around(scope: Scope, site: Site) -> tuple[Node, ...]:
    """A node, and those that hold or call it. Nothing for a declaration."""
    if not isinstance(site.item, Node):
        return ()
    nodes: tuple[Node, ...] = (site.item,)
    while scope.parent:
        nodes += (scope.parent.graph.nodes[scope.holder],)
        scope = scope.parent
    return nodes


def shown(scope: Scope, name: str) -> str:
    """A value's name in a message. A step inside a lowered statement goes by the value that it stands for."""
    while (node := scope.producer(name) if "." in name and name[0] == "%" else None) and node.is_inner:
        if node.lowering and node.lowering.part:
            return node.lowering.part
        if not node.inputs:
            return f"a constant of `{node.spelling}`"
        name = node.inputs[0]
    return f"`{name}`"


def _in_words(scope: Scope, site: Site) -> str:
    item = site.item
    if isinstance(item, Node):
        words = (
            f"node `{item.name}` ({item.op})"
            if item.name
            else f"the {item.op} node that gives `{item.value}`"
        )
    else:
        words = f"{'initializer' if item.tensor else 'value'} `{item.name}`"
    while scope.parent and not scope.is_call:
        holder = scope.parent.graph.nodes[scope.holder]
        attribute = next((name for name, graph in holder.attributes.graphs if graph is scope.graph), "")
        words += f", in subgraph `{scope.graph.name}`"
        words += f" (`{attribute}` of {holder.op} `{holder.name or holder.value}`)"
        scope = scope.parent
    return words + (f", in function `{scope.graph.name}`" if scope.is_call else "")
