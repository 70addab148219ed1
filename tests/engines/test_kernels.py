"""Forms of ops that the official node tests leave out, against onnxruntime."""

import numpy as np
import pytest
from support.running import by_onnxruntime, model_of, with_header

from nanlint_server.engines.registry import get_engine
from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Attributes, Node
from nanlint_server.ops.kernels import evaluate


def recurrent(op, gates, attributes, directions=2):
    extra = f", float[{directions},3,4] c, float[{directions},12] p" if op == "LSTM" else ""
    return f"""
        g (float[5,3,2] x, float[{directions},{4 * gates},2] w, float[{directions},{4 * gates},4] r,
           float[{directions},{8 * gates}] b, float[{directions},3,4] h{extra}) => (y, last)
        <int32[3] lengths = {{5, 2, 3}}>
        {{ y, last = {op} <hidden_size = 4, {attributes}>
             (x, w, r, b, lengths, h{", c, p" * bool(extra)}) }}"""


def resized(attributes, scales):
    return f"""g (float[1,2,6,8] x) => (y) <float[4] s = {{1, 1, {scales}}}>
        {{ y = Resize <{attributes}> (x, "", s) }}"""


BOTH = 'direction = "bidirectional"'
GRAPHS = [
    (20, recurrent("LSTM", 4, BOTH)),
    (20, recurrent("LSTM", 4, 'direction = "reverse", clip = 0.5, input_forget = 1', 1)),
    (20, recurrent("GRU", 3, BOTH)),
    (20, recurrent("GRU", 3, f"{BOTH}, linear_before_reset = 1")),
    (20, recurrent("GRU", 3, 'activations = ["HardSigmoid", "Relu"], '
                             "activation_alpha = [0.3], activation_beta = [0.4]", 1)),
    (20, recurrent("RNN", 1, f'{BOTH}, activations = ["Relu", "Sigmoid"]')),
    (20, resized('coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"', "2, 3")),
    (20, resized('mode = "linear", coordinate_transformation_mode = "align_corners"', "2, 1.5")),
    (20, resized('mode = "linear", coordinate_transformation_mode = "pytorch_half_pixel"', "0.5, 0.75")),
    (20, resized('mode = "cubic"', "1.5, 2")),
    (20, resized('mode = "linear", antialias = 1', "0.5, 0.25")),
    (10, "g (float[1,2,6,8] x) => (y) <float[4] s = {1, 1, 0.6, 2.5}> { y = Resize(x, s) }"),
    (9, 'g (float[1,2,3,4] x) => (y) <float[4] s = {1, 1, 2, 2}> { y = Upsample <mode = "linear"> (x, s) }'),
    (20, "g (float[2,7,3,3] x) => (y) { y = LRN <size = 3, alpha = 0.5> (x) }"),
    (20, """g (float[2,2,8,8] x) => (y) <float[2,5] r = {0, 1, 1, 9, 13, 1, 4, 0, 20, 7}>
            { y = MaxRoiPool <pooled_shape = [2, 3], spatial_scale = 0.5> (x, r) }"""),
    (13, """g (float[2,3] x) => (y) <float s = {0.1}, int8 z = {3}>
            { q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z) }"""),
    (11, "g (float[2,3,4] x) => (y, z) { y = Softmax(x) z = LogSoftmax <axis = 1> (x) }"),
    (11, "g (float[2,3,4] x) => (y) { y = ReduceSum <axes = [1], keepdims = 0> (x) }"),
    (9, "g (float[4,5] x) => (y) { y = Slice <starts = [1], ends = [-1], axes = [1]> (x) }"),
    (20, """g (float[2,4,7] x, float[4,3,4] w) => (y)
            { y = ConvTranspose <group = 2, strides = [2], pads = [1, 1]> (x, w) }"""),
    (20, """g (float[2,4,9,9] x, float[6,2,3,2] w, float[6] b) => (y)
            { y = Conv <group = 2, strides = [2, 1], dilations = [1, 2], pads = [1, 0, 2, 1]> (x, w, b) }"""),
]  # fmt: skip


@pytest.mark.parametrize(("opset", "body"), GRAPHS, ids=range(len(GRAPHS)))
def test_agrees_with_onnxruntime(opset, body):
    model = model_of(body, opset)
    generator = np.random.default_rng(0)
    feeds = {v.name: generator.standard_normal(v.type.dims, np.float32) for v in model.graph.inputs}
    expected = by_onnxruntime(with_header(body, opset), feeds)
    for ours, theirs in zip(get_engine("numpy").run(model, feeds), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])
@pytest.mark.parametrize("row", [[-np.inf, -np.inf], [np.inf, 0], [0, np.nan]])
def test_a_row_without_a_finite_peak_is_all_nan(op, row):
    (result,) = evaluate(Node(op, ("x",), ("y",)), {"": 20}, [np.array([row, [0, -np.inf]], np.float32)])
    assert np.isnan(result).tolist() == [[True, True], [False, False]]


@pytest.mark.parametrize("dtype", [object, np.uint8])
def test_moves_keep_any_dtype(dtype):
    x = np.arange(6).reshape(2, 3).astype(dtype)
    (picked,) = evaluate(Node("Gather", ("x", "i"), ("y",), Attributes.of(axis=1)), {}, [x, np.array(2)])
    (joined,) = evaluate(Node("Concat", ("a", "b"), ("y",), Attributes.of(axis=0)), {}, [picked, x[0]])
    assert (joined.tolist(), joined.dtype) == ([2, 5, 0, 1, 2], dtype)


def test_half_is_rounded_after_each_op():
    model = model_of("g (float16[1] x) => (float16[1] y) { squared = Mul(x, x) y = Sqrt(squared) }")
    (result,) = get_engine("numpy").run(model, {"x": np.array([300], np.float16)})
    assert (result.tolist(), dtypes.from_numpy(result.dtype)) == ([np.inf], dtypes.FLOAT16)
