"""What is drawn between the user's words: inlay hints and code lenses."""

from collections.abc import Iterator

from nanlint_server.facts.fact import Fact
from nanlint_server.ir.graph import Node, Placed, Site, graphs_of
from nanlint_server.ir.source import Span
from nanlint_server.lint.report import Report
from nanlint_server.lsp.features.mentions import mentions_in
from nanlint_server.lsp.features.view import View, index_at, placed
from nanlint_server.lsp.jobs import PARITY, PROBE
from nanlint_server.lsp.text import Json
from nanlint_server.ops.resolved import is_constant
from nanlint_server.rules.describe import number_text
from nanlint_server.words import counted, plain

_TYPE = 1
_SHOWN_ELEMENTS = 6
_LONGEST_LABEL = 60

_Hints = Iterator[tuple[int, str]]


def inlay_hints(view: View, span: Span) -> list[Json]:
    found = sorted(
        (offset, label)
        for model in view.parsed.models
        for place in graphs_of(model)
        for offset, label in (_rlx_hints if view.is_rlx else _types)(view, place, span)
        if span.start <= offset <= span.end
    )
    positions = view.text.positions([offset for offset, _ in found])
    style = {"paddingLeft": True} if view.is_rlx else {"kind": _TYPE}
    return [
        {"position": position, "label": _cut(plain(label)), **style}
        for position, (_, label) in zip(positions, found, strict=True)
    ]


def _cut(label: str) -> str:
    return label if len(label) <= _LONGEST_LABEL else label[: _LONGEST_LABEL - 1] + "…"


def _nodes_in(place: Placed, span: Span) -> Iterator[tuple[Node, Site]]:
    nodes = place.graph.nodes
    for index in range(max(index_at(place, nodes, span.start), 0), index_at(place, nodes, span.end) + 1):
        if not nodes[index].is_inner:
            yield nodes[index], Site(nodes[index], nodes.start(index, place.base))


def _types(view: View, place: Placed, span: Span) -> _Hints:
    tables = view.tables(place)
    for node, site in _nodes_in(place, span):
        if is_constant(node) and "value" in node.attributes.values:
            continue  # its type is written there
        for mention in mentions_in(view, place.graph, site):
            # The calls of a function may disagree.
            facts = {table[mention.name] for table in tables if mention.defines and mention.name in table}
            types = {view.type_of(fact) for fact in facts}
            if len(types) == 1 and (spelled := types.pop()):
                yield mention.span.end, f": {spelled}"


def _rlx_hints(view: View, place: Placed, span: Span) -> _Hints:
    """RLX writes every type out. What it hides is the names of operands, and the values of constants."""
    graph, tables = place.graph, view.tables(place)
    names = {value.name: value.alias for value in graph.inputs}
    names |= {node.value: node.lowering.label for node in graph.nodes if node.lowering}
    for node, site in _nodes_in(place, span):
        for mention in mentions_in(view, graph, site):
            if not mention.defines and names.get(mention.name):
                yield mention.span.end, names[mention.name]
        for table in tables:
            if node.value in table and (elements := _elements(table[node.value])):
                yield view.extent(site).end, f"= {elements}"


def _elements(fact: Fact) -> str:
    array = fact.fill if fact.value is None else fact.value
    if array is None:
        return ""
    numbers = [number_text(each) for each in array.flat[:_SHOWN_ELEMENTS].tolist()]
    return ", ".join(numbers + ["…"] * (array.size > _SHOWN_ELEMENTS))


def not_analysed(report: Report) -> str:
    counts = {
        "unknown op": sum(report.unknown_ops.values()),
        "undecided broadcast": report.undecided_broadcasts,
        "missing weight": report.missing_weights,
        "unfolded constant": report.unfolded,
    }
    return ", ".join(counted(count, noun) for noun, count in counts.items() if count)


def lenses(view: View) -> list[Json]:
    graphs = [Placed(model.graph, 0) for model in view.parsed.models[:1]]
    name = next((placed(main, main.graph.name_span or main.graph.span) for main in graphs), None)
    if not name:
        return []
    commands: list[Json] = [
        {"title": "Run parity", "command": PARITY, "arguments": [view.uri]},
        {"title": "Probe", "command": PROBE, "arguments": [view.uri]},
    ]
    if skipped := not_analysed(view.report):
        commands.append({"title": f"Not analysed: {skipped}", "command": ""})
    return [{"range": view.text.range(Span(name.start, name.start)), "command": each} for each in commands]
