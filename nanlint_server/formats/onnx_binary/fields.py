"""Which protobuf field holds what."""

# By the IR's name for an attribute's kind, which is the protobuf enum's in lower case.
ATTRIBUTE_FIELDS = {
    "float": "f", "int": "i", "string": "s", "tensor": "t", "graph": "g", "sparse_tensor": "sparse_tensor",
    "type_proto": "tp", "floats": "floats", "ints": "ints", "strings": "strings", "tensors": "tensors",
    "graphs": "graphs", "sparse_tensors": "sparse_tensors", "type_protos": "type_protos",
}  # fmt: skip

HEADER_FIELDS = ("producer_name", "producer_version", "domain", "model_version", "doc_string")
