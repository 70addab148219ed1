"""Compares ONNX messages by meaning."""

import onnx
from onnx import numpy_helper


def normalised(message):
    """A message as plain data, without what ONNX calls the same: storage fields, empty fields, docs."""
    if isinstance(message, onnx.TensorProto) and not message.external_data:
        array = numpy_helper.to_array(message)
        return (
            message.name,
            message.data_type,
            array.shape,
            str(array) if array.dtype == object else array.tobytes(),
        )
    if not hasattr(message, "ListFields"):
        return (
            repr(message) if isinstance(message, str | bytes | int | float) else [*map(normalised, message)]
        )
    fields = message.ListFields()
    return {
        field.name: normalised(value) for field, value in fields if value != "" and field.name != "doc_string"
    }
