"""Corrects stale declarations, which ONNX's tools refuse and an optimiser may believe."""

from dataclasses import replace

from nanlint_server.analysis.result import Analysis
from nanlint_server.analysis.stale import stale_declarations
from nanlint_server.ir.graph import Graph, Model, Value, with_subgraphs
from nanlint_server.ir.rebuilding import with_graphs
from nanlint_server.words import counted


def redeclared(analysis: Analysis) -> tuple[Model, list[str]]:
    """The model as it was analysed, so with its nodes sorted, and a note on each kind of change."""
    model = analysis.model
    notes = ["the nodes were out of order, and were sorted"] if model.graph.written else []
    types = {site.item: new for stale in stale_declarations(analysis) for site, new in stale.corrections}
    if not types:
        return model, notes

    def value(old: Value) -> Value:
        return replace(old, type=types[old]) if old in types else old

    def corrected(graph: Graph) -> Graph:
        nodes = graph.nodes.mapped(lambda node: with_subgraphs(node, corrected))
        inputs, outputs, values = (each.mapped(value) for each in (graph.inputs, graph.outputs, graph.values))
        return replace(graph, inputs=inputs, outputs=outputs, values=values, nodes=nodes)

    notes.append(f"the inferred type replaces {counted(len(types), 'stale declaration')}")
    return with_graphs(model, lambda graph, _: corrected(graph)), notes
