"""Turns a model that is already half into float32, so that it can be planned like any other.

It goes by what is written and not by inferred types, so it also mends casts and declarations that
a converter left stale.
"""

from dataclasses import replace

from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import (
    Attribute,
    Attributes,
    Block,
    Graph,
    Model,
    Node,
    Value,
    graphs_of,
    with_subgraphs,
)
from nanlint_server.ir.halves import as_float32
from nanlint_server.ir.mapped import release
from nanlint_server.ir.rebuilding import with_graphs, with_tensors
from nanlint_server.ir.types import Tensor, Type
from nanlint_server.transforms.half_forms import TYPE_ATTRIBUTES

_NAMES_A_TYPE = TYPE_ATTRIBUTES | {"to", "stash_type"}


def half_types_of(model: Model) -> set[int]:
    found: set[int] = set()
    for graph, *_ in graphs_of(model):
        for value in (*graph.inputs, *graph.outputs, *graph.values):
            found |= {part.dtype for part in (value.type and value.type.unwrapped()[0], value.tensor) if part}
        for item in (item for node in graph.nodes for item in node.attributes.items if not item.ref):
            if item.kind == "tensor" or (item.kind == "int" and item.name in _NAMES_A_TYPE):
                found.add(getattr(item.value, "dtype", item.value))
    return found & dtypes.HALVES


def widened(model: Model) -> Model:
    return with_graphs(with_tensors(model, _tensor), lambda graph, _: _graph(graph))


def _tensor(tensor: Tensor, *_: object) -> Tensor:
    array = tensor.array() if tensor.dtype in dtypes.HALVES else None
    if array is None:
        return tensor
    wide = Tensor.of(as_float32(array), tensor.name)
    release(array)
    return wide


def _type(declared: Type | None) -> Type | None:
    if declared is None:
        return None
    dtype = dtypes.FLOAT if declared.dtype in dtypes.HALVES else declared.dtype
    return declared._replace(dtype=dtype, element=_type(declared.element))


def _attribute(item: Attribute) -> Attribute:
    if item.kind == "type_proto" and not item.ref:
        return item._replace(value=_type(item.value))
    is_half = item.kind == "int" and item.name in _NAMES_A_TYPE and item.value in dtypes.HALVES
    return item._replace(value=dtypes.FLOAT) if is_half else item


def _node(node: Node) -> Node:
    items = tuple(map(_attribute, node.attributes.items))
    is_same = all(new is old for new, old in zip(items, node.attributes.items, strict=True))
    return with_subgraphs(node if is_same else node.replace(attributes=Attributes(items)), _graph)


def _graph(graph: Graph) -> Graph:
    def values(block: Block[Value]) -> Block[Value]:
        return Block(replace(value, type=_type(value.type)) for value in block)

    inputs, outputs, declared = map(values, (graph.inputs, graph.outputs, graph.values))
    return graph.holding(inputs, outputs, declared, Block(map(_node, graph.nodes)))
