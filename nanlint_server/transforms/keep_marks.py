"""Writes what the user asks to keep on the statements themselves, so that it outlasts other rewrites."""

from collections.abc import Callable
from dataclasses import replace

from nanlint_server.analysis.keep import Keep
from nanlint_server.ir.calls import Functions
from nanlint_server.ir.graph import (
    Block,
    Function,
    Graph,
    Model,
    Node,
    Value,
    nodes_of,
    with_subgraphs,
)

_Asks = Callable[[Node | Value, int | None], bool]


def marked(model: Model, keep: Keep) -> Model:
    """The model to give to `f16` or `bf16`. A kept call gets a copy of its function that is kept whole."""
    if not keep:
        return model
    functions = Functions(model.functions)
    copies: dict[Function, Function] = {}

    def graph_for(graph: Graph, base: int | None, asks: _Asks) -> Graph:
        def values(block: Block[Value]) -> Block[Value]:
            found = (replace(v, kept=asks(v, block.start(i, base))) for i, v in enumerate(block))
            return Block(found, block.starts)

        nodes = (node_for(node, graph.nodes.start(i, base), asks) for i, node in enumerate(graph.nodes))
        body = Block(nodes, graph.nodes.starts)
        return replace(graph, inputs=values(graph.inputs), values=values(graph.values), nodes=body)

    def node_for(node: Node, start: int | None, asks: _Asks) -> Node:
        if not asks(node, start):
            return with_subgraphs(node, lambda inner: graph_for(inner, start, asks))
        node = with_subgraphs(node, lambda inner: graph_for(inner, start, _always))
        if function := functions.called_by(node):
            if function not in copies:
                copies[function] = replace(function, overload=f"{function.overload}\0kept")
                copies[function].graph = graph_for(function.graph, 0, _always)
            node = node.replace(overload=copies[function].overload)
        return node.replace(kept=True)

    main = graph_for(model.graph, 0, keep.asks_for)
    own = [replace(each, graph=graph_for(each.graph, 0, keep.asks_for)) for each in model.functions]
    return replace(model, graph=main, functions=(*own, *copies.values()))


def _always(item: Node | Value, start: int | None) -> bool:
    return True


def marked_names(model: Model) -> frozenset[str]:
    """The results of the marked nodes, for a rewrite that keeps only names."""
    nodes = nodes_of(model)
    return frozenset(name for node in nodes if node.kept for name in node.outputs if name)
