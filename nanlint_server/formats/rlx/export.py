"""A lowered graph as a model that stands without its RLX text."""

from collections import Counter
from dataclasses import replace

from nanlint_server.formats.rlx.lowering import DOMAIN
from nanlint_server.ir.graph import Block, Graph, Model, Value


def standalone(model: Model) -> tuple[Model, dict[str, list[str]]]:
    """Inputs take their payload's name and outputs their declared type. Also names what is left behind."""
    graph = model.graph
    counts = Counter(value.alias for value in graph.inputs)
    names = {v.name: v.alias for v in graph.inputs if counts[v.alias] == 1 and v.alias[:1] not in ("", "%")}
    types = {value.name: value.type for value in (*graph.inputs, *graph.values)}
    unknown = [node.value for node in graph.nodes if node.domain == DOMAIN]

    kept = {value.name for value in graph.inputs if value.kept}

    def declared(name: str) -> Value:
        return Value(names.get(name, name), types.get(name), kept=name in kept)

    nodes = Block(node.replace(inputs=tuple(names.get(n, n) for n in node.inputs)) for node in graph.nodes)
    inputs, outputs = (
        Block(declared(value.name) for value in block) for block in (graph.inputs, graph.outputs)
    )
    # Other notes are left out: RLX may give two sizes one symbol, and a runtime would believe it.
    plain = Graph(graph.name, inputs, outputs, Block(map(declared, unknown)), nodes)
    opsets = {domain: version for domain, version in model.opsets.items() if domain != DOMAIN or unknown}
    labelled = [n.value for n in graph.nodes if n.lowering and n.lowering.label and not n.is_inner]
    notes = {
        "ops with no ONNX form stay in the domain `rlx`, without their payloads": unknown,
        "labels are left out": labelled,
    }
    return replace(model, graph=plain, opsets=opsets), {note: who for note, who in notes.items() if who}
