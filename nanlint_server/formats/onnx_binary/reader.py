"""Reads ONNX's protobuf messages into the IR."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from nanlint_server import limits
from nanlint_server.formats.onnx_binary.fields import ATTRIBUTE_FIELDS, HEADER_FIELDS, PLAIN_FIELDS
from nanlint_server.formats.onnx_binary.messages import AttributeProto, TensorProto
from nanlint_server.formats.raw import byte_count, from_raw
from nanlint_server.formats.sparse import densified
from nanlint_server.formats.syntax import Problem
from nanlint_server.ir import dtypes
from nanlint_server.ir.details import Details
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.graph import (
    NO_ATTRIBUTES,
    Attribute,
    Attributes,
    Block,
    Function,
    Graph,
    Model,
    Node,
    Value,
)
from nanlint_server.ir.types import SparseTensor, Tensor, Type

if TYPE_CHECKING:
    import onnx

_KINDS = {getattr(AttributeProto, kind.upper()): kind for kind in ATTRIBUTE_FIELDS}
_ALWAYS_SMALL = frozenset({"int", "float", "string", "ints", "floats", "strings", "type_proto"})


def from_proto(
    proto: onnx.ModelProto, problems: list[Problem] | None = None, views: Mapping[bytes, Array] = {}
) -> Model:
    """The model. A tensor whose data does not fit its type has no elements, and is added to `problems`.

    `views` has the bytes of the tensors whose `raw_data` is only a ticket.
    """
    reader = _ProtoReader([] if problems is None else problems, views)
    header = {key: _text(value) for key in HEADER_FIELDS if (value := getattr(proto, key))}
    return Model(
        reader.graph(proto.graph),
        _opsets(proto.opset_import),
        proto.ir_version,
        tuple(map(reader.function, proto.functions)),
        header | ({"metadata_props": _pairs(proto.metadata_props)} if proto.metadata_props else {}),
    )


def type_from_proto(proto: onnx.TypeProto) -> Type | None:
    match proto.WhichOneof("value"):
        case "tensor_type":
            return _tensor_type(proto.tensor_type)
        case "sparse_tensor_type":
            return _tensor_type(proto.sparse_tensor_type)._replace(kind="sparse_tensor")
        case "sequence_type":
            return Type(kind="seq", element=type_from_proto(proto.sequence_type.elem_type))
        case "optional_type":
            return Type(kind="optional", element=type_from_proto(proto.optional_type.elem_type))
        case "map_type":
            return Type(
                _dtype(proto.map_type.key_type), None, "map", type_from_proto(proto.map_type.value_type)
            )
        case "opaque_type":
            return Type(
                kind="opaque", opaque=(_text(proto.opaque_type.domain), _text(proto.opaque_type.name))
            )
    return None


def _text(field: Any) -> Any:
    # Protobuf gives bytes for a string field that is not UTF-8.
    return field.decode(errors="backslashreplace") if isinstance(field, bytes) else field


def _pairs(entries: Iterable[onnx.StringStringEntryProto]) -> tuple[tuple[str, str], ...]:
    return tuple((_text(entry.key), _text(entry.value)) for entry in entries)


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {_text(entry.domain): entry.version for entry in imports}


def _dtype(code: int) -> int:
    return code if 0 <= code < len(dtypes.NAMES) else dtypes.UNDEFINED


def _tensor_type(proto: onnx.TypeProto.Tensor | onnx.TypeProto.SparseTensor) -> Type:
    dims = (
        dim.dim_value if dim.HasField("dim_value") else _text(dim.dim_param) or None
        for dim in proto.shape.dim
    )
    return Type(_dtype(proto.elem_type), tuple(dims) if proto.HasField("shape") else None)


def _value(proto: onnx.ValueInfoProto) -> Value:
    declared, details = proto.type, _details(proto)
    denotations = (declared.denotation, *[dim.denotation for dim in declared.tensor_type.shape.dim])
    if any(denotations):
        details = (details or Details())._replace(denotations=tuple(map(_text, denotations)))
    return Value(_text(proto.name), type_from_proto(declared), details=details)


def _details(proto: Any) -> Details | None:
    doc_string, metadata = proto.doc_string, proto.metadata_props
    return Details(_text(doc_string), _pairs(metadata)) if doc_string or metadata else None


def _with_details(item: Attribute, proto: onnx.AttributeProto) -> Attribute:
    own, held = Details(_text(proto.doc_string)) if proto.doc_string else None, _details(proto.t)
    return item._replace(details=own, tensor_details=held) if own or held else item


def _kind(proto: onnx.AttributeProto) -> str:
    if proto.type in _KINDS:
        return _KINDS[proto.type]
    # The oldest files leave the type out.
    present = {field.name for field, _ in proto.ListFields()}
    return next((kind for kind, field in ATTRIBUTE_FIELDS.items() if field in present), "")


def _is_small(proto: onnx.AttributeProto) -> bool:
    kind = _kind(proto)
    return kind in _ALWAYS_SMALL or (kind == "tensor" and math.prod(proto.t.dims) <= limits.SMALL_ELEMENTS)


def _elements(
    proto: onnx.TensorProto, dtype: int, shape: tuple[int, ...], views: Mapping[bytes, Array]
) -> Array:
    """Raises ValueError with a message that is to follow the tensor's name."""
    size = math.prod(shape)
    if dtype != dtypes.STRING and proto.HasField("raw_data"):
        raw, needed = proto.raw_data, byte_count(dtype, shape)
        data = views.get(raw, raw) if views else raw
        if len(data) != needed:
            raise ValueError(f"holds {len(data):,} bytes, but its shape needs {needed:,}")
        return from_raw(data, dtype, shape)
    # Quantisers store scales and zero points this way. Reading them here saves the slow `import onnx`.
    if dtype in PLAIN_FIELDS and len(stored := getattr(proto, PLAIN_FIELDS[dtype])) == size:
        return np.array(stored).astype(dtypes.to_numpy(dtype)).reshape(shape)
    from onnx import helper, numpy_helper

    is_narrow = dtypes.BITS.get(dtype, 8) < 8  # an older `onnx` lacks some of these types
    stored = getattr(proto, "int32_data" if is_narrow else helper.tensor_dtype_to_field(dtype))
    if dtype in (dtypes.COMPLEX64, dtypes.COMPLEX128):
        size *= 2
    elif dtypes.BITS.get(dtype) in (2, 4):
        size = byte_count(dtype, shape)
    if len(stored) != size:
        raise ValueError(f"holds {len(stored):,} values, but its shape needs {size:,}")
    if dtype == dtypes.STRING:
        return np.array([item.decode(errors="surrogateescape") for item in stored], object).reshape(shape)
    if is_narrow:
        codes = np.array(stored, np.int32).astype(np.uint8)
        if dtypes.BITS[dtype] == 6:  # these are not packed
            return codes.view(dtypes.to_numpy(dtype)).reshape(shape)
        return from_raw(codes, dtype, shape)
    return numpy_helper.to_array(proto)


class _ProtoReader:
    def __init__(self, problems: list[Problem], views: Mapping[bytes, Array]) -> None:
        self.views = views
        self.problems = problems
        self.shared: dict[tuple[bytes, ...], Attributes] = {(): NO_ATTRIBUTES}

    def graph(self, proto: onnx.GraphProto) -> Graph:
        stored = [(self.tensor(each), each) for each in proto.initializer]
        stored += [(densified(self.sparse_tensor(each)), each.values) for each in proto.sparse_initializer]
        initializers = [
            Value(tensor.name, Type(tensor.dtype, tensor.shape), tensor, details=_details(message))
            for tensor, message in stored
        ]
        return Graph(
            _text(proto.name),
            Block(map(_value, proto.input)),
            Block(map(_value, proto.output)),
            Block([*initializers, *map(_value, proto.value_info)]),
            Block(map(self.node, proto.node)),
            details=_details(proto),
        )

    def function(self, proto: onnx.FunctionProto) -> Function:
        graph = Graph(
            _text(proto.name),
            Block(Value(_text(name)) for name in proto.input),
            Block(Value(_text(name)) for name in proto.output),
            Block(map(_value, proto.value_info)),
            Block(map(self.node, proto.node)),
            details=Details(metadata=_pairs(proto.metadata_props)) if proto.metadata_props else None,
        )
        return Function(
            graph,
            _text(proto.domain),
            _text(proto.overload),
            _opsets(proto.opset_import),
            tuple(map(_text, proto.attribute)),
            self.attributes(proto.attribute_proto, graph.name),
            _text(proto.doc_string),
        )

    def node(self, proto: onnx.NodeProto) -> Node:
        outputs = tuple(map(_text, proto.output))
        return Node(
            _text(proto.op_type),
            tuple(map(_text, proto.input)),
            outputs,
            self.attributes(proto.attribute, outputs[0] if outputs else ""),
            _text(proto.name),
            _text(proto.domain),
            _text(proto.overload),
            details=_details(proto),
        )

    def attributes(self, protos: Sequence[onnx.AttributeProto], owner: str) -> Attributes:
        key = tuple(proto.SerializeToString() for proto in protos) if all(map(_is_small, protos)) else None
        if key in self.shared:
            return self.shared[key]
        known = len(self.problems)
        items = ((self.attribute(proto, owner), proto) for proto in protos)
        attributes = Attributes(_with_details(item, proto) for item, proto in items if item)
        if key and len(self.problems) == known:
            self.shared[key] = attributes
        return attributes

    def attribute(self, proto: onnx.AttributeProto, owner: str) -> Attribute | None:
        name, kind = _text(proto.name), _kind(proto)
        if proto.ref_attr_name:
            return Attribute(name, kind, None, _text(proto.ref_attr_name))
        if not kind:
            message = f"the attribute `{name}` of `{owner}` has no type and no value"
            self.problems.append(Problem("bad-attribute", None, message, value=owner))
            return None
        stored = getattr(proto, ATTRIBUTE_FIELDS[kind])
        if kind in ("ints", "floats"):  # a forest holds millions
            return Attribute(name, kind, tuple(stored))
        if kind.endswith("s"):
            return Attribute(name, kind, tuple(self.item(kind[:-1], item, owner) for item in stored))
        return Attribute(name, kind, self.item(kind, stored, owner))

    def item(self, kind: str, stored: Any, owner: str) -> Any:
        match kind:
            case "string":
                return stored.decode(errors="surrogateescape")
            case "tensor":
                return self.tensor(stored, owner)
            case "sparse_tensor":
                return self.sparse_tensor(stored, owner)
            case "graph":
                return self.graph(stored)
            case "type_proto":
                return type_from_proto(stored) or Type()
        return stored

    def sparse_tensor(self, proto: onnx.SparseTensorProto, owner: str = "") -> SparseTensor:
        return SparseTensor(
            self.tensor(proto.values, owner), self.tensor(proto.indices, owner), tuple(proto.dims)
        )

    def tensor(self, proto: onnx.TensorProto, owner: str = "") -> Tensor:
        name, dtype, shape = _text(proto.name), _dtype(proto.data_type), tuple(proto.dims)
        if dtype == dtypes.UNDEFINED:
            rule, fault = (
                "type-mismatch",
                f"has the element type {proto.data_type}, which ONNX does not define",
            )
        elif min(shape, default=0) < 0:
            rule, fault = "shape-mismatch", "has a negative size"
        elif proto.data_location == TensorProto.EXTERNAL:
            return Tensor(
                dtype, shape, external=dict(_pairs(proto.external_data)) or {"location": ""}, name=name
            )
        elif len(shape) > limits.RANK:
            return Tensor(dtype, shape, name=name)
        else:
            try:
                return Tensor(dtype, shape, _elements(proto, dtype, shape, self.views), name=name)
            except ValueError as error:
                rule, fault = "shape-mismatch", str(error)
        self.problems.append(Problem(rule, None, f"`{owner or name}` {fault}", value=owner or name))
        return Tensor(dtype, shape, name=name)
