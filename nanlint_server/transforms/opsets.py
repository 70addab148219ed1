"""Moves a model to a newer opset, for a transform that needs an op or a type which the old one lacks."""

from dataclasses import replace
from typing import Any

from nanlint_server.errors import NanlintError
from nanlint_server.formats.syntax import Names
from nanlint_server.ir.graph import Block, Graph, Model, Value, nodes_of
from nanlint_server.ir.types import Tensor, Type
from nanlint_server.ops.resolved import entry_of
from nanlint_server.ops.schemas import imports_standard, opset_of
from nanlint_server.ops.writer import constant_node
from nanlint_server.transforms.editing import Transformed, with_nodes
from nanlint_server.transforms.inline import inline_all

# Smaller initializers may be shapes or axes, which the converter reads.
_LARGE = 256


def raised(model: Model, version: int) -> Transformed:
    """The model itself, if it is at `version` or later."""
    old = opset_of(model.opsets)
    if not imports_standard(model.opsets):  # the main graph has only ops of other domains
        used = max([version, *(opset_of(f.opsets) for f in model.functions if imports_standard(f.opsets))])
        return Transformed(model, replace(model, opsets={**model.opsets, "": used}), 0)
    if old >= version:
        return Transformed(model, model, 0)
    from onnx import version_converter

    from nanlint_server.formats.onnx_binary.proto import from_proto, to_proto

    flat = inline_all(model)
    graph = flat.graph
    refusal = f"this transform needs opset {version}, and ONNX cannot convert the model from {old}"
    for node in (node for node in nodes_of(flat) if node.attributes.graphs):
        if entry_of(node, flat.opsets) is not entry_of(node, {"": version}):
            raise NanlintError(f"{refusal}: it would drop the batch axis of `{node.op}`")
    proto = to_proto(replace(flat, graph=_without_weights(graph), ir_version=max(flat.ir_version, 4)))
    try:
        newer = version_converter.convert_version(proto, version)
    except Exception as error:  # the converter raises several unrelated classes
        cause = str(error).strip().rpartition("failed: ")[2].partition("\n")[0][:200]
        raise NanlintError(f"{refusal}: {cause}") from None
    _rename_repeats(newer.graph, set(), {}, Names([from_proto(newer)]))
    converted = from_proto(newer)
    added = [
        constant_node(name, tensor)
        for name, tensor in converted.graph.initializers.items()
        if name not in graph.initializers
    ]
    result = replace(flat, graph=with_nodes(graph, [*added, *converted.graph.nodes]), opsets=converted.opsets)
    return Transformed(model, result, 0, notes=(f"the model was moved from opset {old} to {version}",))


def _rename_repeats(graph: Any, outer: set[str], renamed: dict[str, str], names: Names) -> None:
    """The converter counts its new names afresh in each subgraph, so one may hide a name further out."""
    own = [tensor.name for tensor in graph.initializer] + [
        name for node in graph.node for name in node.output
    ]
    new = {**renamed, **{name: names.fresh(name) for name in own if name in outer and name.startswith("_v_")}}
    for item in (*graph.initializer, *graph.value_info, *graph.output):
        item.name = new.get(item.name, item.name)
    for node in graph.node:
        for listed in (node.input, node.output):
            listed[:] = [new.get(name, name) for name in listed]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _rename_repeats(attribute.g, outer.union(own), new, names)


def _without_weights(graph: Graph) -> Graph:
    """Large initializers become inputs, so that the converter does not copy them."""

    def is_large(tensor: Tensor) -> bool:
        return bool(tensor.external) or tensor.size > _LARGE

    inputs = {value.name: replace(value, tensor=None) for value in graph.inputs if value.type}
    values = [value for value in graph.values if not value.tensor]
    for name, tensor in graph.initializers.items():
        declared = Type(tensor.dtype, tensor.shape)
        if is_large(tensor):
            inputs.setdefault(name, Value(name, declared))
        else:
            values.append(Value(name, declared, tensor))
    return Graph(graph.name, Block(inputs.values()), graph.outputs, Block(values), graph.nodes)
