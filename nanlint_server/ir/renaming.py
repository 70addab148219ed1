"""Gives values other names."""

from collections.abc import Mapping
from dataclasses import replace

from nanlint_server.ir.graph import Block, Graph, Model, Node, Value, with_subgraphs


def renamed(graph: Graph, names: Mapping[str, str]) -> Graph:
    """In its subgraphs too. Every statement keeps its place in the file."""

    def values(block: Block[Value]) -> Block[Value]:
        return Block((replace(each, name=names.get(each.name, each.name)) for each in block), block.starts)

    def node(old: Node) -> Node:
        inputs, outputs = (tuple(map(names.get, each, each)) for each in (old.inputs, old.outputs))
        return with_subgraphs(old, lambda inner: renamed(inner, names)).replace(
            inputs=inputs, outputs=outputs
        )

    nodes = Block(map(node, graph.nodes), graph.nodes.starts)
    return graph.holding(values(graph.inputs), values(graph.outputs), values(graph.values), nodes)


def renamed_model(model: Model, names: Mapping[str, str]) -> Model:
    functions = tuple(replace(each, graph=renamed(each.graph, names)) for each in model.functions)
    return replace(model, graph=renamed(model.graph, names), functions=functions)
