"""Finds what a binary holds and the IR does not, so that `convert` can name it."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from google.protobuf.unknown_fields import UnknownFieldSet

from nanlint_server.formats.onnx_binary.fields import ATTRIBUTE_FIELDS, HEADER_FIELDS
from nanlint_server.formats.onnx_binary.messages import ModelProto

_DETAILS = ("doc_string", "metadata_props")
# Any other field, one that a later ONNX adds included, is dropped. A type that is not listed is kept whole.
_KEPT = {
    "ModelProto": {*HEADER_FIELDS, "ir_version", "opset_import", "graph", "functions", "metadata_props"},
    "GraphProto": {
        "name", "node", "initializer", "sparse_initializer", "input", "output", "value_info", *_DETAILS,
    },
    "FunctionProto": {
        "name", "domain", "overload", "input", "output", "attribute", "attribute_proto", "node",
        "opset_import", "value_info", *_DETAILS,
    },
    "NodeProto": {"name", "op_type", "domain", "overload", "input", "output", "attribute", *_DETAILS},
    "AttributeProto": {*ATTRIBUTE_FIELDS.values(), "name", "type", "ref_attr_name", "doc_string"},
    "ValueInfoProto": {"name", "type", *_DETAILS},
    "TensorProto": {
        "name", "dims", "data_type", "raw_data", "float_data", "double_data", "int32_data", "int64_data",
        "uint64_data", "string_data", "external_data", "data_location", *_DETAILS,
    },
    "TypeProto": {
        "tensor_type", "sequence_type", "map_type", "optional_type", "sparse_tensor_type", "opaque_type",
    },
    "Dimension": {"dim_value", "dim_param"},
}  # fmt: skip
_NOUNS = {"ValueInfoProto": "value", "Dimension": "dim"}


def dropped_fields(proto: ModelProto) -> dict[str, list[str]]:
    """For each kind of thing that is left out or changed, who has it. `proto` is spent afterwards."""
    found = defaultdict(list)
    for what, owner in _walk(proto, ""):
        found[what].append(owner)
    return dict(found)


def _walk(message: Any, owner: str) -> Iterator[tuple[str, str]]:
    kind = message.DESCRIPTOR.name
    noun = _NOUNS.get(kind) or kind.removesuffix("Proto").lower()
    if kind != "AttributeProto":
        names = (getattr(message, "name", ""), *(message.output if kind == "NodeProto" else ()))
        # `str`, since protobuf gives bytes for a name that is not UTF-8.
        owner = str(next(filter(None, names), owner))
    if len(UnknownFieldSet(message)):
        yield f"{noun} fields that this version of ONNX does not know are left out", owner
    if kind == "NodeProto" and any(isinstance(name, bytes) for name in (*message.input, *message.output)):
        yield "names that are not UTF-8 are respelt", owner
    if kind == "GraphProto":
        for sparse in message.sparse_initializer:
            yield "sparse initializers are written out in full", str(sparse.values.name)
    if kind == "ValueInfoProto":
        # These denotations are kept. Those deeper in a type are not.
        for part in (message.type, *message.type.tensor_type.shape.dim) if message.HasField("type") else ():
            part.ClearField("denotation")
    for field in message.DESCRIPTOR.fields:
        if kind in _KEPT and field.name not in _KEPT[kind]:
            value = getattr(message, field.name)
            if message.HasField(field.name) and value if field.has_presence else len(value):
                yield f"the {noun} field `{field.name}` is left out", owner
        elif field.message_type and not field.has_presence:
            for part in getattr(message, field.name):
                yield from _walk(part, owner)
        elif field.message_type and message.HasField(field.name):
            yield from _walk(getattr(message, field.name), owner)
