"""Corrects stale declarations, which ONNX's tools refuse and an optimiser may believe."""

from dataclasses import replace

from nanlint_server.analysis.result import Analysis
from nanlint_server.analysis.stale import stale_declarations
from nanlint_server.ir.graph import Block, Graph, Model, Value, with_subgraphs
from nanlint_server.transforms.editing import with_graphs
from nanlint_server.words import counted


def redeclared(analysis: Analysis) -> tuple[Model, list[str]]:
    """The model as it was analysed, so with its nodes sorted, and a note on each kind of change."""
    model = analysis.model
    notes = ["the nodes were out of order, and were sorted"] if model.graph.written else []
    types = {site.item: new for stale in stale_declarations(analysis) for site, new in stale.corrections}
    if not types:
        return model, notes

    def values(block: Block[Value]) -> Block[Value]:
        return Block(
            (replace(each, type=types[each]) if each in types else each for each in block), block.starts
        )

    def corrected(graph: Graph) -> Graph:
        nodes = Block((with_subgraphs(node, corrected) for node in graph.nodes), graph.nodes.starts)
        inputs, outputs, declared = map(values, (graph.inputs, graph.outputs, graph.values))
        return replace(graph, inputs=inputs, outputs=outputs, values=declared, nodes=nodes)

    notes.append(f"the inferred type replaces {counted(len(types), 'stale declaration')}")
    return with_graphs(model, lambda graph, _: corrected(graph)), notes
