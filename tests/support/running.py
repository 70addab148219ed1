"""Small graphs from text, and runs of them in engines that are not ours."""

import numpy as np
import onnx
import onnxruntime
from onnx.reference import ReferenceEvaluator

from nanlint_server.formats.onnx_binary.proto import from_proto


def with_header(body, opset=20):
    return f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]>\n{body}'


def model_of(body, opset=20):
    return from_proto(onnx.parser.parse_model(with_header(body, opset)))


def by_onnxruntime(text, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(onnx.parser.parse_model(text).SerializeToString(), options).run(
        None, feeds
    )


def by_reference(text, feeds):
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(onnx.parser.parse_model(text)).run(None, feeds)
