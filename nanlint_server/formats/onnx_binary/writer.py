"""Writes the IR as ONNX's protobuf messages. Each is filled in place, so that weights are copied once."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from nanlint_server.errors import NanlintError
from nanlint_server.formats.onnx_binary.fields import ATTRIBUTE_FIELDS, HEADER_FIELDS
from nanlint_server.formats.onnx_binary.messages import (
    AttributeProto,
    ModelProto,
    NodeProto,
    TensorProto,
    TypeProto,
)
from nanlint_server.formats.raw import to_raw
from nanlint_server.ir import dtypes
from nanlint_server.ir.details import Details
from nanlint_server.ir.graph import Attribute, Function, Graph, Model, Node, Value
from nanlint_server.ir.types import Tensor, Type

if TYPE_CHECKING:
    import onnx


def to_proto(model: Model) -> ModelProto:
    """External tensors stay references."""
    proto = ModelProto()
    try:
        if model.ir_version:
            proto.ir_version = model.ir_version
        _opsets(proto.opset_import, model.opsets)
        _set(proto, **{key: model.header.get(key) for key in HEADER_FIELDS})
        _pairs(proto.metadata_props, model.header.get("metadata_props", ()))
        _graph(proto.graph, model.graph)
        for function in model.functions:
            _function(proto.functions.add(), function)
    except UnicodeEncodeError as error:
        raise NanlintError(f"an ONNX binary cannot hold the name {error.object!a}: it is not UTF-8") from None
    return proto


def node_to_proto(node: Node) -> NodeProto:
    proto = NodeProto()
    _node(proto, node)
    return proto


def type_to_proto(type: Type) -> TypeProto:
    proto = TypeProto()
    _type(proto, type)
    return proto


def _set(proto: Any, **fields: Any) -> None:
    """Leaves empty fields unset, as exporters do."""
    for name, value in fields.items():
        if value:
            setattr(proto, name, value)


def _opsets(field: Any, opsets: Mapping[str, int]) -> None:
    for domain, version in opsets.items():
        field.add(domain=domain, version=version)


def _pairs(field: Any, pairs: Iterable[tuple[str, str]]) -> None:
    for key, value in pairs:
        field.add(key=key, value=value)


def _details(proto: Any, details: Details | None) -> None:
    if details:
        _set(proto, doc_string=details.doc_string)
        if details.metadata:
            _pairs(proto.metadata_props, details.metadata)


def _type(proto: TypeProto, type: Type | None) -> None:
    if type is None:
        return
    part = getattr(proto, "sequence_type" if type.kind == "seq" else f"{type.kind}_type")
    part.SetInParent()
    if type.kind in ("seq", "optional"):
        _type(part.elem_type, type.element)
    elif type.kind == "map":
        _set(part, key_type=type.dtype)
        _type(part.value_type, type.element)
    elif type.kind == "opaque":
        _set(part, domain=type.opaque[0], name=type.opaque[1])
    else:
        _set(part, elem_type=type.dtype)
        if type.dims is not None:
            part.shape.SetInParent()
            for dim in type.dims:
                part.shape.dim.add(**{"dim_param" if isinstance(dim, str) else "dim_value": dim})


def _bytes(text: str | bytes) -> bytes:
    return text if isinstance(text, bytes) else text.encode(errors="surrogateescape")


def _tensor(proto: TensorProto, tensor: Tensor, name: str) -> None:
    _set(proto, name=name, data_type=tensor.dtype)
    proto.dims.extend(tensor.shape)
    array = tensor.array()
    if array is None:
        if tensor.external:
            proto.data_location = TensorProto.EXTERNAL
            _pairs(proto.external_data, tensor.external.items())
    elif tensor.dtype == dtypes.STRING:
        proto.string_data.extend(map(_bytes, array.flat))
    else:
        proto.raw_data = to_raw(array).tobytes()


def _message(proto: Any, kind: str, value: Any) -> None:
    proto.SetInParent()
    if kind == "tensor":
        _tensor(proto, value, value.name)
    elif kind == "graph":
        _graph(proto, value)
    elif kind == "type_proto":
        _type(proto, value)
    else:
        _tensor(proto.values, value.values, value.values.name)
        _tensor(proto.indices, value.indices, value.indices.name)
        proto.dims.extend(value.shape)


def _attribute(proto: AttributeProto, item: Attribute) -> None:
    proto.name = item.name
    _details(proto, item.details)
    if item.kind:
        proto.type = getattr(AttributeProto, item.kind.upper())
    if item.ref:
        proto.ref_attr_name = item.ref
        return
    field, kind = ATTRIBUTE_FIELDS[item.kind], item.kind.removesuffix("s")
    scalars: dict[str, Callable[[Any], Any]] = {"int": int, "float": float, "string": _bytes}
    if kind in scalars and kind == item.kind:
        setattr(proto, field, scalars[kind](item.value))
    elif kind in scalars:
        getattr(proto, field).extend(map(scalars[kind], item.value))
    elif kind == item.kind:
        _message(getattr(proto, field), kind, item.value)
        _details(proto.t, item.tensor_details if kind == "tensor" else None)
    else:
        for value in item.value:
            _message(getattr(proto, field).add(), kind, value)


def _node(proto: NodeProto, node: Node) -> None:
    if node.broken is not None:
        raise NanlintError(f"cannot write a statement that does not parse: {node.broken[:60]!r}")
    _set(proto, op_type=node.op, name=node.name, domain=node.domain, overload=node.overload)
    _details(proto, node.details)
    proto.input.extend(node.inputs)
    proto.output.extend(node.outputs)
    for item in node.attributes.items:
        _attribute(proto.attribute.add(), item)


def _values(field: Any, values: Iterable[Value]) -> None:
    for value in values:
        declared = value.type or (Type(value.tensor.dtype, value.tensor.shape) if value.tensor else None)
        proto = field.add(name=value.name)
        _type(proto.type, declared)
        _details(proto, value.details)
        if value.details:
            parts = (proto.type, *proto.type.tensor_type.shape.dim)
            for part, denotation in zip(parts, value.details.denotations, strict=False):
                _set(part, denotation=denotation)


def _graph(proto: onnx.GraphProto, graph: Graph) -> None:
    # ONNX's checker refuses a graph without a name.
    proto.name = graph.name or "graph"
    _details(proto, graph.details)
    _values(proto.input, graph.inputs)
    _values(proto.output, graph.outputs)
    _values(proto.value_info, (value for value in graph.values if not value.tensor))
    for value in (*graph.inputs, *graph.values):
        if value.tensor:
            _tensor(stored := proto.initializer.add(), value.tensor, value.name)
            _details(stored, value.details)
    for node in graph.nodes:
        _node(proto.node.add(), node)


def _function(proto: onnx.FunctionProto, function: Function) -> None:
    graph = function.graph
    _set(proto, name=graph.name, domain=function.domain, overload=function.overload)
    _set(proto, doc_string=function.doc_string)
    _details(proto, graph.details)
    _opsets(proto.opset_import, function.opsets)
    proto.input.extend(value.name for value in graph.inputs)
    proto.output.extend(value.name for value in graph.outputs)
    proto.attribute.extend(function.parameters)
    for item in function.defaults.items:
        _attribute(proto.attribute_proto.add(), item)
    _values(
        proto.value_info, (value for value in (*graph.inputs, *graph.outputs, *graph.values) if value.type)
    )
    for node in graph.nodes:
        _node(proto.node.add(), node)
