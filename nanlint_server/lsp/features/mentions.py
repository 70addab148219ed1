"""Where the text names a value, an op or a function, in broken statements too."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from nanlint_server.formats.onnx_text.cursor import WORD, unquote
from nanlint_server.ir.graph import Function, Graph, Node, Placed, Site, Value, graphs_of
from nanlint_server.ir.source import Span
from nanlint_server.lsp.features.view import View, absolute_span, enclosing_graphs, holds, subgraphs

_RANGE_COMMENT = re.compile(r'nanlint:\s*range\s+("(?:[^"\\]|\\.)*"|\S+)')
_DECLARED_NAME = re.compile(rf'\s*{WORD}(?:\s*\[[^\]]*\]\s*|\s+)({WORD}|"(?:[^"\\\n]|\\.)*")')


class Mention(NamedTuple):
    name: str
    span: Span
    defines: bool
    site: Site | None  # None in a comment


class ScopedValue(NamedTuple):
    """A value, told apart from its namesakes by the graph that defines it."""

    owner: Placed
    mention: Mention


def mentions_in(view: View, graph: Graph, site: Site) -> list[Mention]:
    item, start = site.item, site.start or 0
    layout = view.layout(site)
    if isinstance(item, Value):
        declared = _DECLARED_NAME.match(item.broken or "")
        names = [(unquote(declared[1]), Span(*declared.span(1)))] if declared else []
        names = names or [(item.name, span) for span in layout.outputs]
        outputs, inputs = (names, []) if item.tensor or item in graph.inputs else ([], names)
        # An output that is a variable's next value names that variable too.
        for span in layout.inputs:
            written = view.parsed.text[slice(*span.shifted(start))]
            inputs.append((view.language.name_meant(view, graph, written), span))
    elif item.broken is not None:
        call = view.language.read_statement(item.broken)
        outputs, inputs = call.outputs, call.operands
    else:
        lowering = item.lowering
        outputs = list(zip((lowering.value,) if lowering else item.outputs, layout.outputs, strict=False))
        inputs = list(zip(lowering.operands if lowering else item.inputs, layout.inputs, strict=False))
    return [
        Mention(name, span.shifted(start), named is outputs, site)
        for named in (outputs, inputs)
        for name, span in named
        if name
    ]


def op_in(view: View, site: Site) -> tuple[str, Span] | None:
    """The op of a statement, with its domain."""
    item, span = site.item, view.layout(site).op
    if item.broken is not None and isinstance(item, Node):
        call = view.language.read_statement(item.broken)
        name, span = call.op, call.op_span
    elif isinstance(item, Value):
        name = "Param" if item.is_weight else "Input"
    else:
        name = item.spelling if item.lowering else qualified(item.domain, item.op, item.overload)
    return (name, span.shifted(site.start or 0)) if name and span else None


def qualified(domain: str, op: str, overload: str = "") -> str:
    return f"{domain}{'.' if domain else ''}{op}{':' if overload else ''}{overload}"


def _defines(graph: Graph, name: str) -> bool:
    return (
        name in graph.initializers
        or any(value.name == name for value in graph.inputs)
        or any(name in node.outputs for node in graph.nodes)
    )


def value_at(view: View, offset: int) -> ScopedValue | None:
    for model in view.parsed.models:
        main = Placed(model.graph, 0)
        for mention in range_comments(view, main):
            if holds(mention.span, offset):
                return ScopedValue(main, mention)
    place = view.place_at(offset)
    site = place and view.site_at(place, offset)
    if not place or not site:
        return None
    found = next((each for each in mentions_in(view, place.graph, site) if holds(each.span, offset)), None)
    if not found:
        return None
    return ScopedValue(
        next((each for each in enclosing_graphs(place) if _defines(each.graph, found.name)), place), found
    )


def range_comments(view: View, main: Placed) -> Iterator[Mention]:
    for directive in view.parsed.directives:
        if found := _RANGE_COMMENT.search(view.parsed.text, *directive.span):
            for value in main.graph.inputs:
                if unquote(found[1]) in (value.public_name, value.name):
                    yield Mention(value.name, Span(*found.span(1)), False, None)


def mentions_of(view: View, owner: Placed, name: str) -> list[Mention]:
    """In the order of the text."""
    found = {each.span: each for each in _mentions_under(view, owner, name)}
    if not owner.parent and not owner.function:
        comments = (each for each in range_comments(view, owner) if each.name == name)
        found |= {each.span: each for each in comments if _follows_rename(view, owner, each)}
    return [found[span] for span in sorted(found)]


def _follows_rename(view: View, main: Placed, comment: Mention) -> bool:
    """Whether a `range` comment would name no input once this one has another name."""
    written, inputs = unquote(view.parsed.text[slice(*comment.span)]), main.graph.inputs
    others = (
        value for model in view.parsed.models if model.graph is not main.graph for value in model.graph.inputs
    )
    if any(written in (value.name, value.public_name) for value in others):
        return False
    sites = (inputs.site(index) for index, value in enumerate(inputs) if value.name == comment.name)
    return written == comment.name or any(view.language.takes_name_from_label(view, site) for site in sites)


def _mentions_under(view: View, place: Placed, name: str) -> Iterator[Mention]:
    graph = place.graph
    for block in view.blocks(graph):
        for index, item in enumerate(block):
            if isinstance(item, Value):
                names_it = item.name == name or bool(item.layout and item.layout.inputs)
            else:
                names_it = name in item.inputs or name in item.outputs
                names_it = names_it or (item.lowering is not None and name in item.lowering.operands)
                if item.attributes.graphs:
                    for inner in subgraphs(place, index):
                        if not _defines(inner.graph, name):
                            yield from _mentions_under(view, inner, name)
            if names_it or item.broken:
                site = block.site(index, place.base)
                yield from (each for each in mentions_in(view, graph, site) if each.name == name)


def function_named(view: View, place: Placed, op: str) -> Function | None:
    return next((each for each in view.model_of(place).functions if qualified(*each.key) == op), None)


def function_at(view: View, offset: int) -> Function | None:
    """The local function that is defined or called there."""
    place = view.place_at(offset)
    if place and not place.parent and holds(absolute_span(place, place.graph.name_span), offset):
        return place.function
    site = place and view.site_at(place, offset)
    op = site and op_in(view, site)
    return function_named(view, place, op[0]) if place and op and holds(op[1], offset) else None


def function_mentions(view: View, function: Function) -> list[Mention]:
    """Its definition, then its calls. Each span holds the name alone, without domain or overload."""
    name, text = function.graph.name, view.parsed.text
    found = [Mention(name, span, True, None) for span in [function.graph.name_span] if span]
    last_name = re.compile(rf'({WORD}|"(?:[^"\\]|\\.)*")(?:\s*:\s*(?:{WORD}|"(?:[^"\\]|\\.)*"))?\Z')
    for place in graphs_of(view.parsed.models[0]):
        for index, node in enumerate(place.graph.nodes):
            if node.op == name or node.broken:
                site = place.graph.nodes.site(index, place.base)
                op = op_in(view, site)
                if op and op[0] == qualified(*function.key) and (word := last_name.search(text, *op[1])):
                    found.append(Mention(name, Span(*word.span(1)), False, site))
    return found
