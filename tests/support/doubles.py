"""The float64 twin of a model, made and run without nanlint, to judge a fix by."""

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper
from onnx.reference import ReferenceEvaluator

FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16)


def _retype_tensor(tensor, dtype, kinds):
    if tensor.data_type in kinds:
        with np.errstate(all="ignore"):
            values = numpy_helper.to_array(tensor).astype(onnx.helper.tensor_dtype_to_np_dtype(dtype))
        tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))


def _retype_nodes(nodes, dtype, kinds):
    for node in nodes:
        for attribute in node.attribute:
            if attribute.name in ("value_float", "value_floats"):
                values = np.array(onnx.helper.get_attribute_value(attribute), np.float32)
                attribute.CopyFrom(onnx.helper.make_attribute("value", numpy_helper.from_array(values)))
            if attribute.name == "to" and attribute.i in kinds:
                attribute.i = dtype
            if attribute.HasField("t"):
                _retype_tensor(attribute.t, dtype, kinds)
            if attribute.HasField("g"):
                _retype_graph(attribute.g, dtype, kinds)


def _retype_graph(graph, dtype, kinds):
    for value in (*graph.input, *graph.output, *graph.value_info):
        if value.type.tensor_type.elem_type in kinds:
            value.type.tensor_type.elem_type = dtype
    for tensor in graph.initializer:
        _retype_tensor(tensor, dtype, kinds)
    _retype_nodes(graph.node, dtype, kinds)


def run_as_written(model, feeds):
    """ONNX's evaluator rounds after every op, as a half-precision device does. The outputs are float64."""
    types = {value.name: value.type.tensor_type.elem_type for value in model.graph.input}
    with np.errstate(all="ignore"):
        fed = {
            name: np.asarray(x).astype(onnx.helper.tensor_dtype_to_np_dtype(types[name]))
            for name, x in feeds.items()
        }
        return [np.asarray(y).astype(np.float64) for y in ReferenceEvaluator(model).run(None, fed)]


def run_in_double(text, feeds):
    model = onnx.parser.parse_model(text)
    _retype_graph(model.graph, TensorProto.DOUBLE, FLOATS)
    for function in model.functions:
        _retype_nodes(function.node, TensorProto.DOUBLE, FLOATS)
    return run_as_written(model, feeds)


def agrees(outputs, exact, share=0.02):
    """Within a share of float64, or finite where float64 is not."""
    return all(
        np.where(
            np.isfinite(right), np.isclose(found, right, rtol=share, atol=share / 20), np.isfinite(found)
        ).all()
        for found, right in zip(outputs, exact, strict=True)
    )
