"""Decodes a model's bytes, and says why when they do not decode."""

from google.protobuf.message import DecodeError

from nanlint_server.errors import NanlintError
from nanlint_server.formats.detection import is_onnx_binary
from nanlint_server.formats.onnx_binary.messages import ModelProto

_VARINT, _LENGTH_PREFIXED = 0, 2
_FIRST_TAG = b"\x08"


def decode_model(data: bytes) -> ModelProto:
    """Raises NanlintError with a message that is to follow the file's name."""
    if not data:
        raise NanlintError("is empty")
    proto = ModelProto()
    try:
        proto.ParseFromString(data)
    except DecodeError as error:
        raise NanlintError(_cause(data, str(error))) from None
    if not proto.HasField("graph"):
        raise NanlintError("holds no graph: it is truncated, or it is not an ONNX model")
    if proto.ir_version >= 3 and not proto.opset_import:
        raise NanlintError(
            "has no `opset_import`: it is truncated after its graph, or was written without one"
        )
    return proto


def _cause(data: bytes, complaint: str) -> str:
    if not is_onnx_binary(data) and data != _FIRST_TAG:
        return "is not an ONNX model: it does not decode as protobuf"
    if "depth" in complaint.lower():
        return "nests subgraphs or types more deeply than protobuf can decode"
    if (needed := _claimed_size(data)) > len(data):
        return f"is truncated: it has {len(data):,} bytes, but its protobuf needs at least {needed:,}"
    return "is damaged: its protobuf does not decode"


def _claimed_size(data: bytes) -> int:
    """Where the model's own fields say that they end."""
    at = 0
    while at < len(data):
        tag, at = _varint(data, at)
        if (
            tag & 7 not in (_VARINT, _LENGTH_PREFIXED)
            or tag >> 3 not in ModelProto.DESCRIPTOR.fields_by_number
        ):
            return 0
        value, at = _varint(data, at)
        at += value if tag & 7 == _LENGTH_PREFIXED else 0
    return at


def _varint(data: bytes, start: int) -> tuple[int, int]:
    """The value and its end, which is past the data's if the number is cut off."""
    value, piece = 0, data[start : start + 10]
    for index, byte in enumerate(piece):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, start + index + 1
    return value, start + len(piece) + 1
