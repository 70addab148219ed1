"""A lowered graph as a model that stands without its RLX text."""

from collections import Counter
from dataclasses import replace

from nanlint_server.formats.rlx.lowering import DOMAIN
from nanlint_server.formats.syntax import Names
from nanlint_server.ir.graph import Block, Graph, Model, Node, Value


def standalone(model: Model) -> tuple[Model, dict[str, list[str]]]:
    """Values take the names that callers know, and outputs their type. Also names what is left behind."""
    graph = model.graph
    names, copies = _public_names(graph)
    types = {value.name: value.type for value in (*graph.inputs, *graph.values)}
    unknown = [node.value for node in graph.nodes if node.domain == DOMAIN]
    kept = {value.name for value in graph.inputs if value.kept}

    def declared(name: str, public: str = "") -> Value:
        return Value(public or names.get(name, name), types.get(name), kept=name in kept)

    nodes = Block(_renamed(node, names) for node in graph.nodes)
    returned = [value.name for value in graph.outputs]
    nodes += [Node("Identity", (declared(returned[index]).name,), (copy,)) for index, copy in copies.items()]
    inputs = Block(declared(value.name) for value in graph.inputs)
    outputs = Block(declared(name, copies.get(index, "")) for index, name in enumerate(returned))
    # Other notes are left out: RLX may give two sizes one symbol, and a runtime would believe it.
    plain = Graph(graph.name, inputs, outputs, Block(map(declared, unknown)), nodes)
    opsets = {domain: version for domain, version in model.opsets.items() if domain != DOMAIN or unknown}
    labelled = [n.value for n in graph.nodes if n.lowering and n.lowering.note and not n.is_inner]
    notes = {
        "ops with no ONNX form stay in the domain `rlx`, without their payloads": unknown,
        "labels are left out": labelled,
        "an ONNX graph has one value of a name, so these outputs have another": [
            old.alias
            for old, new in zip(graph.outputs, outputs, strict=True)
            if old.alias not in ("", new.name)
        ],
        "weights that have no values become inputs": [v.public_name for v in graph.inputs if v.is_weight],
        "variables become inputs, and their next values outputs": [
            value.name for value in graph.outputs if value.layout and value.layout.inputs
        ],
    }
    return replace(model, graph=plain, opsets=opsets), {note: who for note, who in notes.items() if who}


def _public_names(graph: Graph) -> tuple[dict[str, str], dict[int, str]]:
    """The values' new names, and by its index that of each output which needs a copy of its value."""
    counts = Counter(value.alias for value in graph.inputs)
    names = {v.name: v.alias for v in graph.inputs if counts[v.alias] == 1 and v.alias[:1] not in ("", "%")}
    used, copies = Names([Model(graph)], names.values()), {}
    fed = {value.name for value in graph.inputs}
    for index, value in enumerate(graph.outputs):
        if value.alias and names.get(value.name) != value.alias:
            if value.name in fed or value.name in names:
                copies[index] = used.fresh(value.alias)
            else:
                names[value.name] = used.fresh(value.alias)
    for name in (name for node in graph.nodes for name in node.outputs):
        if name not in names and not name[1].isdigit():
            names[name] = used.fresh(name[1:].replace(".#", "_"))
    return names, copies


def _renamed(node: Node, names: dict[str, str]) -> Node:
    inputs, outputs = (tuple(map(names.get, each, each)) for each in (node.inputs, node.outputs))
    origin = node.lowering
    if origin:
        operands = tuple(map(names.get, origin.operands, origin.operands))
        origin = origin._replace(value=names.get(origin.value, origin.value), operands=operands)
    return node.replace(inputs=inputs, outputs=outputs, lowering=origin)
