"""Computes once what several nodes compute alike."""

from collections import ChainMap
from collections.abc import Hashable

from nanlint_server.ir.calls import Functions
from nanlint_server.ir.graph import Function, Graph, Model, Node, graphs_of, with_subgraphs
from nanlint_server.ir.rebuilding import with_graphs
from nanlint_server.ops.writer import copy_node
from nanlint_server.transforms.editing import Transformed, is_pure, with_nodes
from nanlint_server.transforms.signature import operation_key, tensor_key


def cse(model: Model) -> Transformed:
    merger = _Merger(model)
    main: dict[str, str] = {}

    def visit(graph: Graph, _: object) -> Graph:
        return merger.graph(graph, ChainMap(main if graph is model.graph else {}))

    result = with_graphs(model, visit)
    outputs = {value.name for value in model.graph.outputs}
    merged = {old: new for old, new in main.items() if old != new and old not in outputs}
    return Transformed(model, result, merger.changed, merged)


class _Merger:
    def __init__(self, model: Model) -> None:
        self.changed = 0
        # A subgraph's inputs may hide outer names, so no other value may be renamed to one of these.
        self.hidden = {
            name
            for placed in graphs_of(model)
            if placed.parent
            for name in (*(value.name for value in placed.graph.inputs), *placed.graph.initializers)
        }
        self.functions = Functions(model.functions)
        self.pure_functions: set[Function] = set()
        while found := {
            function
            for function in model.functions
            if function not in self.pure_functions and all(map(self.is_pure, function.graph.nodes))
        }:
            self.pure_functions |= found

    def is_pure(self, node: Node) -> bool:
        is_pure_call = self.functions.called_by(node) in self.pure_functions
        return is_pure(node) or (is_pure_call and not node.attributes.graphs)

    def graph(self, graph: Graph, names: ChainMap[str, str]) -> Graph:
        """`names` gains the new name of each of the graph's own values that has one."""
        inputs = {value.name for value in graph.inputs}
        outputs = {value.name: value.type for value in graph.outputs}
        names.update({name: name for name in (*inputs, *graph.initializers)})
        stored: dict[Hashable, str] = {}
        for name, tensor in graph.initializers.items():
            if not (name in inputs or name in outputs or name in self.hidden):
                names[name] = stored.setdefault(tensor_key(tensor), name)
        seen: dict[Hashable, Node] = {}
        nodes = []
        for original in graph.nodes:
            node = with_subgraphs(original, lambda inner: self.graph(inner, names.new_child()))
            operands = tuple(names.get(name, name) for name in node.inputs)
            node = node if operands == node.inputs else node.replace(inputs=operands)
            may_merge = self.is_pure(node) and self.hidden.isdisjoint(node.outputs)
            first = seen.setdefault((operation_key(node), operands), node) if may_merge else node
            types = [outputs[name] for name in node.outputs if name in outputs]
            # Before opset 16, Identity takes only tensors.
            if first is node or not all(type and type.kind == "tensor" for type in types):
                nodes.append(node)
                continue
            self.changed += 1
            for name, kept in zip(node.outputs, first.outputs, strict=True):
                if name in outputs:
                    nodes.append(copy_node(kept, name))
                names[name] = kept
        values = [value for value in graph.values if not value.tensor or names[value.name] == value.name]
        return with_nodes(graph, nodes, values)
