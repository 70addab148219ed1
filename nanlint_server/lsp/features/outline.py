"""Document symbols and folding. Editors ask for both after every pause, so neither lays out plain nodes."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from lsprotocol.types import SymbolKind

from nanlint_server import limits
from nanlint_server.ir.graph import Placed, Site, Value, graphs_of
from nanlint_server.ir.source import Span
from nanlint_server.lsp.features.mentions import mentions_in
from nanlint_server.lsp.features.view import View, placed, subgraphs, tops
from nanlint_server.lsp.text import Json
from nanlint_server.words import plain

# A node that was read without a layout has one output and no escapes, and ends with its operands.
_PLAIN_NODE = re.compile(r'(?:\[(?:"[^"]*+"|\w++)\] *+)?("[^"]*+"|\w++)(?:"[^"]*+"|[^")]++)*+\)')


class _Symbol(NamedTuple):
    name: str
    detail: str
    kind: SymbolKind
    span: Span
    name_span: Span
    depth: int


def symbols(view: View, nested: bool) -> list[Json]:
    graphs = (top for model in view.parsed.models for top in tops(model))
    found = list(islice((each for top in graphs for each in _graph(view, top, "", 0)), limits.SYMBOLS))
    ranges = iter(view.text.ranges([span for each in found for span in (each.span, each.name_span)]))
    result: list[Json] = []
    parents = [result]  # the list that takes a symbol, by depth
    for symbol, whole, name in zip(found, ranges, ranges, strict=True):
        # VS Code refuses the whole outline over one blank name.
        entry: Json = {"name": plain(symbol.name).strip() or '""', "kind": symbol.kind.value}
        if nested:
            entry |= {"detail": plain(symbol.detail), "range": whole, "selectionRange": name, "children": []}
            parents[symbol.depth].append(entry)
            parents[symbol.depth + 1 :] = [entry["children"]]
        else:
            result.append(entry | {"location": {"uri": view.uri, "range": whole}})
    return result


def _graph(view: View, place: Placed, detail: str, depth: int) -> Iterator[_Symbol]:
    graph = place.graph
    span = placed(place, graph.span)
    if not span:
        return
    name_span = placed(place, graph.name_span) or Span(span.start, span.start)
    kind = SymbolKind.Module
    if place.function and not place.parent:
        kind, detail = SymbolKind.Function, place.function.domain
    yield _Symbol(graph.name, detail, kind, span, name_span, depth)
    for block in (graph.inputs, graph.values):
        for index, value in enumerate(block):
            if value.name and (value.tensor or block is graph.inputs):
                yield _declared(view, value, block.start(index, place.base) or 0, depth + 1)
    for index, node in enumerate(graph.nodes):
        if node.value and not node.is_inner:
            yield _computed(view, place, index, depth + 1)
            if node.attributes.graphs:
                for (role, _), inner in zip(node.attributes.graphs, subgraphs(place, index), strict=True):
                    yield from _graph(view, inner, role, depth + 2)


def _declared(view: View, value: Value, start: int, depth: int) -> _Symbol:
    site, declared = Site(value, start), value.type
    is_tensor = declared and declared.kind == "tensor"
    detail = view.parsed.syntax.spell_type(declared.dtype, declared.dims) if declared and is_tensor else ""
    kind = SymbolKind.Constant if value.tensor or value.is_weight else SymbolKind.Field
    name_span = next(iter(view.layout(site).outputs), Span(0, 0)).shifted(start)
    return _Symbol(f"{value.name} {value.alias}", detail, kind, view.extent(site), name_span, depth)


def _computed(view: View, place: Placed, index: int, depth: int) -> _Symbol:
    node, start = place.graph.nodes[index], place.graph.nodes.start(index, place.base) or 0
    if not node.layout and (found := _PLAIN_NODE.match(view.parsed.text, start)):
        span, name_span = Span(*found.span()), Span(*found.span(1))
    else:
        site = Site(node, start)
        names = (each.span for each in mentions_in(view, place.graph, site) if each.defines)
        span, name_span = view.extent(site), next(names, Span(start, start))
    kind = SymbolKind.Constant if node.op == "Constant" else SymbolKind.Variable
    label = node.lowering.label if node.lowering else ""
    return _Symbol(f"{node.value} {label}", node.spelling, kind, span, name_span, depth)


def folds(view: View) -> list[Json]:
    """A closing bracket on a line of its own stays in sight."""
    text = view.text
    ends: dict[int, int] = {}
    for span in _brackets(view):
        first, last = text.line_of(span.start), text.line_of(span.end - 1)
        last -= not text.string[text.line(last).start : span.end - 1].strip()
        if last > first:
            ends.setdefault(first, last)
    found: list[Json] = [{"startLine": first, "endLine": last} for first, last in sorted(ends.items())]
    mark = view.parsed.syntax.comment
    for run in re.finditer(rf"{mark}[^\n]*+(?:\n[ \t]*+{mark}[^\n]*+)*+", text.string):
        first, last = text.line_of(run.start()), text.line_of(run.end() - 1)
        first += bool(text.string[text.line(first).start : run.start()].strip())
        if last > first:
            found.append({"startLine": first, "endLine": last, "kind": "comment"})
    return found


def _brackets(view: View) -> Iterator[Span]:
    """Headers, lists of values and bodies."""
    text = view.parsed.text
    for model in view.parsed.models:
        done = 0
        for place in graphs_of(model):
            graph = place.graph
            span, body = placed(place, graph.span), placed(place, graph.body_span)
            if not span or not body:
                continue
            yield body
            if view.is_rlx:
                continue
            if not place.parent:
                header = re.compile(r"^[ \t]*(<.*>)", re.S | re.M).search(text, done, span.start)
                yield from [Span(*header.span(1))] if header else []
                done = span.end
            for block, (opener, closer) in (
                (graph.inputs, "()"),
                (graph.outputs, "()"),
                (graph.values, "<>"),
            ):
                if block:
                    end = view.extent(Site(block[-1], block.start(len(block) - 1, place.base))).end
                    start = text.rfind(opener, span.start, block.start(0, place.base))
                    yield Span(max(start, span.start), max(text.find(closer, end, body.start) + 1, end))
