"""Copies of a model with other graphs, tensors or names. Every statement keeps its place in the file."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from nanlint_server.ir.graph import Attributes, Graph, Model, Node, Value, with_subgraphs
from nanlint_server.ir.types import Tensor


def with_graphs(model: Model, change: Callable[[Graph, Mapping[str, int]], Graph]) -> Model:
    """Changes the main graph and each function's body. `change` gets its opsets, and sees to subgraphs."""
    functions = tuple(replace(f, graph=change(f.graph, f.opsets)) for f in model.functions)
    return replace(model, graph=change(model.graph, model.opsets), functions=functions)


def with_tensors(model: Model, change: Callable[[Tensor, str, Graph], Tensor]) -> Model:
    """Changes each dense tensor, wherever it is. `change` also gets its value's name, and its graph."""

    def held(kind: str, old: Any, owner: str, home: Graph) -> Any:
        if kind in ("tensors", "graphs"):
            return tuple(held(kind[:-1], part, owner, home) for part in old)
        return change(old, owner, home) if kind == "tensor" else graph(old) if kind == "graph" else old

    def attributes(old: Attributes, owner: str, home: Graph) -> Attributes:
        items = [a if a.ref else a._replace(value=held(a.kind, a.value, owner, home)) for a in old.items]
        return (
            old
            if all(a.value is b.value for a, b in zip(items, old.items, strict=True))
            else Attributes(items)
        )

    def graph(old: Graph) -> Graph:
        def value(each: Value) -> Value:
            tensor = each.tensor and change(each.tensor, each.name, old)
            return each if tensor is each.tensor else replace(each, tensor=tensor)

        def node(each: Node) -> Node:
            new = attributes(each.attributes, each.value, old)
            return each if new is each.attributes else each.replace(attributes=new)

        inputs, values = old.inputs.mapped(value), old.values.mapped(value)
        return replace(old, inputs=inputs, values=values, nodes=old.nodes.mapped(node))

    main = graph(model.graph)
    functions = tuple(
        replace(f, graph=graph(f.graph), defaults=attributes(f.defaults, f.graph.name, f.graph))
        for f in model.functions
    )
    return replace(model, graph=main, functions=functions)


def renamed(graph: Graph, names: Mapping[str, str]) -> Graph:
    """In its subgraphs too. Every statement is a new object."""

    def value(old: Value) -> Value:
        return replace(old, name=names.get(old.name, old.name))

    def node(old: Node) -> Node:
        inputs, outputs = (tuple(map(names.get, each, each)) for each in (old.inputs, old.outputs))
        return with_subgraphs(old, lambda inner: renamed(inner, names)).replace(
            inputs=inputs, outputs=outputs
        )

    inputs, outputs, values = (block.mapped(value) for block in (graph.inputs, graph.outputs, graph.values))
    return graph.holding(inputs, outputs, values, graph.nodes.mapped(node))


def renamed_model(model: Model, names: Mapping[str, str]) -> Model:
    return with_graphs(model, lambda graph, _: renamed(graph, names))
