"""Between the IR and ONNX's protobuf messages."""

from nanlint_server.formats.onnx_binary.reader import from_proto, type_from_proto
from nanlint_server.formats.onnx_binary.writer import node_to_proto, to_proto, type_to_proto

__all__ = ["from_proto", "node_to_proto", "to_proto", "type_from_proto", "type_to_proto"]
