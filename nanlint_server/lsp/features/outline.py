"""Document symbols.

Editors ask for them after every pause in the typing. So, like diagnostics, each is kept as a template of
JSON text for as long as its statement stands.
"""

import json
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from typing import Any

from lsprotocol.types import SymbolKind

from nanlint_server import limits
from nanlint_server.ir.graph import Block, Node, Placed, Site, Value, top_level_graphs
from nanlint_server.ir.source import Span
from nanlint_server.lsp.features.sections import Section, sections
from nanlint_server.lsp.features.view import View, absolute_span, subgraphs
from nanlint_server.lsp.json_templates import RANGE, JsonText, literal
from nanlint_server.lsp.text import Json
from nanlint_server.ops.resolved import is_constant
from nanlint_server.words import plain

# A node that was read without a layout has one output and no escapes, and ends with its operands.
_PLAIN_NODE = re.compile(r'(?:\[(?:"[^"]*+"|\w++)\] *+)?("[^"]*+"|\w++)(?:"[^"]*+"|[^")]++)*+\)')
_OWN_OPS = "(continued)"

# A template that lacks its closing brace, the statement's length, and where in it the name starts and ends.
_Entry = tuple[str, int, int, int]
Entries = dict[Node | Value, _Entry | None]


def symbols(view: View, known: Entries, nested: bool) -> JsonText | list[Json]:
    """`known` carries the entries over to the next call."""
    outline = _Outline(view, known)
    graphs = [outline.graph(top, "") for model in view.parsed.models for top in top_level_graphs(model)]
    known.clear()
    known.update(outline.used)
    tree = f"[{','.join(filter(None, graphs))}]" % tuple(view.text.coordinates(outline.offsets))
    return JsonText(tree) if nested else list(_flattened(view.uri, json.loads(tree)))


def _flattened(uri: str, tree: list[Json]) -> Iterator[Json]:
    for each in tree:
        yield {"name": each["name"], "kind": each["kind"], "location": {"uri": uri, "range": each["range"]}}
        yield from _flattened(uri, each.get("children", []))


def _template(name: str, detail: str, kind: SymbolKind) -> str:
    # VS Code refuses the whole outline over one blank name.
    shown = literal(plain(name).strip() or '""')
    places = f'"range":{RANGE},"selectionRange":{RANGE}'
    return f'{{"name":{shown},"detail":{literal(plain(detail))},"kind":{kind.value},{places}'


def _closed(template: str, children: list[str]) -> str:
    return f'{template},"children":[{",".join(filter(None, children))}]}}'


class _Outline:
    def __init__(self, view: View, known: Entries) -> None:
        self.view = view
        self.known = known
        self.sections = sections(view)
        self.used: Entries = {}
        self.offsets: list[int] = []  # for the templates so far, in their order

    def graph(self, place: Placed, detail: str) -> str:
        graph, span = place.graph, absolute_span(place, place.graph.span)
        if not span:
            return ""
        self.offsets += (*span, *(absolute_span(place, graph.name_span) or (span.start, span.start)))
        children = self._statements(place, graph.inputs, range(len(graph.inputs)))
        # An entry without a tensor is only a note of a type.
        weights = [index for index, value in enumerate(graph.values) if value.tensor]
        if weights and self.sections.get(graph):
            children.append(self._weights(place, weights))
        else:
            children += self._statements(place, graph.values, weights)
        children += self._nodes(place, range(len(graph.nodes)), self.sections.get(graph, []), "")
        if place.function and not place.parent:
            return _closed(_template(graph.name, place.function.domain, SymbolKind.Function), children)
        return _closed(_template(graph.name, detail, SymbolKind.Module), children)

    def _weights(self, place: Placed, indices: list[int]) -> str:
        """One entry for all, so that the modules are in view."""
        values = place.graph.values
        first, last = (values.site(at, place.base) for at in (indices[0], indices[-1]))
        start = first.start or 0
        self.offsets += (start, self.view.extent(last).end, start, start)
        template = _template("weights", f"{len(indices):,}", SymbolKind.Array)
        return _closed(template, self._statements(place, values, indices))

    def _nodes(self, place: Placed, indices: range, inner: list[Section], module: str) -> list[str]:
        """The nodes of one module, and an entry for each of its sections."""
        nodes, done, children = place.graph.nodes, indices.start, []
        for section in inner:
            first, end = (bisect_left(nodes.starts, at - (place.base or 0)) for at in section.span)
            children += self._statements(place, nodes, range(done, first))
            self.offsets += (*section.span, *section.title)
            label = section.module.removeprefix(f"{module}.")
            template = _template(_OWN_OPS if section.module == module else label, "", SymbolKind.Namespace)
            children.append(
                _closed(template, self._nodes(place, range(first, end), section.inner, section.module))
            )
            done = end
        return children + self._statements(place, nodes, range(done, indices.stop))

    def _statements(self, place: Placed, block: Block[Any], indices: Iterable[int]) -> list[str]:
        children, base = [], place.base or 0
        for index in indices:
            if len(self.offsets) >= 4 * limits.SYMBOLS:
                break
            item, start = block[index], block.starts[index] + base
            entry = self.used[item] = self.known.get(item) or self._entry(Site(item, start))
            if not entry:
                continue
            template, length, name_start, name_end = entry
            self.offsets += (start, start + length, start + name_start, start + name_end)
            if isinstance(item, Node) and item.attributes.graphs:
                inner = zip(item.attributes.graphs, subgraphs(place, index), strict=True)
                children.append(_closed(template, [self.graph(each, role) for (role, _), each in inner]))
            else:
                children.append(template + "}")
        return children

    def _entry(self, site: Site) -> _Entry | None:
        """None for a statement that defines no name."""
        view, item, start = self.view, site.item, site.start or 0
        if isinstance(item, Value):
            if not item.name:
                return None
            kind = SymbolKind.Constant if item.tensor or item.is_weight else SymbolKind.Field
            tensor = item.type if item.type and item.type.kind == "tensor" else None
            detail = view.parsed.syntax.spell_type(tensor.dtype, tensor.dims) if tensor else ""
            template = _template(f"{item.name} {item.note}", detail, kind)
        elif item.value and not item.is_inner:
            kind = SymbolKind.Constant if is_constant(item) else SymbolKind.Variable
            template = _template(
                f"{item.value} {item.lowering.note if item.lowering else ''}", item.spelling, kind
            )
        else:
            return None
        if not item.layout and (found := _PLAIN_NODE.match(view.parsed.text, start)):
            return template, found.end() - start, found.start(1) - start, found.end(1) - start
        layout = view.layout(site)
        outputs = view.language.read_statement(item.broken).outputs if item.broken else []
        name = next(iter(layout.outputs or [span for _, span in outputs]), Span(0, 0))
        return template, layout.length, *name
