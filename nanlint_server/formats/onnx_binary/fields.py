"""Which protobuf field holds what."""

from nanlint_server.ir import dtypes

# By the IR's name for an attribute's kind, which is the protobuf enum's in lower case.
ATTRIBUTE_FIELDS = {
    "float": "f", "int": "i", "string": "s", "tensor": "t", "graph": "g", "sparse_tensor": "sparse_tensor",
    "type_proto": "tp", "floats": "floats", "ints": "ints", "strings": "strings", "tensors": "tensors",
    "graphs": "graphs", "sparse_tensors": "sparse_tensors", "type_protos": "type_protos",
}  # fmt: skip

# The common types that a tensor without `raw_data` holds as one plain number an element.
PLAIN_FIELDS = {
    dtypes.BOOL: "int32_data",  # any number but 0 is true, as in onnxruntime; `to_array` keeps the low byte
    dtypes.FLOAT: "float_data", dtypes.INT64: "int64_data", dtypes.INT32: "int32_data",
    dtypes.INT8: "int32_data", dtypes.UINT8: "int32_data",
}  # fmt: skip

HEADER_FIELDS = ("producer_name", "producer_version", "domain", "model_version", "doc_string")
