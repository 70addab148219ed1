"""What a feature works on: one version of a document, and what lies where in it."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nanlint_server.analysis.result import Scope
from nanlint_server.facts.fact import Fact
from nanlint_server.formats.syntax import Parsed
from nanlint_server.ir.graph import Block, Graph, Model, Node, Placed, Site, graphs_of, top_level_graphs
from nanlint_server.ir.source import Layout, Span, TextEdit
from nanlint_server.ir.types import wrapped
from nanlint_server.lint.report import Report
from nanlint_server.lsp.abilities import Abilities
from nanlint_server.lsp.python_links import PythonLinks
from nanlint_server.lsp.text import Json, Text
from nanlint_server.rules.findings import Finding
from nanlint_server.settings.model import Settings

if TYPE_CHECKING:
    from nanlint_server.lint.file_proof import FileProof
    from nanlint_server.lsp.languages.base import Language

SMALL_FILE = 100_000  # characters; such a file is analysed afresh within a moment


def holds(span: Span | None, offset: int) -> bool:
    """Whether `offset` is in the span or at its end, since a cursor just after a word is still on it."""
    return span is not None and span.start <= offset <= span.end


def subgraphs(place: Placed, index: int) -> list[Placed]:
    nodes = place.graph.nodes
    base = nodes.start(index, place.base)
    return [Placed(graph, base, place, index, place.function) for _, graph in nodes[index].attributes.graphs]


def enclosing_graphs(place: Placed) -> Iterator[Placed]:
    """A graph, then the graphs around it."""
    around: Placed | None = place
    while around:
        yield around
        around = around.parent


def absolute_span(place: Placed, span: Span | None) -> Span | None:
    """One of a graph's own spans, counted from the start of the file."""
    return span and span.shifted(place.base or 0)


def index_at(place: Placed, block: Block[Any], offset: int) -> int:
    """The last statement that starts at or before `offset`, or -1."""
    return bisect_right(block.starts, offset - (place.base or 0)) - 1


def nodes_in(place: Placed, span: Span) -> Iterator[tuple[Node, Site]]:
    """The written nodes of a graph that reach into `span`."""
    nodes = place.graph.nodes
    for index in range(max(index_at(place, nodes, span.start), 0), index_at(place, nodes, span.end) + 1):
        if not nodes[index].is_inner:
            yield nodes[index], nodes.site(index, place.base)


def bodies(model: Model) -> Iterator[tuple[Placed, Span, Span]]:
    """Each graph that has a body, with the span of the whole graph and that of its body."""
    for place in graphs_of(model):
        span, body = absolute_span(place, place.graph.span), absolute_span(place, place.graph.body_span)
        if span and body:
            yield place, span, body


@dataclass(frozen=True)
class View:
    uri: str
    version: int | None  # None for an editor that takes edits without one
    text: Text
    language: "Language"
    report: Report
    findings: Sequence[Finding]  # those of the report, and those of commands
    settings: Settings
    path: Path | None
    abilities: Abilities
    revision: int  # of the text, the settings and the weights together
    python: PythonLinks | None = None  # None unless the text was converted from a binary
    proof: "FileProof | None" = None  # of the report, for the features that wait for it

    @property
    def is_small(self) -> bool:
        return len(self.text.string) < SMALL_FILE

    @property
    def parsed(self) -> Parsed:
        return self.report.parsed

    def spell(self, name: str) -> str:
        return self.parsed.syntax.spell_name(name)

    def workspace_edit(self, edits: Sequence[TextEdit]) -> Json:
        changes = self.text.edits(edits)
        if self.version is None:
            return {"changes": {self.uri: changes}}
        document = {"uri": self.uri, "version": self.version}
        return {"documentChanges": [{"textDocument": document, "edits": changes}]}

    def blocks(self, graph: Graph) -> tuple[Block[Any], ...]:
        """The graph's lists of statements that are written in the file."""
        values = (graph.values,) if self.language.writes_value_list else ()
        return graph.nodes, graph.inputs, graph.outputs, *values

    def place_at(self, offset: int) -> Placed | None:
        """The innermost graph there."""
        place = None
        choices = [top for model in self.parsed.models for top in top_level_graphs(model)]
        while inner := next((each for each in choices if self._encloses(each, offset)), None):
            place = inner
            index = index_at(place, place.graph.nodes, offset)
            choices = subgraphs(place, index) if index >= 0 else []
        return place

    def _encloses(self, place: Placed, offset: int) -> bool:
        span = absolute_span(place, place.graph.span)
        if span and offset >= span.end and not self.parsed.text.endswith("}", 0, span.end):
            # A graph that is not closed yet goes on through the blank lines after it.
            return not self.parsed.text[span.end : offset].strip()
        return span is not None and span.start <= offset < span.end

    def site_at(self, place: Placed, offset: int) -> Site | None:
        for block in self.blocks(place.graph):
            if (index := index_at(place, block, offset)) >= 0:
                site = block.site(index, place.base)
                if holds(self.extent(site), offset):
                    return site
        return None

    def layout(self, site: Site) -> Layout:
        return self.parsed.layout(site.item, site.start or 0)

    def extent(self, site: Site) -> Span:
        return Span(0, self.layout(site).length).shifted(site.start or 0)

    def model_of(self, place: Placed) -> Model:
        *_, top = enclosing_graphs(place)
        models = self.parsed.models
        return next(model for model in models if model.graph is top.graph or top.function in model.functions)

    def opsets(self, place: Placed) -> Mapping[str, int]:
        return (place.function or self.model_of(place)).opsets

    def scopes(self, place: Placed) -> list[Scope]:
        """The walks through a graph. A function has one for each call."""
        return [scope for scope in self.report.scopes if place.graph in (scope.graph, scope.graph.written)]

    def tables(self, place: Placed) -> list[Mapping[str, Fact]]:
        """The facts of a graph's values by name, in each of its scopes."""
        return [scope.facts for scope in self.scopes(place)]

    def type_of(self, fact: Fact) -> str:
        """Empty where nothing is known."""
        if not fact.dtype and fact.shape is None:
            return ""
        return wrapped(self.parsed.syntax.spell_type(fact.dtype, fact.shape), fact.container)
