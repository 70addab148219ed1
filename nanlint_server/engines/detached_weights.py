"""Takes a model's large weights out of it, so that no protobuf holds a copy or meets its 2 GiB limit.

onnxruntime accepts a weight from memory only as an initializer of the main graph, so all are moved there.
"""

from dataclasses import replace
from functools import cached_property

from nanlint_server.formats.syntax import Names
from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Block, Graph, Model, Node, Value, graphs_of, with_subgraphs
from nanlint_server.ir.rebuilding import renamed
from nanlint_server.ir.types import Tensor
from nanlint_server.ops.resolved import is_constant
from nanlint_server.ops.writer import copy_node
from nanlint_server.transforms.inline import inline

# Shape inference reads some small constants, and cannot read a detached one.
_INLINE_BYTES = 2**12


def detach_weights(model: Model) -> tuple[Model, dict[str, Tensor]]:
    """A model that only refers to its large weights, and those by name. None of them is still an output."""
    if any(placed.function and _large_in(placed.graph) for placed in graphs_of(model)):
        model = inline(model)
    lifter = _Lifter(model)
    weights = _large_in(model.graph)
    graph = lifter.without(model.graph, weights)
    weights |= lifter.lifted
    graph.outputs = Block(value for value in graph.outputs if value.name not in weights)
    # onnxruntime refuses to be given a weight that nothing reads.
    graph.values.extend(
        Value(name, tensor=Tensor(weights[name].dtype, weights[name].shape, external={"location": "memory"}))
        for name in Graph(nodes=graph.nodes).free_names
        if name in weights
    )
    return replace(model, graph=graph), weights


def _is_large(tensor: object) -> bool:
    return isinstance(tensor, Tensor) and tensor.size * dtypes.BITS.get(tensor.dtype, 0) > 8 * _INLINE_BYTES


def _large_in(graph: Graph) -> dict[str, Tensor]:
    found = {value.name: value.tensor for value in graph.values if value.tensor and _is_large(value.tensor)}
    for value in graph.inputs:
        found.pop(value.name, None)  # only a default
    for node in graph.nodes:
        for held in node.attributes.values.values():
            if _is_large(held) and is_constant(node):
                found[node.outputs[0]] = held
    return found


class _Lifter:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.lifted: dict[str, Tensor] = {}

    @cached_property
    def names(self) -> Names:
        return Names([self.model])

    def without(self, graph: Graph, weights: dict[str, Tensor]) -> Graph:
        """The graph without these weights of its own, and without any large one in its subgraphs."""
        nodes: Block[Node] = Block(
            with_subgraphs(node, self.subgraph)
            for node in graph.nodes
            if weights.keys().isdisjoint(node.outputs)
        )
        values = Block(value for value in graph.values if value.name not in weights)
        return Graph(graph.name, graph.inputs, graph.outputs, values, nodes)

    def subgraph(self, graph: Graph) -> Graph:
        weights = _large_in(graph)
        rest = self.without(graph, weights)
        if not weights:
            return rest
        # Two branches may each have a weight of one name.
        fresh = {name: self.names.fresh(name) for name in weights}
        self.lifted |= {fresh[name]: tensor for name, tensor in weights.items()}
        rest = renamed(rest, fresh)
        # A subgraph cannot return an outer value as it is.
        returned = weights.keys() & [value.name for value in graph.outputs]
        rest.nodes.extend(copy_node(fresh[name], name) for name in sorted(returned))
        rest.outputs = graph.outputs
        return rest
