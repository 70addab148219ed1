"""Rewrites that leave a float32 model's results as they are, and make it plain to plan."""

from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np

from nanlint_server import limits
from nanlint_server.analysis.result import Analysis
from nanlint_server.formats.syntax import Names
from nanlint_server.ir import dtypes
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.graph import Attributes, Block, Graph, Model, Node, Value, with_subgraphs
from nanlint_server.ir.rebuilding import renamed
from nanlint_server.ir.types import Tensor, Type
from nanlint_server.ops.resolved import entry_of
from nanlint_server.ops.writer import cast_node, constant_node, copy_node
from nanlint_server.transforms.dce import dce
from nanlint_server.transforms.editing import defined_in, with_nodes
from nanlint_server.transforms.half_forms import is_float32, written_floats


def with_unique_names(model: Model) -> Model:
    """Two subgraphs may use one name. After this a name stands for one value, and a graph is in one place."""
    names, seen = Names([model]), set[str]()

    def visit(graph: Graph) -> Graph:
        own = list(dict.fromkeys(defined_in(graph)))
        if repeated := {name: names.fresh(name) for name in own if name in seen}:
            graph = renamed(graph, repeated)
        seen.update(own)
        # The nodes of one RLX statement would all go by its name.
        plain = (node.replace(lowering=None) if node.lowering else node for node in graph.nodes)
        return replace(graph, nodes=Block(with_subgraphs(node, visit) for node in plain), written=None)

    return replace(model, graph=visit(model.graph))


def replaceable_weights(model: Model, fed: Collection[str]) -> list[str]:
    """The weights that are listed as inputs too. Below IR version 4, every initializer has to be."""
    stored = model.graph.initializers
    listed = [value.name for value in model.graph.inputs if value.name in stored]
    if not model.defaults():
        return listed
    floats = (name for name in listed if stored[name].dtype in dtypes.FLOATS and stored[name].size > 1)
    return [name for name in floats if name not in fed]


def without_inputs(model: Model, names: Collection[str]) -> Model:
    """With these initializers as constants."""
    graph = model.graph
    moved = (value for value in graph.inputs if value.name in names and value.tensor)
    stored = (Value(v.name, Type(v.tensor.dtype, v.tensor.shape), v.tensor) for v in moved if v.tensor)
    inputs = Block(value for value in graph.inputs if value.name not in names)
    graph = replace(graph, inputs=inputs, values=Block([*stored, *graph.values]))
    return replace(model, graph=graph, ir_version=model.ir_version and max(model.ir_version, 4))


def without_idle_ops(analysis: Analysis) -> Model:
    """Casts from float32 to float32 go, small floats that never change become constants, and dead ops go."""
    scopes = {scope.graph: scope for scope in analysis.root.walk()}
    same: dict[str, str] = {}

    def visit(graph: Graph) -> Graph:
        scope, returned = scopes.get(graph), {value.name for value in graph.outputs}
        nodes: list[Node] = []
        for node in graph.nodes:
            source, name = node.inputs[0] if node.inputs else "", node.value
            node = with_subgraphs(node.replace(inputs=tuple(same.get(x, x) for x in node.inputs)), visit)
            if scope is None or len(node.outputs) != 1 or not source:
                nodes.append(node)
                continue
            result, casts = scope.fact(name), entry_of(node).casts
            if is_float32(result) and result.value is not None and result.value.size <= limits.SMALL_ELEMENTS:
                node = constant_node(name, Tensor.of(np.array(result.value))) if not result.taints else node
            if not (casts and node.inputs and result.dtype):
                nodes.append(node)
            elif not (is_float32(result) and is_float32(scope.fact(source))):
                by_name = cast_node(node.inputs[0], name, result.dtype).replace(name=node.name)
                nodes.append(by_name if len(node.inputs) > 1 and result.dtype <= dtypes.BFLOAT16 else node)
            elif name in returned:
                nodes.append(copy_node(node.inputs[0], name))
            else:
                same[name] = node.inputs[0]
        return with_nodes(graph, nodes)

    return dce(replace(analysis.model, graph=visit(analysis.model.graph))).model


def with_literals(model: Model, names: Collection[str], change: Callable[[Array], Array]) -> Model:
    """The model with other elements in these float32 initializers and literals."""

    def tensor(old: Tensor | None) -> Tensor | None:
        array = old.array() if old else None
        return (
            old
            if old is None or array is None
            else Tensor.of(np.asarray(change(array), np.float32), old.name)
        )

    def node(old: Node) -> Node:
        new = tensor(written_floats(old)) if old.value in names else None
        return old.replace(attributes=Attributes.of(value=new)) if new else with_subgraphs(old, visit)

    def visit(graph: Graph) -> Graph:
        values = (replace(v, tensor=tensor(v.tensor)) if v.name in names else v for v in graph.values)
        return with_nodes(graph, map(node, graph.nodes), values)

    return replace(model, graph=visit(model.graph))
