"""Removes the nodes, initializers and functions that no output depends on. Inputs stay."""

from collections.abc import Callable
from dataclasses import replace

from nanlint_server.ir.calls import Functions
from nanlint_server.ir.graph import Block, Function, Graph, Model, Node, nodes_of, with_subgraphs
from nanlint_server.ir.rebuilding import with_graphs
from nanlint_server.transforms.editing import Transformed, with_nodes


def dce(model: Model) -> Transformed:
    def visit(graph: Graph) -> Graph:
        nodes = [with_subgraphs(node, visit) for node in graph.nodes]
        return without_unread(with_nodes(graph, nodes), lambda _: True)

    result = without_orphans(model, with_graphs(model, lambda graph, _: visit(graph)))
    called = _called(result)
    result = replace(result, functions=tuple(f for f in result.functions if f in called))
    return Transformed(model, result, _size(model) - _size(result))


def without_unread(graph: Graph, may_go: Callable[[str], bool]) -> Graph:
    """The graph without the unread values that `may_go` allows, and those that only they read."""
    needed = {value.name for value in graph.outputs}
    nodes: list[Node] = []
    for node in reversed(graph.nodes):
        if any(name in needed or not may_go(name) for name in node.outputs if name):
            nodes.append(node)
            needed.update(node.reads())
    needed.update(value.name for value in graph.inputs)
    values = (v for v in graph.values if not v.tensor or v.name in needed or not may_go(v.name))
    return with_nodes(graph, reversed(nodes), values)


def without_orphans(original: Model, model: Model) -> Model:
    """Below IR version 4 every initializer is listed as an input, which alone must not keep it."""
    graph = model.graph
    if not graph.initializers or original.defaults():
        return model
    read = {name for node in graph.nodes for name in node.reads()} | {value.name for value in graph.outputs}
    unread = (graph.initializers.keys() & {value.name for value in graph.inputs}) - read
    inputs, values = (
        Block(v for v in block if v.name not in unread) for block in (graph.inputs, graph.values)
    )
    return replace(model, graph=replace(graph, inputs=inputs, values=values))


def _called(model: Model) -> set[Function]:
    functions, pending = Functions(model.functions), [model.graph]
    called: set[Function] = set()
    while pending:
        found = set(filter(None, map(functions.called_by, nodes_of(Model(pending.pop()))))) - called
        pending += (function.graph for function in found)
        called |= found
    return called


def _size(model: Model) -> int:
    return sum(1 for _ in nodes_of(model))
