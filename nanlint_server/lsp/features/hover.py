"""Hover on a value, an op, an attribute, a graph's name or a rule in a comment."""

import re
from typing import NamedTuple

from nanlint_server.analysis.result import Scope
from nanlint_server.facts.fact import Fact
from nanlint_server.formats.details import original_names
from nanlint_server.ir.graph import Node, Placed, Site, Value
from nanlint_server.ir.source import Span
from nanlint_server.lsp.features.code_lenses import not_analysed
from nanlint_server.lsp.features.half_bounds import describe_with_bound, fit_title
from nanlint_server.lsp.features.mentions import op_in, value_at
from nanlint_server.lsp.features.navigation import exported_from
from nanlint_server.lsp.features.op_manual import op_manual
from nanlint_server.lsp.features.view import View, absolute_span, holds
from nanlint_server.lsp.languages.signature import Signature, of_function
from nanlint_server.lsp.markup import block, code, escape, prose
from nanlint_server.rules.registry import RULES
from nanlint_server.words import counted

_WORD = re.compile(r"[\w-]+")
_SHOWN_CALLS = 4
_LONGEST_LINE = 70


class Hover(NamedTuple):
    span: Span
    paragraphs: list[str]  # in Markdown
    roundings: frozenset[int] = frozenset()  # of a value: the types that it is rounded to


def hover(view: View, offset: int) -> Hover | None:
    """Reads the report alone, so the report may be older than `view.text`."""
    if named := value_at(view, offset):
        return _value(view, named.mention.span, named.owner, named.mention.name)
    for directive in view.parsed.directives:
        if holds(directive.span, offset):
            words = _WORD.finditer(view.parsed.text, *directive.span)
            word = next((each for each in words if holds(Span(*each.span()), offset)), None)
            return Hover(Span(*word.span()), [RULES[word[0]].doc]) if word and word[0] in RULES else None
    place = view.place_at(offset)
    if not place:
        return None
    name_span = absolute_span(place, place.graph.name_span)
    if name_span and holds(name_span, offset) and not place.parent:
        return Hover(name_span, _signature(of_function(place.function)) if place.function else _graph(view))
    site = view.site_at(place, offset)
    return site and _statement(view, place, site, offset)


def _statement(view: View, place: Placed, site: Site, offset: int) -> Hover | None:
    layout, start = view.layout(site), site.start or 0
    # Half floats are written as bit patterns, and RLX's constants as bytes.
    if layout.data and holds(layout.data, offset - start):
        return _value(view, layout.data.shifted(start), place, site.item.value)
    op = op_in(view, site)
    signature = op and view.language.signature(view, place, op[0])
    if not op or not signature:
        return None
    name, span = op
    opset = view.opsets(place).get(name.rpartition(".")[0], 0) if signature.schema else 0
    if holds(span, offset):
        example = [block(signature.example, view.language.markdown_tag)] if signature.example else []
        return Hover(span, [*_signature(signature), *example, op_manual(name, opset) if opset else ""])
    for attribute in layout.attributes:
        if holds(attribute.name_span, offset - start) and attribute.name in signature.attributes:
            shown = block(signature.attributes[attribute.name], "onnxtxt")
            manual = op_manual(name, opset, attribute.name) if opset else ""
            return Hover(attribute.name_span.shifted(start), [shown, manual])
    return None


def _signature(signature: Signature) -> list[str]:
    return [block(signature.shown()[0], "onnxtxt"), prose(signature.summary)]


def _graph(view: View) -> list[str]:
    skipped = not_analysed(view.report)
    fit = fit_title(view.proof.fit) if view.proof else ""
    nodes = f"{counted(view.report.nodes, 'node')} in this file."
    return [nodes, fit and f"{fit}.", skipped and f"Not analysed: {skipped}."]


def _value(view: View, span: Span, owner: Placed, name: str) -> Hover:
    scopes = [scope for scope in view.scopes(owner) if name in scope.facts]
    forms: dict[tuple[Fact, int], list[Scope]] = {}
    for scope in scopes:
        forms.setdefault((scope.facts[name], scope.rounding(name)), []).append(scope)
    language = view.language.markdown_tag
    paragraphs = []
    for (fact, _), alike in list(forms.items())[:_SHOWN_CALLS]:
        paragraphs.append(block(f"{view.spell(name)}: {view.type_of(fact) or '?'}", language))
        paragraphs.append("  \n".join(map(prose, describe_with_bound(view, alike, name))))
    source = _source(view, owner, name)
    if len(forms) > 1:
        source += f" Its {len(forms)} forms come from different calls."
    paragraphs = paragraphs or [block(view.spell(name), language)]
    if (original := original_names(view.parsed).get(name, name)) != name:
        source += f" Its name in the binary is {code(original)}."
    exported = view.python.markdown(exported_from(view, owner, name)) if view.python else ()
    return Hover(span, [*paragraphs, *exported, source], frozenset(rounding for _, rounding in forms))


def _source(view: View, owner: Placed, name: str) -> str:
    graph = owner.graph
    values = [value for value in (*graph.inputs, *graph.values) if value.name == name]
    stored = next((value.tensor for value in values if value.tensor), None)
    given = next((value for value in values if value in graph.inputs), None)
    if stored and stored.external:
        return f"A weight stored in {code(stored.external.get('location', ''))}."
    if stored:
        is_default = name in view.model_of(owner).defaults() and not owner.parent
        return "An input with a default, which a caller may replace." if is_default else "An initializer."
    if given:
        return _input(given)
    node = next((node for node in graph.nodes if name in node.outputs), None)
    return _computed(node) if node else "Nothing defines this name."


def _input(value: Value) -> str:
    kind = "weight" if value.is_weight else "input"
    return f"The {kind} {code(value.alias)}." if value.alias else f"An {kind}."


def _computed(node: Node) -> str:
    if node.broken is not None:
        return "Its statement is not complete."
    operands = node.lowering.operands if node.lowering else node.inputs
    call = f"{node.spelling}({', '.join(operands)})"
    label = f", labelled {escape(node.lowering.note)}" if node.lowering and node.lowering.note else ""
    return f"Computed by {code(call if len(call) <= _LONGEST_LINE else node.spelling)}{label}."
