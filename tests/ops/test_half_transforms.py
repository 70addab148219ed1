"""`f16` and `bf16` of every example in the catalogue give a valid model."""

from contextlib import suppress

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoRuntimeKernel
from support.examples import FIRST_OPSET, examples_of, runtime_for

from nanlint_server.formats.onnx_binary.proto import to_proto
from nanlint_server.formats.onnx_text.syntax import ONNX_TEXT
from nanlint_server.ops.registry import all_entries
from nanlint_server.transforms import apply
from nanlint_server.transforms.opsets import raised

ENTRIES = [entry for entry in all_entries() if entry.examples and (entry.until or FIRST_OPSET) >= FIRST_OPSET]


def objection(proto):
    try:
        onnx.shape_inference.infer_shapes(proto, check_type=True, strict_mode=True)
    except onnx.shape_inference.InferenceError as error:
        return str(error)
    return ""


@pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: f"{entry.name}-{entry.since}")
def test_it_passes_onnx_and_loads_wherever_the_original_does(entry):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    for example in examples_of(entry):
        model = ONNX_TEXT.parse(example.text()).models[0]
        half, brain = (to_proto(apply(name, model).model) for name in ("f16", "bf16"))
        assert not objection(half)
        # At opset 13, ONNX refuses a MeanVarianceNormalization without `axes` in float32 too.
        assert objection(brain) == objection(to_proto(raised(model, 13).model))
        if runtime_for(to_proto(model)):
            feeds = example.feeds(np.random.default_rng(0))
            narrow = {name: x.astype(np.float16) if x.dtype == np.float32 else x for name, x in feeds.items()}
            onnxruntime.InferenceSession(half.SerializeToString(), options).run(None, narrow)
            # onnxruntime checks the types, but has few kernels for bfloat16.
            with suppress(NoRuntimeKernel):
                onnxruntime.InferenceSession(brain.SerializeToString(), options, enable_fallback=0)


@pytest.mark.parametrize(
    ("key", "op"),
    [
        ("int64", "CastMap"),
        ("int64", "DictVectorizer<int64_vocabulary = [0, 1]>"),
        ("string", 'DictVectorizer<string_vocabulary = ["a", "b"]>'),
    ],
)
def test_a_tensor_made_from_a_map_is_cast(key, op):
    text = f"""<ir_version: 10, opset_import: ["" : 21, "ai.onnx.ml" : 1]>
        g (map({key}, float) m, float x) => (float[1,2] y) {{ t = ai.onnx.ml.{op}(m) y = Mul(t, x) }}"""
    assert runtime_for(to_proto(apply("f16", ONNX_TEXT.parse(text).models[0]).model))


def test_an_op_that_onnxruntime_lacks_in_half_loads_inside_a_sequence_map():
    text = """<ir_version: 10, opset_import: ["" : 21]> g (float[2] x, int64 at) => (float[2] y) {
        s = SequenceConstruct(x, x)
        m = SequenceMap<body = b (float[2] v) => (float[2] w) { w = Gelu(v) }>(s)
        y = SequenceAt(m, at)
    }"""
    run = runtime_for(to_proto(apply("f16", ONNX_TEXT.parse(text).models[0]).model))
    (y,) = run({"x": np.array([0, 8], np.float16), "at": np.array(1)})
    assert y.tolist() == [0, 8]
