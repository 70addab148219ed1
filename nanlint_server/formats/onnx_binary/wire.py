"""Decodes a model's bytes, and says why when they do not decode."""

from google.protobuf.message import DecodeError

from nanlint_server.errors import NanlintError
from nanlint_server.formats.detection import is_onnx_binary
from nanlint_server.formats.mapping import Content
from nanlint_server.formats.onnx_binary.messages import ModelProto
from nanlint_server.formats.onnx_binary.splicing import LENGTH_PREFIXED, VARINT, Tickets, varint
from nanlint_server.ir.dtypes import Array

_FIRST_TAG = b"\x08"


def decode_model(data: Content, tickets: Tickets | None = None) -> tuple[ModelProto, dict[bytes, Array]]:
    """The model, in which a large tensor's `raw_data` is only a ticket, and the bytes for each ticket.

    Raises NanlintError with a message that is to follow the file's name.
    """
    if not data:
        raise NanlintError("is empty")
    proto, tickets = ModelProto(), tickets or Tickets()
    try:
        proto.ParseFromString(tickets.without_weights(data))
    except DecodeError as error:
        raise NanlintError(_cause(data, str(error))) from None
    if not proto.HasField("graph"):
        raise NanlintError("holds no graph: it is truncated, or it is not an ONNX model")
    if proto.ir_version >= 3 and not proto.opset_import:
        raise NanlintError(
            "has no `opset_import`: it is truncated after its graph, or was written without one"
        )
    return proto, tickets.arrays


def _cause(data: Content, complaint: str) -> str:
    if not is_onnx_binary(data) and data != _FIRST_TAG:
        return "is not an ONNX model: it does not decode as protobuf"
    if "depth" in complaint.lower():
        return "nests subgraphs or types more deeply than protobuf can decode"
    if (needed := _claimed_size(data)) > len(data):
        return f"is truncated: it has {len(data):,} bytes, but its protobuf needs at least {needed:,}"
    return "is damaged: its protobuf does not decode"


def _claimed_size(data: Content) -> int:
    """Where the model's own fields say that they end."""
    at = 0
    while at < len(data):
        tag, at = varint(data, at)
        if tag & 7 not in (VARINT, LENGTH_PREFIXED) or tag >> 3 not in ModelProto.DESCRIPTOR.fields_by_number:
            return 0
        value, at = varint(data, at)
        at += value if tag & 7 == LENGTH_PREFIXED else 0
    return at
